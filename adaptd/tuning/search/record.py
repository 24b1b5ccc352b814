"""What a search and its methods hand each other, and the record of every trial."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from adaptd.tuning.trial import Outcome

_HUGE = 30.0  # times the starting cost's size: such a rollout has diverged
_ROUNDING = 1e-9  # two costs that differ by less than this share are the same


class Step(NamedTuple):
    """Rollouts that can run at once."""

    points: np.ndarray  # one a row
    seeds: list[int]
    purpose: str  # a method's name, "start", "scatter" or "check"
    token: Any = None  # for the proposer, since a step may come back after it has moved on


class Best(NamedTuple):
    point: np.ndarray
    cost: float  # of a noisy rollout, a mean; NaN while it has not been tried


class Method(Protocol):
    @property
    def answer(self) -> np.ndarray:
        """The point that it would pick now."""

    @property
    def is_spent(self) -> bool:
        """It has converged, or has stopped making progress."""

    def propose(self) -> Step:
        """May be called again before `learn`."""

    def learn(self, step: Step, outcomes: Sequence[Outcome]) -> None:
        """The record has these outcomes already."""


def draw_seeds(random: np.random.Generator, count: int = 1) -> list[int]:
    """Below 2^31, which every simulator accepts."""
    return random.integers(2**31, size=count).tolist()


class Record:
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

    def add(self, step: Step, outcomes: Sequence[Outcome]) -> None:
        for point, seed, outcome in zip(step.points, step.seeds, outcomes, strict=True):
            cost = outcome.cost if math.isfinite(outcome.cost) else math.inf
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

    def judged(self, latest: int) -> np.ndarray:
        """The latest costs, with infinity also for those that only say "bad": a huge one, or a worst that repeats."""
        costs, first = np.array(self.costs[-latest:]), self.costs[0]
        worst = costs.max(where=np.isfinite(costs), initial=-math.inf)
        on_plateau = np.flatnonzero(costs == worst)
        places = {self.points[index - len(costs)].tobytes() for index in on_plateau[:8]}
        if len(places) > 1 and worst > self.least:
            costs[on_plateau] = math.inf
        if math.isfinite(first) and (size := max(abs(first), first - self.least)):
            costs[costs > first + _HUGE * size] = math.inf
        return costs
