"""The search for trials on a machine: one small step at a time from values that have proved safe."""

import math

import numpy as np

from adaptd.tuning.results import RolloutResult
from adaptd.tuning.search.method import Best, SearchStep, draw_seeds
from adaptd.tuning.search.record import TrialRecord
from adaptd.tuning.search.region import directions
from adaptd.tuning.search.search import one_thread
from adaptd.tuning.search.space import Space
from adaptd.tuning.search.surrogate import Hyperparameters, Surrogate

# A step moves an element by at most min(_SHARE * |value| + _FLOOR, _CEILING), in the search's coordinates, where 1 is
# `std` or a quarter of the range.
_SHARE, _FLOOR, _CEILING = 0.4, 0.04, 0.2
_FENCE = 0.3  # a fence stands this share of the way from the best values to a trial that was aborted
_OPTIMISM = 3.0  # standard deviations
_MODELLED = 150  # the latest trials


class SafeSearch:
    """A local Gaussian process picks each trial.

    An aborted trial adds a *fence*: a plane between it and the best point, which no later trial crosses.
    """

    def __init__(self, space: Space, seed: int) -> None:
        self.space, self.record, self._random = space, TrialRecord(), np.random.default_rng(seed)
        self.best = Best(np.zeros(space.size), math.nan)
        self._boldness, self._boldest = 0.5, 1.0  # the share of the longest step that is taken, and its limit
        self._fences: list[tuple[np.ndarray, float]] = []  # a point is beyond one if normal @ point > offset
        self._hyper = Hyperparameters()
        self._surrogate: Surrogate | None = None

    def propose(self) -> SearchStep:
        """The start, until it has worked twice. That shows the noise, and that there is somewhere to go back to."""
        point = self.best.point
        if len(self.record) - self.record.failed >= 2:
            with one_thread():
                point = self._next()
        return SearchStep(point[None], draw_seeds(self._random), "safe")

    def learn(self, step: SearchStep, results: list[RolloutResult]) -> None:
        record, point, centre = self.record, step.points[0], self.best.point
        record.add(step, results)
        cost = record.costs[-1]
        if cost == math.inf or cost > self._alarming_cost():
            self._fence_off(point, centre)
        if record.least < math.inf:
            with one_thread():
                self._refit()
        self._boldness = min(1.2 * self._boldness, self._boldest)

    def _alarming_cost(self) -> float:
        """A cost above this is treated as an abort, since a control loop rings before it goes unstable.

        For positive costs it is twice the first.
        """
        first = next(cost for cost in self.record.costs if cost < math.inf)
        return first + max(abs(first), first - self.record.least)

    def _fence_off(self, point: np.ndarray, centre: np.ndarray) -> None:
        if np.array_equal(point, centre):  # the best point itself failed: fence it off on the way from the start
            centre = 0.7 * point
        if point.any():
            normal = (point - centre) / self._reach(centre) ** 2
            self._fences.append((normal, normal @ (centre + _FENCE * (point - centre))))
            self._boldest = self._boldness = max(self._boldness * 0.4, 0.05)

    def _is_fenced(self, points: np.ndarray) -> np.ndarray:
        return np.any([np.zeros(len(points), bool), *(points @ normal > offset for normal, offset in self._fences)], 0)

    def _reach(self, point: np.ndarray) -> np.ndarray:
        """The longest step for each element. It is a share of the value, since gain margins are ratios."""
        space = self.space
        size = np.abs(space.values(point)[space.free]) / space.slope(point)
        return np.minimum(_SHARE * size + _FLOOR, _CEILING)

    def _local(self, points: np.ndarray) -> np.ndarray:
        return (points - self._origin) / self._unit

    def _refit(self) -> None:
        points, costs = np.array(self.record.points[-_MODELLED:]), np.array(self.record.costs[-_MODELLED:])
        worked = np.isfinite(costs)
        if not worked.any():
            return
        estimates = costs
        if len(np.unique(points[worked], axis=0)) > 2:
            self._origin, self._unit = self.best.point, self._reach(self.best.point)
            for _ in range(3):  # each fit improves the hyperparameters, and costs far less than a trial
                surrogate = Surrogate(self._local(points[worked]), costs[worked], None, self._hyper)
            self._surrogate = surrogate
            estimates = np.where(worked, surrogate.mean(self._local(points)), math.inf)
        # Whatever the model predicts, the best point must be among the quarter that measured cheapest.
        allowed = np.where(self._is_fenced(points), math.inf, costs)
        estimates = np.where(np.isfinite(allowed) & (allowed <= np.sort(allowed)[len(costs) // 4]), estimates, math.inf)
        point = points[estimates.argmin()] if estimates.min() < math.inf else np.zeros(self.space.size)
        there = costs[worked & (points == point).all(axis=1)]
        self.best = Best(point, float(there.mean()) if there.size else math.nan)

    def _next(self) -> np.ndarray:
        centre, size, count = self.best.point, self.space.size, 500
        steps = directions(self._random, count, size) * self._random.choice([0.3, 0.6, 1, 1], (count, 1))
        if self._surrogate:  # with many elements, few random directions point downhill, so tilt half of them
            downhill = -self._surrogate.derivatives(self._local(centre))[0]
            steps[::2] += downhill / (np.linalg.norm(downhill) or 1) * self._random.uniform(0, 2, (count // 2, 1))
            steps /= np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1)
        candidates = self.space.clip(centre + steps * self._boldness * self._reach(centre))
        candidates = candidates[~self._is_fenced(candidates)]
        if not len(candidates):
            return centre
        if self._surrogate is None:
            return candidates[np.linalg.norm((candidates - centre) / self._reach(centre), axis=1).argmax()]
        mean, deviation = self._surrogate.mean_and_deviation(self._local(candidates))
        return candidates[np.argmin(mean - _OPTIMISM * deviation)]
