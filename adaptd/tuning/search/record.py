"""The record of every trial of a search."""

import math
from collections.abc import Sequence

import numpy as np

from adaptd.tuning.results import RolloutResult
from adaptd.tuning.search.method import SearchStep

_HUGE = 30.0  # a cost that is this many times the starting cost above it counts as diverged
_ROUNDING = 1e-9  # two costs that differ by less than this share are the same


class TrialRecord:
    """Trials in the order in which they were learned from. The first is the start."""

    def __init__(self) -> None:
        self.points: list[np.ndarray] = []
        self.costs: list[float] = []  # infinite for one that failed
        self.seeds: list[int] = []
        self.purposes: list[str] = []
        self.cheapest = 0  # an index
        self.failed = 0
        self.is_noisy = False  # the same point has given two costs
        self._has_contrast = False  # two rollouts have worked, with different costs
        self._working_points = 0
        self._cost_at: dict[int, float] = {}

    def __len__(self) -> int:
        return len(self.costs)

    @property
    def least(self) -> float:
        return self.costs[self.cheapest] if self.costs else math.inf

    @property
    def is_featureless(self) -> bool:
        """Every rollout has failed, or all that worked have cost the same wherever they were."""
        return self.least == math.inf or (self._working_points > 1 and not self._has_contrast)

    def add(self, step: SearchStep, results: Sequence[RolloutResult]) -> None:
        for point, seed, result in zip(step.points, step.seeds, results, strict=True):
            cost = result.cost if math.isfinite(result.cost) else math.inf
            self._working_points += (key := hash(point.tobytes())) not in self._cost_at and cost < math.inf
            self._has_contrast |= cost != self.least and max(cost, self.least) < math.inf
            earlier = self._cost_at.setdefault(key, cost)
            self.is_noisy |= not math.isclose(earlier, cost, rel_tol=_ROUNDING)
            if cost < self.least:
                self.cheapest = len(self)
            self.failed += cost == math.inf
            self.points.append(point)
            self.costs.append(cost)
            self.seeds.append(seed)
            self.purposes.append(step.purpose)

    def usable_costs(self, latest: int) -> np.ndarray:
        """The latest costs, with infinity for failures, and also for costs that are only a penalty.

        Simulators often return a fixed penalty for a crash. So a huge cost counts as one, and so does the worst cost
        if different points share it exactly.
        """
        costs, first = np.array(self.costs[-latest:]), self.costs[0]
        worst = costs.max(where=np.isfinite(costs), initial=-math.inf)
        on_plateau = np.flatnonzero(costs == worst)
        places = {self.points[index - len(costs)].tobytes() for index in on_plateau[:8]}
        if len(places) > 1 and worst > self.least:
            costs[on_plateau] = math.inf
        if math.isfinite(first) and (size := max(abs(first), first - self.least)):
            costs[costs > first + _HUGE * size] = math.inf
        return costs
