"""The search of `adaptd tune` and `Tuner`: it picks a method, changes it when that stalls, and judges the result."""

import math
from collections.abc import Sequence
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

from adaptd.protocol.errors import Invalid
from adaptd.protocol.limits import MAX_RLS_ELEMENTS
from adaptd.schema.uncertainty import Uncertainty
from adaptd.tuning.options import Options
from adaptd.tuning.results import RolloutResult
from adaptd.tuning.search.evolution import Evolution
from adaptd.tuning.search.gauss_newton import GaussNewton
from adaptd.tuning.search.method import Best, Method, SearchStep, draw_seeds
from adaptd.tuning.search.model import ModelSearch
from adaptd.tuning.search.pairs import Descent, Pairs
from adaptd.tuning.search.record import TrialRecord
from adaptd.tuning.search.space import Space
from adaptd.tuning.search.uncertainty import Posterior

_MOST_FOR_MODEL, _WIDEST_FOR_MODEL = 100, 128  # elements, and rollouts in a step
_MOST_FOR_GAUSS_NEWTON = 1000
_CHECKS = 8  # seeds on which noisy answers are compared


@cache
def _libraries() -> ThreadpoolController:
    return ThreadpoolController()


def one_thread() -> Any:
    """Limits BLAS to one thread. More are slower on such small matrices, and would change the rounding."""
    return _libraries().limit(limits=1, user_api="blas")


