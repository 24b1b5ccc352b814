"""adaptd and its peers, each as a function from a case to the values after every sample."""

from typing import NamedTuple

import numba
import numpy as np

from adaptd.optim import Optimizer
from benchmarks.learning.upsets import Case, Plant


def adaptd(plant: Plant, case: Case) -> np.ndarray:
    """The daemon's defaults, with only `init`, `min` and `max`."""
    rule = Optimizer(plant.init.copy(), "rls", min=plant.low, max=plant.high, rate_hz=plant.rate_hz, screen=True)
    return np.array([rule.observe(*sample).copy() for sample in zip(case.regressors, case.targets, strict=True)])


def adam(plant: Plant, case: Case, from_gradients: bool) -> np.ndarray:
    limits = {"min": plant.low, "max": plant.high, "scale": plant.high - plant.low}
    rule, path = Optimizer(plant.init.copy(), "adam", lr=1e-4, **limits, rate_hz=plant.rate_hz, screen=True), []
    for rows, targets in zip(case.regressors, case.targets, strict=True):
        x = (
            rule.step(2 * (rows @ rule.x - targets) @ rows / len(rows))
            if from_gradients
            else rule.observe(rows, targets)
        )
        path.append(x.copy())
    return np.array(path)


class Padasip(NamedTuple):
    """Each element is in units of its range, each row in units of its noise, and the result is kept in bounds."""

    forgetting: float

    def __str__(self) -> str:
        return f"forgetting {self.forgetting:g}"

    def __call__(self, plant: Plant, case: Case) -> np.ndarray:
        from padasip.filters import FilterRLS

        span, rows = plant.high - plant.low, case.targets.shape[1]
        rule = FilterRLS(span.size, mu=self.forgetting ** (1 / rows), eps=16.0, w=plant.init / span)
        regressors = (case.regressors * span / plant.noise[:, None]).reshape(-1, span.size)
        with np.errstate(all="ignore"):
            path = rule.run((case.targets / plant.noise).ravel(), regressors)[2]
        return np.clip(path[rows - 1 :: rows] * span, plant.low, plant.high)


class Kalman(NamedTuple):
    """A random walk of the values. It is told each row's noise, and skips a row beyond `gate` standard deviations."""

    process_noise: float
    gate: float

    def __str__(self) -> str:
        return f"process noise {self.process_noise:.0e}, gate {self.gate:g}"

    def __call__(self, plant: Plant, case: Case) -> np.ndarray:
        span = plant.high - plant.low
        path = _filtered(case.regressors * span, case.targets, plant.init / span, plant.noise**2, *self)
        return np.clip(path * span, plant.low, plant.high)


@numba.njit
def _filtered(regressors, targets, x, variances, process_noise, gate):
    n, x = x.size, x.copy()
    covariance, path, gain = np.eye(n) / 16, np.empty((len(targets), n)), np.empty(n)
    for sample in range(len(targets)):
        for i in range(n):
            covariance[i, i] += process_noise
        for channel in range(targets.shape[1]):
            row, error, variance = regressors[sample, channel], targets[sample, channel], variances[channel]
            for i in range(n):
                gain[i] = 0.0
                for j in range(n):
                    gain[i] += covariance[i, j] * row[j]
                error -= row[i] * x[i]
                variance += row[i] * gain[i]
            if error * error <= gate * gate * variance:
                for i in range(n):
                    x[i] += gain[i] * error / variance
                    for j in range(n):
                        covariance[i, j] -= gain[i] * gain[j] / variance
        path[sample] = x
    return path
