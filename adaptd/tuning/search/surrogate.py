"""A Gaussian process that models costs near one place.

Its kernel is a quadratic plus a Matérn 5/2 term, so it is exact on a quadratic cost, and follows any other. The
quadratic's prior favours a round bowl. Near a minimum the cost curves upwards in every direction, so the curvature
found along a few directions is a good guess for the rest, long before the n²/2 points that would determine it.

It models `log(1 + (cost - least) / knee)`, with the knee that fits best, so that a few very high costs do not swamp
the small differences between the good ones.
"""

import math
from typing import NamedTuple

import numpy as np
from scipy.linalg.lapack import dpotrf, dpotrs, dtrtrs
from scipy.spatial.distance import cdist

# Hyperparameters are logarithms: the Matérn term's length, then four variances as multiples of that term's. They are
# of the quadratic, of the noise, of further noise that grows with the cost, and of an offset that each seed adds.
LENGTH, QUADRATIC, NOISE, COSTLY_NOISE, SEED_OFFSET = range(5)
_LOWEST, _HIGHEST = np.array([-1.0, -5, -18, -16, -8]), np.array([3.0, 12, 2, 3, 3])
# Hyperparameters for a quadratic cost, a smooth one with cliffs, a noisy quadratic and a rugged one. Each fit also
# tries one of these, since small moves seldom lead from one kind to another.
_KINDS = np.array([[1.0, 8, -6, -10], [1, 0, -4, -3], [1, 3, 0, 0], [0, -3, -12, -10]])
_KNEES = np.array([0.03, 0.3, 3, 1e3])  # times the median cost above the least
# The prior variance of the mean curvature, as a multiple of the variance between directions. With noise it is smaller,
# since a model that readily sees a bowl takes short steps, whose gains the noise hides.
_BOWL, _BOWL_IF_NOISY = 1.5, 0.1
_LIKELY_LENGTH = 0.5  # the mean of the prior on that hyperparameter, whose deviation is 1
_FEW_POINTS = 40  # below this, fits are cheap and each point changes much, so more moves are tried


def matern(distance: np.ndarray) -> np.ndarray:
    return (1 + distance + distance * distance / 3) * np.exp(-distance)


class Hyperparameters:
    """Kept from fit to fit. Each fit tries a few moves of one at a time, so they follow the data at a fixed cost."""

    def __init__(self) -> None:
        self.logs = np.array([1.0, 0, -7, -6, -3])
        self.moves = np.array([0.4, 1.5, 2, 2, 1.5])
        self.fits = 0


class _Fit(NamedTuple):
    likelihood: float
    logs: np.ndarray
    factor: np.ndarray  # Cholesky's, of the kernel matrix
    knee: int
    variance: float