class Search:
    """The same options and results, in the same order, give the same steps."""

    def __init__(self, space: Space, options: Options) -> None:
        self.space, self.record, self._options = space, TrialRecord(), options
        self._random, self._width = np.random.default_rng(options.seed), options.width
        self._start = np.zeros(space.size)
        self._method: Method | None = None
        self._cheapest = RolloutResult()
        # A step that goes before the method's next one. The first runs the start on two seeds, to detect noise.
        self._due: SearchStep | None = SearchStep(np.zeros((2, space.size)), draw_seeds(self._random, 2), "start")
        self._next_noise_test = 0
        self._champion: Best | None = None  # under noise, the point that won the last comparison
        self._is_proved = False  # whether a comparison showed that point to be better than the start
        self.first_cost = math.nan
        self.methods: list[str] = []  # in the order used
        self.is_finished = False  # a fit has converged

    @property
    def best(self) -> Best:
        record = self.record
        if isinstance(self._method, GaussNewton):
            return self._method.best
        if not record.is_noisy and record.least < math.inf:
            return Best(record.points[record.cheapest], record.least)
        if self._champion:
            return self._champion
        point = self._method.answer if self._method else self._start
        tried = zip(record.points[-200:], record.costs[-200:], strict=True)
        costs = [cost for other, cost in tried if cost < math.inf and np.array_equal(other, point)]
        return Best(point, float(np.mean(costs)) if costs else math.nan)

    @property
    def uncertainty(self) -> Posterior | None:
        return self._method.uncertainty if isinstance(self._method, GaussNewton) else None

    def uncertainty_table(self) -> dict[str, Any] | None:
        """A fit's uncertainty, as `snapshot` and `assign` take it. A frozen element keeps its prior deviation."""
        if not (posterior := self.uncertainty):
            return None
        space, free = self.space, np.flatnonzero(self.space.free)
        unfrozen, std = Space(space.spec, space.start), np.zeros(space.layout.size)
        std[unfrozen.free] = unfrozen.slope(np.zeros(unfrozen.size))
        std[free], correlation = posterior.std, None
        if std.size <= MAX_RLS_ELEMENTS:
            correlation = np.eye(std.size)
            correlation[np.ix_(free, free)] = posterior.correlation
        return Uncertainty(std, correlation).table(space.layout)

    def closing_rollouts(self, budget: int) -> int:
        """How many of a run's rollouts to keep for `closing_step`."""
        if isinstance(self._method, GaussNewton):
            return 0
        checks = self._options.checks or min(max(budget // 30, 2), _CHECKS)
        return (3 + bool(self._champion)) * checks if self.record.is_noisy else 1

    def propose(self) -> SearchStep:
        """May be called again before `learn`."""
        due, self._due = self._due, None
        if due:
            return due
        if self._method is None:
            points = _scattered(self.space, self._random, self._width)
            return SearchStep(points, draw_seeds(self._random) * self._width, "scatter")
        with one_thread():
            step = self._method.propose()
        return step._replace(token=(self._method, step.token))

    def closing_step(self, room: int) -> SearchStep | None:
        """A run's last step. It tries the answer, and under noise compares it with the cheapest trial and the start."""
        if self._method is None or isinstance(self._method, GaussNewton):
            return None
        if self.record.is_noisy:
            return self._comparison([self._method.answer, self.record.points[self.record.cheapest], self._start], room)
        point = self._method.answer if isinstance(self._method, Descent) else self.best.point
        return SearchStep(point[None], draw_seeds(self._random), "check")

    def learn(self, step: SearchStep, results: Sequence[RolloutResult]) -> None:
        record, before = self.record, len(self.record)
        record.add(step, results)
        if record.cheapest >= before:
            self._cheapest = results[record.cheapest - before]
        if step.purpose == "start":
            worked = [cost for cost in record.costs[before:] if cost < math.inf]
            self.first_cost = float(np.mean(worked)) if worked else math.nan
        elif step.purpose == "check" and isinstance(step.token, int):
            self._compare(step, np.reshape(record.costs[before:], (step.token, -1)))
        with one_thread():
            if self._method and isinstance(step.token, tuple) and step.token[0] is self._method:
                self._method.learn(step._replace(token=step.token[1]), results)
            self._choose_method()
        self._test_for_noise()

    def shortfall(self) -> str | None:
        """After the closing step: why there is nothing better than the start, if there is not."""
        record = self.record
        costs = record.usable_costs(len(record))
        if record.least == math.inf:
            return "every rollout failed"
        if self.uncertainty or (self._is_proved if record.is_noisy else self.best.point.any()):
            return None
        if record.is_featureless:
            which = "every rollout that worked" if record.failed else "every rollout"
            return f"{which} cost {record.least:.6g}; does the function use the values?"
        if (lost := int(np.isinf(costs).sum())) > len(costs) / 2:
            return f"{lost} of {len(costs)} rollouts failed or diverged; narrow the bounds, or give parameters a std"
        if record.is_noisy:
            return "no gain stood out from the noise; raise --rollouts or --checks, or make the rollout longer"
        return "every other trial cost more, so the starting values may be the best nearby"

    def _choose_method(self) -> None:
        method, wanted = self._method, self._options.method
        if self.record.is_featureless:
            self._method = None
        elif method is None:
            self._use(self._first_method(), self.record.points[self.record.cheapest])
        elif isinstance(method, GaussNewton):
            self.is_finished = method.is_exhausted
        elif method.is_exhausted and wanted in ("auto", "model"):
            if isinstance(method, Evolution):
                self._use("model", method.answer)
                return
            if self.record.is_noisy:
                self._due = self._comparison([method.answer])
            self._use("cma" if wanted == "auto" else "model", self.best.point)

    def _first_method(self) -> str:
        size, seen, wanted = self.space.size, self._cheapest, self._options.method
        if wanted == "gauss-newton" and seen.residuals is None:
            raise Invalid("gauss-newton needs a rollout that returns residuals, not one cost")
        if wanted not in ("auto", "gauss-newton"):
            return wanted
        if seen.residuals is not None and size <= _MOST_FOR_GAUSS_NEWTON:
            return "gauss-newton"
        if seen.gradient is not None and self.space.spec.optimizer.takes_gradients:
            return "gradient"
        if size > _MOST_FOR_MODEL:
            return "pairs"
        return "model" if self._width <= _WIDEST_FOR_MODEL else "cma"

    def _use(self, name: str, start: np.ndarray) -> None:
        width = (self._options.per_step or 1) if name == "gradient" else self._width
        common = self.space, self.record, self._random, width, start
        if name == "gauss-newton":
            self._method = GaussNewton(*common, self._cheapest)
        elif name == "pairs":
            self._method = Pairs(*common, self._options.sigma)
        else:
            kinds: dict[str, Any] = {"model": ModelSearch, "cma": Evolution, "gradient": Descent}
            self._method = kinds[name](*common)
        if self.methods[-1:] != [name]:
            self.methods.append(name)

    def _test_for_noise(self) -> None:
        """A start that fails, or whose gains are zero, can hide the noise. So the best is tried again now and then."""
        record = self.record
        is_fit = isinstance(self._method, GaussNewton)
        if not (record.is_noisy or is_fit or self._due) and record.cheapest > max(self._next_noise_test, 1):
            self._next_noise_test = 8 * len(record)
            self._due = SearchStep(record.points[record.cheapest][None], draw_seeds(self._random), "check")

    def _comparison(self, contenders: list[np.ndarray], room: int = 2**31) -> SearchStep:
        """A step that runs each contender on the same new seeds. A tie goes to the champion, or else to the first."""
        every = [*([self._champion.point] if self._champion else []), *contenders]
        distinct = list({point.tobytes(): point for point in every}.values())
        checks = min(self._options.checks or _CHECKS, max(room // len(distinct), 1))
        seeds = draw_seeds(self._random, checks) * len(distinct)
        return SearchStep(np.repeat(distinct, checks, axis=0), seeds, "check", len(distinct))

    def _compare(self, step: SearchStep, costs: np.ndarray) -> None:
        points, worked = step.points[:: costs.shape[1]], np.isfinite(costs)
        if not worked.any():
            return
        # A seed on which all fail says nothing. Otherwise a failure is worse than any cost.
        costs, worked = costs[:, worked.any(axis=0)], worked[:, worked.any(axis=0)]
        ranked = np.where(worked, costs, costs[worked].max() + np.ptp(costs[worked]) + abs(costs[worked].max()))
        winner = 0
        for other in range(1, len(points)):
            winner = other if _is_lower(ranked[other], ranked[winner], 1.0) else winner
        means = [float(row[ok].mean()) if ok.any() else math.nan for row, ok in zip(costs, worked, strict=True)]
        self._champion = Best(points[winner], means[winner])
        for start in np.flatnonzero(~points.any(axis=1)):
            self.first_cost, self._is_proved = means[start], _is_lower(ranked[winner], ranked[start], 2.0)


def _scattered(space: Space, random: np.random.Generator, count: int) -> np.ndarray:
    """Points all over the box, for when every trial so far has failed or cost the same.

    Some move one element only, and some scale all values down, since lower gains are the usual cure for instability.
    """
    low, high = np.maximum(space.low, -8.0), np.minimum(space.high, 8.0)
    anywhere, kind = random.uniform(low, high, (count, space.size)), random.integers(4, size=(count, 1))
    along_one = anywhere * (np.arange(space.size) == random.integers(space.size, size=(count, 1)))
    gentler = np.clip([space.point(space.start * 10 ** random.uniform(-2, 0)) for _ in range(count)], low, high)
    nearby = anywhere * 10 ** random.uniform(-1.5, 0, (count, 1))
    return np.choose(kind, [anywhere, along_one, gentler if gentler.any() else anywhere, nearby])


def _is_lower(these: np.ndarray, those: np.ndarray, errors: float) -> bool:
    """Whether the mean of paired costs is lower by that many standard errors, or each of them is lower."""
    gains = those / 2 - these / 2
    gains /= np.abs(gains).max() or 1.0
    return bool(gains.min() > 0 or gains.mean() > errors * gains.std() / math.sqrt(max(gains.size - 1, 1)))
