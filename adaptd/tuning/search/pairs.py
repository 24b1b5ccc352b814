"""The `pairs` and `gradient` methods: the set's own optimizer, on estimated gradients or on the rollout's."""

import math
from collections import deque
from collections.abc import Sequence
from contextlib import suppress
from statistics import median

import numpy as np

from adaptd.protocol.errors import Invalid, Refused
from adaptd.schema.params import SCALE_RANGE
from adaptd.schema.sets import SetSpec
from adaptd.tuning.results import RolloutResult
from adaptd.tuning.search.method import SearchStep, draw_seeds
from adaptd.tuning.search.record import TrialRecord
from adaptd.tuning.search.space import Space, per_element

_OUTLIER = 4.0  # a pair's difference in cost is clipped to this many times the median of recent ones
_RECENT = 16
_STEPS_TO_RETREAT = 3  # failed steps in a row, after which it goes back to the best point with half the step size


def require_gradient_rule(spec: SetSpec) -> None:
    if not spec.optimizer.takes_gradients:
        advice = 'give it an optimizer that takes gradients, such as "adam"'
        raise Invalid(f"pairs step with the set's {spec.optimizer.name}, which needs observe(); {advice}")


class Descent:
    """For rollouts that return their own gradient."""

    is_exhausted = False

    def __init__(self, space: Space, record: TrialRecord, random: np.random.Generator, width: int, start: np.ndarray):
        require_gradient_rule(space.spec)
        self._space, self._record, self._random, self._width = space, record, random, width
        self._scale = np.clip(per_element(space.spec, "scale")[space.free] / space.slope(start), *SCALE_RANGE)
        self._step_factor, self._failed_steps = 1.0, 0
        self._begin(start)

    @property
    def answer(self) -> np.ndarray:
        return self._optimizer.x.copy()

    def propose(self) -> SearchStep:
        return SearchStep(np.tile(self.answer, (self._width, 1)), draw_seeds(self._random, self._width), "gradient")

    def learn(self, step: SearchStep, results: Sequence[RolloutResult]) -> None:
        self._failed_steps += 1
        if (gradient := self._gradient(step, results)) is not None:
            with suppress(Refused):  # one that is too large for any optimizer
                self._optimizer.step(gradient)
                self._failed_steps = 0
        if self._failed_steps >= _STEPS_TO_RETREAT:
            self._step_factor, self._failed_steps = self._step_factor / 2, 0
            self._begin(self._record.points[self._record.cheapest])

    def _gradient(self, step: SearchStep, results: Sequence[RolloutResult]) -> np.ndarray | None:
        gradients = [result.gradient[self._space.free] for result in results if result.gradient is not None]
        return np.mean(gradients, axis=0) * self._space.slope(step.points[0]) if gradients else None

    def _begin(self, point: np.ndarray) -> None:
        from adaptd.optim import Optimizer  # Numba is slow to import, and no other method needs it

        space, table = self._space, self._space.spec.table()
        settings = {**table["optimizer"], **{key: table[key] for key in ("schedule", "clip_norm", "batch")}}
        settings["lr"] *= self._step_factor
        self._optimizer = Optimizer(point.copy(), **settings, min=space.low, max=space.high, scale=self._scale)


class Pairs(Descent):
    """A pair moves every element by `sigma * scale`, one trial each way, on the same simulator seed."""

    def __init__(
        self,
        space: Space,
        record: TrialRecord,
        random: np.random.Generator,
        width: int,
        start: np.ndarray,
        sigma: float,
    ):
        super().__init__(space, record, random, math.ceil(width / 2), start)
        self._sigma, self._pairs = sigma, 0
        self._recent: deque[float] = deque(maxlen=_RECENT)

    def propose(self) -> SearchStep:
        reach = self._step_factor * self._sigma * self._scale
        offsets = [side * signs * reach for signs in map(self._signs, range(self._width)) for side in (1, -1)]
        self._pairs += self._width
        seeds = np.repeat(draw_seeds(self._random, self._width), 2).tolist()
        return SearchStep(self._space.clip(self.answer + offsets), seeds, "pairs")

    def _gradient(self, step: SearchStep, results: Sequence[RolloutResult]) -> np.ndarray | None:
        """The mean of the pairs' simultaneous-perturbation estimates."""
        costs = self._record.usable_costs(_RECENT + len(results))[-len(results) :]
        with np.errstate(invalid="ignore", over="ignore"):
            differences = costs[::2] - costs[1::2]
        usable = ~np.isnan(differences)
        self._recent.extend(abs(difference) for difference in differences[np.isfinite(differences)] if difference)
        if not (usable.any() and self._recent):
            return None
        # A rollout that failed or went unstable shows which way is worse, but its size would swamp the moments.
        limit, spans = _OUTLIER * median(self._recent), (step.points[::2] - step.points[1::2])[usable]
        limited = np.clip(differences[usable], -limit, limit)[:, None]
        return np.divide(limited, spans, np.zeros_like(spans), where=spans != 0).mean(axis=0)

    def _signs(self, index: int) -> np.ndarray:
        """Which way a pair moves each element: the next row of a shuffled Hadamard matrix.

        Each element's slope leaks into the estimates of the others. Over all the rows that cancels exactly, whereas
        with random signs it would only average out.
        """
        size = self._space.size
        order = 1 << (size - 1).bit_length()
        row = (self._pairs + index) % order
        if row == 0:
            self._columns, self._flips = self._random.permutation(order)[:size], self._random.integers(2, size=size)
        ones = sum(((self._columns >> bit) & 1 for bit in range(row.bit_length()) if row >> bit & 1), self._flips)
        return 1 - 2 * (ones % 2)
