"""The `model` method: a trust-region search on a Gaussian process, several points a step.

A step takes the point that the model likes best, and others that are nearly as good and teach it most. The region
follows the best point, grows while steps succeed, and takes the shape of the valley that it is in.
"""

import math
from collections.abc import Sequence

import numpy as np
from scipy.spatial.distance import cdist

from adaptd.tuning.results import RolloutResult
from adaptd.tuning.search.method import SearchStep, draw_seeds
from adaptd.tuning.search.record import TrialRecord
from adaptd.tuning.search.region import Region, directions
from adaptd.tuning.search.space import Space
from adaptd.tuning.search.surrogate import Hyperparameters, Surrogate, matern

_REMEMBERED = 2000  # trials
_MODELLED, _MODELLED_IF_NOISY = 160, 250  # trials; the time of a step grows with the cube of these
_FIRST_RADIUS = 0.6
_SHRINK = 0.6  # multiplies the radius after a step that found nothing better
_OPTIMISM = (0.0, 1.0, 1.0, 2.0)  # standard deviations taken off the predicted cost, for a step's points in turn
_SMALLEST_RADIUS = 1e-9


class ModelSearch:
    def __init__(self, space: Space, record: TrialRecord, random: np.random.Generator, width: int, start: np.ndarray):
        self._space, self._record, self._random, self._width = space, record, random, width
        # To stand out from noise, a step must be longer the more elements it is spread over.
        radius = space.size**0.25 / 2 if record.is_noisy else _FIRST_RADIUS
        self._region = self._fitted_in = Region.ball(start, radius)
        self._surrogate: Surrogate | None = None
        self._hyper, self._steps, self._pending = Hyperparameters(), 0, np.empty((0, space.size))
        self._read_record()
        self._centre_cost = self._costs[(self._points == start).all(axis=1)].min(initial=math.inf)
        self._own_costs: list[float] = []
        self.is_exhausted = False

    @property
    def answer(self) -> np.ndarray:
        return self._region.centre

    def propose(self) -> SearchStep:
        self._steps += 1
        if self._surrogate is None:
            points = self._probes()
        else:
            points = self._chosen(self._surrogate, self._candidates(self._surrogate))
            if self._record.is_noisy and self._steps % 2 == 0:
                points[-1] = self._region.centre  # measure it again, in case its cost was only lucky
        self._pending = np.vstack([self._pending, points])[-_REMEMBERED:]
        return SearchStep(points, draw_seeds(self._random) * len(points), "model")

    def learn(self, step: SearchStep, results: Sequence[RolloutResult]) -> None:
        is_led_by_model = self._record.is_noisy and self._surrogate is not None
        self._pending = self._pending[cdist(self._pending, step.points).min(axis=1) > 0]
        self._read_record()
        costs = self._costs[-len(results) :]
        if not is_led_by_model:
            self._follow_cheapest(step.points, costs)
        self._refit()
        if is_led_by_model and self._surrogate:
            self._follow_model(self._surrogate, step.points, costs)
        self._own_costs += costs.tolist()
        self.is_exhausted = self._region.radius < _SMALLEST_RADIUS or self._has_stalled()

    def _read_record(self) -> None:
        record = self._record
        self._points, self._seeds = np.array(record.points[-_REMEMBERED:]), np.array(record.seeds[-_REMEMBERED:])
        self._costs = record.usable_costs(_REMEMBERED)
        self._worked = np.isfinite(self._costs)

    def _move(self, centre: np.ndarray, length: float | None, costs: np.ndarray, at_least: float = 0.0) -> None:
        """Moves and resizes the region. The step's best point was `length` radii away; None if it was no better."""
        size = self._space.size
        factor = max(at_least, _SHRINK if length is None else min(max(1.5 * length, 0.7), 2.0))
        if np.isinf(costs).mean() > 0.5:
            factor = min(factor, _SHRINK)
        elif costs.min() == costs.max():  # the cost is flat here, so look further out
            factor = 2.0
        # Resize more slowly with many elements, where one step says less; but at once while every trial fails.
        pace = min(1.0, len(costs) / size) ** (0.7 if factor < 1 else 0.35)
        if self._surrogate is None and np.isinf(costs).all():
            factor, pace = 0.5, 1.0
        radius = min(self._region.radius * factor**pace, 2 * math.sqrt(size))
        self._region = self._region._replace(centre=centre, radius=radius)

    def _follow_cheapest(self, points: np.ndarray, costs: np.ndarray) -> None:
        best = costs.argmin()
        if costs[best] < self._centre_cost:
            self._centre_cost = costs[best]
            self._move(points[best], float(np.linalg.norm(self._region.local(points[best]))), costs)
        else:
            self._move(self._region.centre, None, costs)

    def _follow_model(self, surrogate: Surrogate, points: np.ndarray, costs: np.ndarray) -> None:
        """A noisy trial may just have been lucky, so the centre goes to the tried point with the best prediction."""
        region, fresh = self._region, points[np.isfinite(costs)]
        near = self._nearest(self._points[self._worked])[: 3 * self._space.size]
        options = np.vstack([region.centre, fresh, self._points[self._worked][near]])
        predicted = surrogate.mean(region.local(options))
        best = predicted.argmin()
        length = float(np.linalg.norm(region.local(options[best])))
        # Grow the region if its points are so close that their differences are lost in the noise.
        differences = np.abs(predicted[1 : 1 + len(fresh)] - predicted[best])
        drowned = self._worked[-8:].sum() >= 7 and len(fresh) and differences.mean() < 1.5 * surrogate.noise
        self._move(options[best], length or None, costs, 1.2 if drowned else 0.0)

    def _nearest(self, points: np.ndarray) -> np.ndarray:
        return np.argsort(np.linalg.norm(self._region.local(points), axis=1), kind="stable")

    def _refit(self) -> None:
        """Fits the model to the trials nearest to the centre."""
        size, noisy = self._space.size, self._record.is_noisy
        if self._worked.sum() < 3:
            return
        if self._surrogate:
            self._reshape(self._surrogate)
        most = _MODELLED_IF_NOISY if noisy else min((size + 1) * (size + 2) + 10, max(_MODELLED, 4 * size))
        order = self._nearest(self._points)
        most = max(most, 2 * self._width)
        # The latest trials are used however far off they are, or the model would propose the same bad points again.
        is_old = order < len(order) - most // 8
        used = order[np.argsort(is_old, kind="stable")][:most]
        # A failure counts as the worst of the nearby costs: enough to steer away, without a cliff to fit.
        poor = self._costs[order[self._worked[order]][: 4 * size + 10]].max()
        costs = np.where(self._worked[used], self._costs[used], poor)
        points, self._fitted_in = self._region.local(self._points[used]), self._region
        self._surrogate = Surrogate(points, costs, self._seeds[used] if noisy else None, self._hyper)

    def _reshape(self, surrogate: Surrogate) -> None:
        """Narrows the region a little in the directions in which the cost curves most."""
        size = self._space.size
        curvatures, axes = np.linalg.eigh(surrogate.derivatives(self._fitted_in.local(self._region.centre))[2])
        logs = np.log(np.abs(curvatures) + 0.1 * np.abs(curvatures).mean() + 1e-100)
        # The curvatures are less certain with noise, with few trials and with many elements.
        rate = 0.05 * min(1, 6 / size) if self._record.is_noisy else 0.12 * min(1, 15 / size)
        self._region = self._region.squeezed((axes * logs) @ axes.T * rate * min(1, len(self._points) / (2 * size + 2)))

    def _probes(self) -> np.ndarray:
        """Points on the region's edge, for as long as there is no model. One that would leave the bounds is mirrored.

        Without noise each moves one element, since a few elements often account for most of the cost.
        """
        space, centre, random = self._space, self._region.centre, self._random
        local = directions(random, self._width, space.size)
        if not self._record.is_noisy:
            axes = random.permutation(np.diag(random.choice([-1.0, 1.0], space.size)))
            local[: 2 * space.size] = np.vstack([axes, -axes])[: self._width]
        offsets = self._region.offsets(local)
        return space.clip(centre + np.where(space.clip(centre + offsets) == centre + offsets, offsets, -offsets))

    def _candidates(self, surrogate: Surrogate) -> np.ndarray:
        """Points to choose from: the model's minima at three radii, minima for sampled gradients, and random ones."""
        region, random, size, count = self._region, self._random, self._space.size, max(32, 2 * self._width)
        gradient, covariance, hessian = surrogate.derivatives(self._fitted_in.local(region.centre))
        variances, axes = np.linalg.eigh(covariance)
        errors = random.normal(size=(count, size)) * np.sqrt(np.maximum(variances, 0)) @ axes.T
        gradients = gradient + np.vstack([np.zeros((3, size)), errors * random.choice([0.15, 0.5, 1], (count, 1))])
        radii, grown = np.r_[1, 0.5, 0.25, random.choice([0.5, 1], count)], region.radius / self._fitted_in.radius
        minima = region.minima(self._space, gradients * grown, hessian * grown**2, radii)
        nudges = directions(random, count, size) * random.choice([0.15, 0.4, 0.8], (count, 1))
        near_minima = minima[-1][random.integers(3, size=count)] + region.offsets(nudges)
        spare = max(12, self._width)
        anywhere = region.centre + region.offsets(directions(random, spare, size) * random.uniform(0.5, 1, (spare, 1)))
        clipped = [minima[0][:20]] if len(minima) > 1 else []
        return self._space.clip(np.vstack([minima[-1], *clipped, near_minima, anywhere]))

    def _chosen(self, surrogate: Surrogate, candidates: np.ndarray) -> np.ndarray:
        """Picks a step's points by lower confidence bound, each as if those before it had been measured."""
        local = self._region.local(candidates)
        mean, covariance = surrogate.mean_and_covariance(self._fitted_in.local(candidates))
        taken = self._pending if self._record.is_noisy else np.vstack([self._pending, self._points[-200:]])
        risk = self._risk(local)
        # A point that is likely to fail, or is too near another, comes last whatever the model predicts.
        demerits = np.where(risk > 0.5, np.minimum(risk, 1), 0.0)
        demerits += 4 * (cdist(local, self._region.local(taken)).min(axis=1, initial=1.0) < 1e-3)
        chosen = []
        for index in range(self._width):
            bound = mean - _OPTIMISM[index % len(_OPTIMISM)] * np.sqrt(np.maximum(covariance.diagonal(), 0))
            chosen.append(best := np.lexsort((bound, demerits))[0])
            apart = np.linalg.norm(local - local[best], axis=1)
            demerits = np.maximum(demerits, 2 * (apart < 0.1) + 2 * (apart < 1e-3))
            column = covariance[best] / math.sqrt(max(covariance[best, best], 0) + surrogate.noise**2)
            covariance = covariance - np.outer(column, column)
        return candidates[chosen]

    def _risk(self, local: np.ndarray) -> np.ndarray:
        """How likely each point is to fail: about 0 among trials that worked, and about 1 among those that failed."""
        near = self._nearest(self._points)[: min(120, 8 * self._space.size + 10)]
        if self._worked[near].all():
            return np.zeros(len(local))
        known = self._region.local(self._points[near])
        length = max(np.median(np.linalg.norm(known, axis=1)), 1e-9)
        kernel = matern(cdist(known, known) / length) + 1e-3 * np.eye(len(known))
        return 0.5 + matern(cdist(local, known) / length) @ np.linalg.solve(kernel, 0.5 - self._worked[near])

    def _has_stalled(self) -> bool:
        """Whether the latest trials have gained next to nothing on those before them."""
        costs, size = self._own_costs, self._space.size
        if self._record.is_noisy:
            window = max(40 + 12 * size, 8 * self._width)
            if len(costs) < 2 * window or len(costs) % window >= self._width:
                return False
            return bool(np.median(costs[-window:]) >= np.median(costs[-2 * window : -window]))
        window = max(20 + 8 * size, 6 * self._width)
        if len(costs) <= window or not math.isfinite(before := min(costs[:-window])):
            return False
        now = min(before, *costs[-window:])
        return before - now <= 1e-3 * min(abs(now), abs(self._record.costs[0] - now))
