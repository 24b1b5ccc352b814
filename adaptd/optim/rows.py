"""An observation's rows as the screen and the estimators get them: in float64, a group at a time."""

from enum import IntEnum

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Real, Record, location, pointer, record_view, summed
from adaptd.optim.check import Observation, dot, row_of
from adaptd.optim.records import ADDRESS, FLAG, FLOAT, INTEGER, doubles, prior_at, record
from adaptd.protocol.limits import MAX_RLS_ELEMENTS

# Each of a call's first rows is a channel, such as a joint, with a noise level of its own. Further rows go round the
# channels again, as later samples. Many counts of joints divide this one.
CHANNELS = 36
WIDEST_ROW = MAX_RLS_ELEMENTS  # the rows of a larger set are not copied, and only their gradient is screened
_LARGEST_ERROR = 1e100
_GLITCH_ROWS = 2


class Verdict(IntEnum):
    PASSED = 0
    EMPTY = 1  # of weight 0, or all zeros
    SPIKE = 2
    STILL = 3  # the robot has only just stopped, and its errors are unusual
    REST = 4


ROW = record(
    regressor=ADDRESS,  # a float64 copy
    target=FLOAT,
    weight=FLOAT,
    error=FLOAT,  # target minus prediction
    prior_variance=FLOAT,  # of the prediction, by each element's declared std alone
    # From the screen.
    verdict=INTEGER,
    spike_run=INTEGER,  # how many of this channel's rows in a row have been spikes
    moving=FLAG,
    noise_variance=FLOAT,  # of this channel's weighted errors
)
row_at = record_view(ROW)


@compiled
def load_rows(
    learner: Record, observation: Observation, first: int, rows: Address, copies: Address, point: Address, real: Real
) -> int:
    """Fills in up to CHANNELS rows, and returns how many. Errors are at float64 `point`, or else at the estimate."""
    count, n, estimate = min(CHANNELS, observation.rows - first), learner.size, pointer(learner.estimate, real)
    for index in range(count):
        row = row_at(rows, index)
        regressor, row.target, row.weight = row_of(learner, observation, first + index, real)
        row.verdict = Verdict.PASSED.value if row.weight else Verdict.EMPTY.value
        row.spike_run, row.moving, row.noise_variance = 0, True, 0.0
        if not row.weight:
            continue
        error = row.target - (dot(regressor, doubles(point), n) if point else dot(regressor, estimate, n))
        row.error = max(-_LARGEST_ERROR, min(error, _LARGEST_ERROR))
        if copies:
            copy, variance = doubles(copies + 8 * n * index), 0.0
            for i in range(n):
                copy[i] = regressor[i]
                variance = summed(variance, (copy[i] * deviation(learner, i, np.float64(estimate[i]))) ** 2)
            row.regressor, row.prior_variance = location(copy), min(variance, _LARGEST_ERROR**2)
    return count


@compiled
def is_informative(row: Record) -> bool:
    return row.verdict != Verdict.EMPTY.value and row.verdict != Verdict.REST.value


@compiled
def is_glitch(row: Record) -> bool:
    """So few spikes in a row say nothing of motion, or of a change."""
    return 0 < row.spike_run <= _GLITCH_ROWS


@compiled
def any_passed(rows: Address, count: int) -> bool:
    passed = False
    for index in range(count):
        passed |= row_at(rows, index).verdict == Verdict.PASSED.value
    return passed


@compiled
def deviation(learner: Record, i: int, value: float) -> float:
    """An element's declared std, in its own units."""
    prior = prior_at(learner.priors, i)
    return prior.std * value if prior.log else prior.std
