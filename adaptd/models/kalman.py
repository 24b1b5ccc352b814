"""A Kalman filter for a model's state, which also carries the state's slopes by the values.

About a simulated path, the state's deviation x and the outputs' error e follow

    x[k] = transition[k] x[k-1] + drive[k] c + process noise
    e[k] = sensing[k] x[k] + direct[k] c + sensor noise,        c = (1, values - those of the simulation)

The estimate of x is linear in c, so the filter runs on a matrix with one column for each entry of c. Each innovation is
then linear in c too, which makes it a row for least squares. This is Friedland's two-stage filter, whose second stage
is the daemon's learner.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptd.models.kernels import INTEGER, REAL, kernel, reals

OUTLIER = 4.0**2


class Steps(NamedTuple):
    """A model, linearised at each of some samples."""

    seconds: np.ndarray  # (samples,), since the one before
    fresh: np.ndarray  # (samples, states): the variance of a state that starts afresh here, or 0
    doubt: np.ndarray  # (samples, states): the variance of the linearisation's own error
    transition: np.ndarray  # (samples, states, states)
    drive: np.ndarray  # (samples, states, columns)
    sensing: np.ndarray  # (samples, outputs, states)
    direct: np.ndarray  # (samples, outputs, columns). The first column is simulated minus measured, or NaN

    def part(self, which: slice) -> "Steps":
        return Steps(*(field[which] for field in self))

    def followed_by(self, later: "Steps") -> "Steps":
        return Steps(*map(np.concatenate, zip(self, later, strict=True)))


class Belief(NamedTuple):
    mean: np.ndarray  # (states, columns)
    covariance: np.ndarray  # (states, states)


class Filtered(NamedTuple):
    belief: Belief  # after the last sample
    errors: np.ndarray  # (samples, outputs, columns): predicted minus measured, and its slopes
    error_variances: np.ndarray  # (samples, outputs); infinite where nothing was measured
    deviations: np.ndarray  # (samples, states)
    state_variances: np.ndarray  # (samples, states)


def filtered(steps: Steps, belief: Belief, noise: np.ndarray, outlier: float = OUTLIER) -> Filtered:
    """`noise` holds the variance that each state gains in a second, each output's, and a factor on `fresh`.

    `outlier` is the squared innovation, in variances, beyond which a sample counts for less.
    """
    samples, outputs, columns = steps.direct.shape
    result = Filtered(
        Belief(belief.mean.copy(), belief.covariance.copy()),
        np.zeros((samples, outputs, columns)),
        np.full((samples, outputs), math.inf),
        np.empty(steps.fresh.shape),
        np.empty(steps.fresh.shape),
    )
    run_filter(*steps, noise, outlier, columns, *result.belief, *result[1:])
    return result


def surprise(steps: Steps, belief: Belief, noise: np.ndarray, scratch: Filtered) -> float:
    """The negative log-likelihood of the samples. It overwrites `scratch`, an earlier result for the same steps."""
    return run_filter(*steps, noise, OUTLIER, 1, belief.mean.copy(), belief.covariance.copy(), *scratch[1:])


def mean_squares(errors: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Of each output's errors, over the samples that count. It is 0 where none does."""
    return (np.where(counts, errors, 0.0) ** 2).sum(axis=0) / np.maximum(counts.sum(axis=0), 1)


@kernel(
    reals(1),
    reals(2),
    reals(2),
    *[reals(3)] * 4,
    reals(1),
    REAL,
    INTEGER,
    reals(2),
    reals(2),
    reals(3),
    *[reals(2)] * 3,
)
def run_filter(
    seconds: np.ndarray,
    fresh: np.ndarray,
    doubt: np.ndarray,
    transition: np.ndarray,
    drive: np.ndarray,
    sensing: np.ndarray,
    direct: np.ndarray,
    noise: np.ndarray,
    outlier: float,
    columns: int,
    X: np.ndarray,
    P: np.ndarray,
    errors: np.ndarray,
    error_variances: np.ndarray,
    deviations: np.ndarray,
    state_variances: np.ndarray,
) -> float:
    samples, outputs, n = sensing.shape
    AX, AP, PC, total = np.empty((n, columns)), np.empty((n, n)), np.empty(n), 0.0
    for k in range(samples):
        # X = A X + drive, and P = A P A' + Q.
        for i in range(n):
            for c in range(columns):
                entry = drive[k, i, c]
                for j in range(n):
                    entry += transition[k, i, j] * X[j, c]
                AX[i, c] = entry
            for c in range(n):
                entry = 0.0
                for j in range(n):
                    entry += transition[k, i, j] * P[c, j]
                AP[i, c] = entry
        for i in range(n):
            for c in range(columns):
                X[i, c] = AX[i, c]
            for c in range(i + 1):
                entry = 0.0
                for j in range(n):
                    entry += AP[i, j] * transition[k, c, j]
                P[i, c] = P[c, i] = entry
            P[i, i] = max(P[i, i], 0.0) + noise[i] * seconds[k] + noise[-1] * fresh[k, i] + doubt[k, i]

        # One output at a time, which needs no inverse and leaves their innovations independent.
        for o in range(outputs):
            if math.isnan(direct[k, o, 0]):
                continue
            explained = 0.0
            for i in range(n):
                entry = 0.0
                for j in range(n):
                    entry += P[i, j] * sensing[k, o, j]
                PC[i] = entry
                explained += sensing[k, o, i] * entry
            S = error_variances[k, o] = max(explained, 0.0) + noise[n + o]
            for c in range(columns):
                entry = direct[k, o, c]
                for j in range(n):
                    entry += sensing[k, o, j] * X[j, c]
                errors[k, o, c] = entry
            square = errors[k, o, 0] ** 2 / S
            total += math.log(S) + (square if square <= outlier else outlier * (1 + math.log(square / outlier)))
            inverse = 1 / (S * max(1.0, square / outlier))
            for i in range(n):
                gain = PC[i] * inverse
                for c in range(columns):
                    X[i, c] -= gain * errors[k, o, c]
                for j in range(n):
                    P[i, j] -= gain * PC[j]
        for i in range(n):
            deviations[k, i], state_variances[k, i] = X[i, 0], P[i, i]
    return total / 2
