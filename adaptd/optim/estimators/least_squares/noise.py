"""Each channel's noise: the variance of its errors, times the number of successive rows that share one error."""

import math

from adaptd.native.jit import compiled
from adaptd.native.memory import Record, record_view
from adaptd.optim.records import FLOAT, INTEGER, record

_SCALES = 5  # running means over 4, 16, ... 1,024 rows
_VARIANCE_S, _CORRELATION_S = 20.0, 60.0  # memories
_FILTERED, _AGREEMENT_ROWS = 0.3, 128  # the `agreement` above which rows count as filtered, and its memory
_RECENT = 16.0  # the recent variance has this much shorter a memory, and the variance stays within this factor of it

NOISE = record(
    rows=INTEGER,
    variance=FLOAT,
    recent_variance=FLOAT,
    inflation=FLOAT,  # of a long mean's variance, over what independent errors would give
    last_error=FLOAT,
    agreement=FLOAT,  # the mean product of the signs of two errors in a row
    # Of the errors over their standard deviation.
    power=FLOAT,
    means=(FLOAT, _SCALES),
    white_powers=(FLOAT, _SCALES),  # what each mean's square would be for independent errors
    powers=(FLOAT, _SCALES),
)
noise_at = record_view(NOISE)


@compiled
def learn_noise(noise: Record, error: float, lagged_error: float, least_variance: float, seconds: float) -> float:
    """Returns the error over its standard deviation. Memories grow with age, so the first errors are soon forgotten.

    Filtered rows are so alike that any fit predicts the next one well. Their noise shows only in `lagged_error`,
    which is that of an earlier solution.
    """
    noise.rows += 1
    same_sign = 1.0 if error * noise.last_error >= 0.0 else -1.0
    noise.agreement += (same_sign - noise.agreement) / min(noise.rows, _AGREEMENT_ROWS)
    noise.last_error = error
    if noise.agreement > _FILTERED:
        error = lagged_error
    squared, share = max(error * error, least_variance), min(1.0, max(4.0 / noise.rows, seconds / _VARIANCE_S))
    noise.recent_variance += max(share, min(_RECENT * share, 1 / 16)) * (squared - noise.recent_variance)
    noise.variance = min(noise.variance + share * (squared - noise.variance), _RECENT * noise.recent_variance)
    noise.variance = max(noise.variance, least_variance)
    standard, share = error / math.sqrt(noise.variance), min(1.0, max(4.0 / noise.rows, seconds / _CORRELATION_S))
    noise.power += share * (standard * standard - noise.power)
    largest, length = noise.power, 1.0
    for scale in range(_SCALES):
        length *= 4.0
        noise.means[scale] += (standard - noise.means[scale]) / length
        noise.white_powers[scale] = (1.0 - 1.0 / length) ** 2 * noise.white_powers[scale] + 1.0 / length**2
        noise.powers[scale] += share * (noise.means[scale] ** 2 / noise.white_powers[scale] - noise.powers[scale])
        if noise.rows >= 2.0 * length:
            largest = max(largest, noise.powers[scale])
    noise.inflation = largest / noise.power if noise.power > 1e-30 else 1.0
    return standard


@compiled
def row_variance(noise: Record) -> float:
    return noise.variance * noise.inflation
