"""Pairs of points around a set's values, and the gradient that their costs imply. It knows no sockets."""

import math
from collections import deque
from collections.abc import Sequence
from numbers import Integral, Real
from statistics import median
from typing import Any, NamedTuple

import numpy as np

from adaptd.protocol.errors import Invalid, quoted
from adaptd.protocol.layout import Layout

DEFAULT_SIGMA = 0.03
_OUTLIER = 4.0  # times the median of recent differences
_RECENT = 16
_DIRECTIONS, _SIMULATOR = range(2)  # independent random streams


class Region(NamedTuple):
    """How far each element may be perturbed. A frozen one has no reach."""

    layout: Layout
    low: np.ndarray
    high: np.ndarray
    reach: np.ndarray

    @classmethod
    def of(cls, layout: Layout, status: dict[str, Any], sigma: float) -> "Region":
        """From a set's full `status`."""
        if status["optimizer"] in ("nlms", "rls"):
            advice = 'give it an optimizer that takes gradients, such as "adam"'
            raise Invalid(f"set {quoted(status['name'])} has {status['optimizer']}, which needs observe(); {advice}")
        low, high, reach = np.zeros((3, layout.size))
        for name, (start, stop, _, _) in layout.fields.items():
            if not (param := status["params"].get(name)):
                raise Invalid(f"set {quoted(status['name'])} has lost {quoted(name)}; open it again", "layout_changed")
            low[start:stop], high[start:stop] = np.ravel(param["min"]), np.ravel(param["max"])
            reach[start:stop] = 0.0 if param["frozen"] else sigma * np.ravel(param["scale"])
        return cls(layout, low, high, reach)

    def sides(self, centre: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each element's lower and upper value, in `centre`'s type and inside the bounds."""
        lower, upper = (np.clip(centre + s * self.reach, self.low, self.high).astype(centre.dtype) for s in (-1, 1))
        # Rounding to float32 can cross a bound.
        lower = np.where(lower < self.low, np.nextafter(lower, np.inf), lower)
        upper = np.where(upper > self.high, np.nextafter(upper, -np.inf), upper)
        return lower, upper


class Pair(NamedTuple):
    number: int
    seed: int
    points: tuple[np.ndarray, np.ndarray]


class Pairs:
    """A pair depends only on the seed, its number and the values that it surrounds."""

    def __init__(self, seed: int) -> None:
        self._seed = seed
        self._recent: deque[float] = deque(maxlen=_RECENT)

    def simulator_seed(self, number: int) -> int:
        """Below 2^31, which every simulator accepts."""
        return int(np.random.SeedSequence([self._seed, _SIMULATOR, number]).generate_state(1)[0] >> 1)

    def around(self, centre: np.ndarray, region: Region, number: int) -> Pair:
        lower, upper = region.sides(centre)
        free, up = lower < upper, np.zeros(centre.size, bool)
        up[free] = self._direction(int(free.sum()), number)
        return Pair(number, self.simulator_seed(number), (np.where(up, upper, lower), np.where(up, lower, upper)))

    def gradient(self, results: Sequence[tuple[Pair, float, float]]) -> np.ndarray:
        """The mean of simultaneous-perturbation estimates, from each pair and the costs of its two points."""
        differences = [first - second for _, first, second in results]
        self._recent.extend(abs(difference) for difference in differences if difference)
        # A rollout that went unstable says which way is worse. By how much would swamp the optimizer's moments.
        limit = _OUTLIER * median(self._recent) if self._recent else 0.0
        total = np.zeros(results[0][0].points[0].size)
        with np.errstate(over="ignore", invalid="ignore"):  # the daemon refuses what overflows
            for (pair, _, _), difference in zip(results, differences, strict=True):
                span = pair.points[0].astype(float) - pair.points[1]
                total += np.divide(max(-limit, min(difference, limit)), span, np.zeros_like(span), where=span != 0)
        return total / len(results)

    def _direction(self, size: int, number: int) -> np.ndarray:
        """A row of a shuffled Hadamard matrix. Over all its rows, what one element adds to another's estimate
        cancels exactly, where independent random signs would only average it down."""
        order = 1 << max(size - 1, 0).bit_length()
        cycle, row = divmod(number, order)
        random = np.random.default_rng([self._seed, _DIRECTIONS, cycle])
        columns, flips = random.permutation(order)[:size], random.integers(2, size=size)
        shared_bits = sum(columns >> bit & 1 for bit in range(row.bit_length()) if row >> bit & 1)
        return (shared_bits + flips) % 2 == 1


def checked_count(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise Invalid(f"{name} must be a whole number, {least} or more, not {quoted(value)}")
    return int(value)


def checked_sigma(sigma: Any) -> float:
    if isinstance(sigma, bool) or not isinstance(sigma, Real) or not 0 < float(sigma) < math.inf:
        raise Invalid(f"sigma is a fraction of each parameter's scale, and must be above 0, not {quoted(sigma)}")
    return float(sigma)


def as_cost(cost: Any) -> float:
    """None, for a rollout that crashed, is NaN."""
    if cost is None:
        return math.nan
    number = cost.item() if hasattr(cost, "item") and math.prod(cost.shape) == 1 else cost
    if not isinstance(number, Real):
        raise Invalid(f"a cost must be one number, not {quoted(cost)}")
    return float(number)


def mean_cost(costs: Sequence[float]) -> float:
    """Finite, if they all are."""
    return sum(cost / len(costs) for cost in costs)