class Surrogate:
    """All predictions are of the transformed cost, less its mean."""

    def __init__(self, points: np.ndarray, costs: np.ndarray, seeds: np.ndarray | None, hyper: Hyperparameters):
        """With `seeds`, rollouts on the same one may share an offset, which then does not count as noise."""
        self._reach = max(math.sqrt(np.mean(np.sum(points**2, axis=1))), 1e-6)
        self._points = points = points / self._reach
        self._bowl = (_BOWL if seeds is None else _BOWL_IF_NOISY) * points.shape[1]
        self._distances, self._quadratics = cdist(points, points), self._quadratic_kernel(points, points)
        self._same_seed = None if seeds is None else seeds[:, None] == seeds
        self._materns: dict[float, np.ndarray] = {}

        excess = costs / 2 - costs.min() / 2  # halved, so that it cannot overflow
        typical = np.median(excess[excess > 0]) if excess.any() else 1.0
        with np.errstate(over="ignore"):
            excess = np.minimum(excess / typical, 1e12)
        self._costliness = np.log1p(excess) ** 2
        transformed = np.log1p(excess[:, None] / _KNEES)
        self._targets = transformed - transformed.mean(axis=0)
        self._log_slopes = -np.log(excess[:, None] + _KNEES).sum(axis=0)  # lets the knees' likelihoods be compared

        fit = self._likeliest(hyper)
        self._factor, self._variance = fit.factor, fit.variance
        self._length, self._quadratic = math.exp(fit.logs[LENGTH]) / 2, math.exp(fit.logs[QUADRATIC])
        self._weights = dpotrs(fit.factor, self._targets[:, fit.knee], lower=1)[0]
        noises = np.exp(fit.logs[NOISE]) + np.exp(fit.logs[COSTLY_NOISE]) * self._costliness
        self.noise = math.sqrt(fit.variance * np.quantile(noises, 0.25))  # the deviation at a fairly low cost

    def mean(self, points: np.ndarray) -> np.ndarray:
        return self._kernel(points / self._reach, self._points) @ self._weights

    def mean_and_covariance(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points = points / self._reach
        across = self._kernel(self._points, points)
        explained = dtrtrs(self._factor, across, lower=1)[0]
        return self._weights @ across, self._variance * (self._kernel(points, points) - explained.T @ explained)

    def mean_and_deviation(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """For many points, much quicker than their whole covariance."""
        points = points / self._reach
        across, squares = self._kernel(self._points, points), np.sum(points**2, axis=1)
        prior = 2 + self._quadratic * ((1 + squares) ** 2 + self._bowl * squares**2)
        explained = np.sum(dtrtrs(self._factor, across, lower=1)[0] ** 2, axis=0)
        return self._weights @ across, np.sqrt(self._variance * np.maximum(prior - explained, 0))

    def derivatives(self, point: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The gradient, its covariance and the Hessian."""
        point, known, weights, identity = point / self._reach, self._points, self._weights, np.eye(point.size)
        offsets, twice = point - known, 2 * self._quadratic
        distances = np.linalg.norm(offsets, axis=1) / self._length
        decay = np.exp(-distances) / (3 * self._length**2)
        slopes = twice * (1 + known @ point)[:, None] * known - ((1 + distances) * decay)[:, None] * offsets
        hessian = (offsets.T * (weights * decay / self._length**2)) @ offsets + twice * (known.T * weights) @ known
        hessian -= weights @ ((1 + distances) * decay) * identity
        prior = identity / (3 * self._length**2) + twice * ((1 + point @ point) * identity + np.outer(point, point))
        bowl = twice * self._bowl * np.sum(known**2, axis=1)
        slopes += np.outer(bowl, point)
        hessian += weights @ bowl * identity
        prior += 2 * twice * self._bowl * np.outer(point, point)
        explained = dtrtrs(self._factor, slopes, lower=1)[0]
        covariance = self._variance * (prior - explained.T @ explained)
        return weights @ slopes / self._reach, covariance / self._reach**2, hessian / self._reach**2

    def _kernel(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        return matern(cdist(these, those) / self._length) + self._quadratic * self._quadratic_kernel(these, those) + 1

    def _quadratic_kernel(self, these: np.ndarray, those: np.ndarray) -> np.ndarray:
        return (1 + these @ those.T) ** 2 + np.outer(self._bowl * np.sum(these**2, axis=1), np.sum(those**2, axis=1))

    def _likeliest(self, hyper: Hyperparameters) -> _Fit:
        hyper.fits += 1
        kind = np.r_[_KINDS[hyper.fits % len(_KINDS)], hyper.logs[SEED_OFFSET]]
        best = max(self._fit(hyper.logs), self._fit(kind), key=lambda fit: fit.likelihood)
        every = np.arange(SEED_OFFSET + (self._same_seed is not None))
        for index in every.repeat(2) if len(self._points) < _FEW_POINTS else every[hyper.fits % 2 :: 2]:
            logs = best.logs.copy()
            logs[index] += hyper.moves[index]
            inside = _LOWEST[index] <= logs[index] <= _HIGHEST[index]
            if inside and (moved := self._fit(logs)).likelihood > best.likelihood + 0.01:
                best = moved
            else:
                hyper.moves[index] *= -1
        hyper.logs = best.logs
        return best

    def _fit(self, logs: np.ndarray) -> _Fit:
        count, (length, quadratic, noise, costly_noise, offset) = len(self._points), np.exp(logs)
        if length not in self._materns:
            self._materns[length] = matern(self._distances * (2 / length)) + 1
        kernel = self._materns[length] + quadratic * self._quadratics
        if self._same_seed is not None:
            kernel += offset * self._same_seed
        # The last term outweighs all rounding errors, so the matrix stays positive definite.
        kernel.flat[:: count + 1] += noise + costly_noise * self._costliness + 1e-13 * kernel.trace()
        factor = dpotrf(kernel.T, lower=1, overwrite_a=1)[0]
        variances = np.maximum(np.mean(dtrtrs(factor, self._targets, lower=1)[0] ** 2, axis=0), 1e-100)
        likelihoods = self._log_slopes - count / 2 * np.log(variances) - np.log(factor.diagonal()).sum()
        knee = int(likelihoods.argmax())
        return _Fit(likelihoods[knee] - (logs[LENGTH] - _LIKELY_LENGTH) ** 2 / 2, logs, factor, knee, variances[knee])
