"""The `cma` method: CMA-ES, which needs only ranks and so passes over the dents that trap a model."""

import math
from collections.abc import Sequence

import numpy as np
from cmaes import CMA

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
        self._generations = self._beginnings = 0
        self._begin(start)

    @property
    def answer(self) -> np.ndarray:
        return self._space.clip(self._cma.mean) if self._record.is_noisy else self._cheapest

    @property
    def is_spent(self) -> bool:
        """It has had time to find another valley, whose floor a model reaches sooner."""
        return self._generations >= 8 + self._space.size

    def propose(self) -> SearchStep:
        points = self._space.clip(np.array([self._cma.ask() for _ in range(self._population)]))
        return SearchStep(points, draw_seeds(self._random) * len(points), "cma", self._beginnings)

    def learn(self, step: SearchStep, results: Sequence[RolloutResult]) -> None:
        costs = self._record.judged(1000 + len(results))[-len(results) :]
        if costs.min() < self._least:
            self._cheapest, self._least = step.points[costs.argmin()], costs.min()
        if step.token != self._beginnings:
            return
        self._generations += 1
        if np.isinf(costs).mean() > 0.5:
            self._spread /= 2
            self._begin(self._record.points[self._record.cheapest])
            return
        # Among equals, such as failures, the nearer to what has worked is the better.
        ranked = np.lexsort((np.linalg.norm(step.points - self._cheapest, axis=1), costs))
        self._cma.tell([(step.points[index], float(rank)) for rank, index in enumerate(ranked)])

    def _begin(self, mean: np.ndarray) -> None:
        self._beginnings += 1
        self._spread = self._spread if self._spread > 1e-6 else _FIRST_SPREAD
        self._cma = CMA(mean, self._spread, seed=draw_seeds(self._random)[0], population_size=self._population)
