"""How well residuals pin down the values that were fitted to them."""

from typing import NamedTuple

import numpy as np
from scipy.sparse.csgraph import connected_components

from adaptd.tuning.search.space import Space

_INDISTINCT = 3e-4  # singular values of the normalised Jacobian below this are the finite differences' own error
_UNDETERMINED = 0.5  # a combination that keeps more than this share of its prior deviation is undetermined


class Posterior(NamedTuple):
    """Of the free elements."""

    std: np.ndarray  # in declared units
    correlation: np.ndarray
    undetermined: list[list[str]]  # groups that the data cannot tell apart; a group of one has too little effect


def uncertainty(space: Space, point: np.ndarray, jacobian: np.ndarray, residuals: np.ndarray) -> Posterior:
    """Rows of `residuals` are times and any columns are channels, each with its own noise."""
    channels = residuals.reshape(len(residuals), -1)
    if len(channels) < max(20, channels.shape[1]):  # too few to judge each channel by
        channels = channels.reshape(-1, 1)
    lengths = np.linalg.norm(jacobian, axis=0)
    left, singular, right = np.linalg.svd(jacobian / np.where(lengths > 0, lengths, 1), full_matrices=False)
    seen = singular > _INDISTINCT
    left, effects = left[:, seen], singular[seen, None] * right[seen] * lengths

    variances = np.array([np.mean(channel**2) * _correlation_time(channel) for channel in channels.T])
    variances *= residuals.size / max(residuals.size - seen.sum(), 1)
    variances = np.maximum(variances, max(1e-10 * variances.max(), (1e-7 * lengths.max()) ** 2, 1e-300))
    noise = (left.T * np.tile(variances, len(channels))) @ left
    # The identity is the prior: a deviation of 1 in each of the search's coordinates.
    evidence = np.vstack([np.linalg.solve(np.linalg.cholesky(noise), effects), np.eye(space.size)])
    root = np.linalg.inv(np.linalg.qr(evidence, mode="r"))
    deviations = np.linalg.norm(root, axis=1)
    correlation = np.clip((root @ root.T) / np.outer(deviations, deviations), -1, 1)
    np.fill_diagonal(correlation, 1.0)
    return Posterior(deviations * space.slope(point), correlation, _undetermined(space.names(), root, correlation))


def _correlation_time(errors: np.ndarray) -> float:
    """How many successive errors count as one: their autocorrelation, summed while it is significant."""
    spectrum = np.abs(np.fft.rfft(errors, 2 * errors.size)) ** 2
    products = np.fft.irfft(spectrum)[: errors.size]
    lags = int(np.argmax(np.r_[products[1:], 0] <= products[0] / np.sqrt(errors.size)))
    return 1 + 2 * products[1 : 1 + lags].sum() / products[0] if lags else 1.0


def _undetermined(names: list[str], root: np.ndarray, correlation: np.ndarray) -> list[list[str]]:
    """Elements that take part in a combination about which the fit has learned next to nothing."""
    axes, deviations, _ = np.linalg.svd(root)
    open_axes = axes[:, deviations > _UNDETERMINED]
    # An element is involved if those combinations account for most of its own deviation.
    involved = np.linalg.norm(open_axes * deviations[: open_axes.shape[1]], axis=1) > 0.9 * np.linalg.norm(root, axis=1)
    _, groups = connected_components(np.abs(correlation) * np.outer(involved, involved) > 0.3)
    return [[names[i] for i in np.flatnonzero(groups == group)] for group in np.unique(groups[involved])]
