"""The `cma` method: CMA-ES, which uses only ranks, and so gets past the local minima that trap a model."""

import math
from collections.abc import Sequence

import numpy as np

from adaptd.tuning.results import RolloutResult
from adaptd.tuning.search.method import SearchStep, draw_seeds
from adaptd.tuning.search.record import TrialRecord
from adaptd.tuning.search.space import Space

_FIRST_SPREAD = 1.0


class Evolution:
    def __init__(self, space: Space, record: TrialRecord, random: np.random.Generator, width: int, start: np.ndarray):
        self._space, self._record, self._random = space, record, random
        self._population = width * math.ceil((4 + 3 * math.log(space.size)) // 1 / width)
        self._spread = _FIRST_SPREAD
        self._cheapest, self._least = start, math.inf
        self._generations = self._starts = 0
        self._begin(start)

    @property
    def answer(self) -> np.ndarray:
        return self._space.clip(self._cma.mean) if self._record.is_noisy else self._cheapest

    @property
    def is_exhausted(self) -> bool:
        """True once it has had time to leave a local minimum. The `model` method converges faster from there."""
        return self._generations >= 8 + self._space.size

    def propose(self) -> SearchStep:
        points = self._space.clip(np.array([self._cma.ask() for _ in range(self._population)]))
        return SearchStep(points, draw_seeds(self._random) * len(points), "cma", self._starts)

    def learn(self, step: SearchStep, results: Sequence[RolloutResult]) -> None:
        costs = self._record.usable_costs(1000 + len(results))[-len(results) :]
        if costs.min() < self._least:
            self._cheapest, self._least = step.points[costs.argmin()], costs.min()
        if step.token != self._starts:
            return
        self._generations += 1
        if np.isinf(costs).mean() > 0.5:
            self._spread /= 2
            self._begin(self._record.points[self._record.cheapest])
            return
        # Ties, such as failures, are ranked by their distance from the cheapest point.
        ranked = np.lexsort((np.linalg.norm(step.points - self._cheapest, axis=1), costs))
        self._cma.tell([(step.points[index], float(rank)) for rank, index in enumerate(ranked)])

    def _begin(self, mean: np.ndarray) -> None:
        from cmaes import CMA  # it imports scipy.stats, which is slow, and most searches never get here

        self._starts += 1
        self._spread = self._spread if self._spread > 1e-6 else _FIRST_SPREAD
        self._cma = CMA(mean, self._spread, seed=draw_seeds(self._random)[0], population_size=self._population)
