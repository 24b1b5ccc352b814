"""Fits an arm's values to a whole log by least squares, with the set's priors and bounds.

1. Iteratively reweighted least squares finds the outliers, such as a glitch or a brief contact.
2. Cross-validation measures each joint's noise. Residuals would hide the slow errors, which a fit absorbs.
3. The last solve weighs each joint by the inverse of that noise.

Within this file, values are counted from `init`, in units of the prior's stds.
"""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from adaptd.identify.arm.log_rows import LogRows
from adaptd.identify.fitting import bounded_step, long_run_variance
from adaptd.models.arm import Arm
from adaptd.models.priors import flat_stds

_MOST_ROUNDS, _SETTLED_STDS = 20, 1.0
_OUTLIER_STDS, _NEIGHBOURS = 4.0, 3
_FOLDS = 4
_MARGIN = 2.0  # on the noise's variance, for what changes more slowly than one log shows, such as temperature
_MEDIAN_STDS = 0.675  # the median size of a normal error
_EXACT = 1e-5  # of a joint's torque; no error is taken to be smaller
_FROM_PRIOR = 0.25  # an element is unidentified if the priors account for more than this share of its variance


class Fit(NamedTuple):
    """All are flat, in the order of the set's elements."""

    values: np.ndarray
    stds: np.ndarray
    correlation: np.ndarray
    unidentified: np.ndarray  # a flag for each element
    covariance: np.ndarray  # in units of the prior's stds
    weights: np.ndarray  # those of the rows, lowered for outliers


class _Joint:
    """The rows in which one joint slides, and the elements that its torque depends on."""

    def __init__(self, rows: LogRows, index: int, init: np.ndarray, prior_stds: np.ndarray) -> None:
        self.place = rows.weights[:, index] > 0, index
        regressor, target = rows.regressor[self.place], rows.target[self.place]
        self._columns = np.flatnonzero(regressor.any(axis=0))
        self._regressor = regressor[:, self._columns] * prior_stds[self._columns]
        self._target, self._least_error = target - regressor @ init, _EXACT * np.median(np.abs(target[target != 0]))
        edges = np.linspace(0, target.size, _FOLDS + 1).astype(int)
        self._folds = list(map(slice, edges[:-1], edges[1:]))
        self.weights, self.noise = np.ones(target.size), 1.0

    def reweigh(self, point: np.ndarray) -> None:
        """Sets the weights and the noise from the errors at `point`, as if those were independent."""
        errors = np.abs(self._target - self._regressor @ point[self._columns])
        std = np.median(errors) / _MEDIAN_STDS + self._least_error
        # No weight is 0: rows that look like outliers only because the URDF is wrong must be able to correct it.
        weights = np.maximum(errors / (_OUTLIER_STDS * std), 1.0) ** -4
        # The filter spreads a glitch over several rows, and some of those have a small error only by chance.
        self.weights = sliding_window_view(np.pad(weights, _NEIGHBOURS, "edge"), 2 * _NEIGHBOURS + 1).min(axis=1)
        self.noise = std**2

    def cross_validate(self, points: np.ndarray) -> None:
        """Each of `points` was fitted without one fold."""
        predicted = [self._regressor[fold] @ at[self._columns] for fold, at in zip(self._folds, points, strict=True)]
        errors = (self._target - np.concatenate(predicted)) * self.weights
        self.noise = _MARGIN * float(long_run_variance(errors)) + self._least_error**2

    def add_to(self, information: np.ndarray, pull: np.ndarray) -> None:
        """Adds to the normal equations of each fold."""
        for number, fold in enumerate(self._folds):
            weighted = self._regressor[fold].T * (self.weights[fold] / self.noise)
            information[number][np.ix_(self._columns, self._columns)] += weighted @ self._regressor[fold]
            pull[number, self._columns] += weighted @ self._target[fold]


def fit(arm: Arm, rows: LogRows) -> Fit:
    init, low, high = (np.hstack([param[key] for param in arm.params.values()]) for key in ("init", "min", "max"))
    prior_stds, moved = flat_stds(arm.params), np.flatnonzero((rows.weights * rows.target).any(axis=0))
    joints, prior = [_Joint(rows, index, init, prior_stds) for index in moved.tolist()], np.eye(init.size)

    point = np.zeros(init.size)  # starting at the URDF, a glitch in a velocity stands out before it can pull the fit
    for _ in range(_MOST_ROUNDS):
        for joint in joints:
            joint.reweigh(point)
        informations, pulls = _normal_equations(joints, init.size)
        information, pull = informations.sum(axis=0) + prior, pulls.sum(axis=0)
        point += (step := np.linalg.solve(information, pull) - point)
        if step @ information @ step < _SETTLED_STDS**2:
            break

    points = np.linalg.solve(information - informations, (pull - pulls)[..., None])[..., 0]
    weights = rows.weights.copy()
    for joint in joints:
        joint.cross_validate(points)
        weights[joint.place] = joint.weights

    informations, pulls = _normal_equations(joints, init.size)
    information, pull = informations.sum(axis=0) + prior, pulls.sum(axis=0)
    down, up = (low - init) / prior_stds, (high - init) / prior_stds
    values = np.clip(init + prior_stds * bounded_step(information, pull, down, up), low, high)
    root = np.linalg.inv(np.linalg.cholesky(information))
    covariance = root.T @ root
    unidentified = np.square(covariance).sum(axis=1) > _FROM_PRIOR * np.diag(covariance)
    # Where the data would put a value past its bound, that distance is added to its std.
    unbounded = covariance @ pull
    widened = covariance + np.diag((unbounded - np.clip(unbounded, down, up)) ** 2)
    stds = np.sqrt(np.diag(widened))
    return Fit(values, stds * prior_stds, widened / np.outer(stds, stds), unidentified, covariance, weights)


def _normal_equations(joints: list[_Joint], size: int) -> tuple[np.ndarray, np.ndarray]:
    """For each fold, without the prior."""
    information, pull = np.zeros((_FOLDS, size, size)), np.zeros((_FOLDS, size))
    for joint in joints:
        joint.add_to(information, pull)
    return information, pull
