"""How far a fit can be trusted. An error that persists over many samples counts as one measurement."""

import math
from typing import NamedTuple

import numpy as np

from adaptd.identify.fitting import long_run_variance
from adaptd.identify.simulation.least_squares import Solution, noise_levels, without_states


class Certainty(NamedTuple):
    stds: np.ndarray  # of the values
    correlation: np.ndarray
    delay: float  # by how many seconds the inputs seem to act later than the model has it
    delay_std: float


def certainty(solution: Solution, prior_stds: np.ndarray) -> Certainty:
    variances, persistences = noise_levels(solution.stretches, solution.errors)
    columns = _without_first_states(solution, np.sqrt(variances * persistences))
    slopes, delays, errors = columns[..., :-2] * prior_stds, columns[..., -2], columns[..., -1]
    flat = slopes.reshape(-1, prior_stds.size)
    strengths, directions = np.linalg.eigh(flat.T @ flat)
    covariance = directions / (1 + np.maximum(strengths, 0.0)) @ directions.T  # in units of the prior's stds
    stds = np.sqrt(np.diag(covariance))

    # A disturbance that rings at the machine's own frequency moves the values more than its persistence says. That
    # shows in how much the parts of the log disagree (the sandwich estimate).
    pulls = (errors[:, None] @ slopes)[:, 0] @ covariance
    widened = np.maximum(stds, np.minimum(np.sqrt(len(pulls) * long_run_variance(pulls)), 1.0))

    unexplained = delays - slopes @ (covariance @ (flat.T @ delays.ravel()))  # what no change of the values mimics
    delay, delay_std = 0.0, math.inf
    if (information := np.sum(unexplained * delays)) > 1e-6 * np.sum(delays**2):
        delay = np.sum(unexplained * errors) / information
        rest = errors - delay * unexplained  # what the delay explains must not count as noise
        scores = np.sum(unexplained * rest, axis=1)
        by_persistence = information * np.sum(rest**2) / max(np.sum(errors**2), 1e-300)
        delay_std = math.sqrt(max(by_persistence, len(scores) * float(long_run_variance(scores)))) / information
    return Certainty(widened * prior_stds, covariance / np.outer(stds, stds), delay, delay_std)


def _without_first_states(solution: Solution, noise: np.ndarray) -> np.ndarray:
    """The slopes by the values and the delay, and then the errors, less what other first states would explain."""
    stretches, states = solution.stretches, solution.states.shape[1]
    by_delay = stretches.delay_slopes(solution.values, solution.states)
    columns = np.dstack([solution.linear.slopes, by_delay, solution.errors]) / noise[:, None]
    products, diagonal = stretches.products(columns), np.arange(states)
    # A state may affect no output, which would make the products singular.
    products[:, diagonal, diagonal] = products[:, diagonal, diagonal] * (1 + 1e-9) + 1e-300
    parts = np.split(columns, np.cumsum(stretches.lengths)[:-1])
    solved = without_states(products, states)[1]
    return np.concatenate(
        [part[..., states:] - part[..., :states] @ each for part, each in zip(parts, solved, strict=True)]
    )
