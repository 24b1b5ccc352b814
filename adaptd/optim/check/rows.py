"""An observation's rows as the screen and the estimators get them: in float64, a group at a time."""

from enum import IntEnum

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Real, Record, location, pointer, record_view, summed
from adaptd.optim.check.inputs import Observation, dot, row_of
from adaptd.optim.state.records import ADDRESS, FLAG, FLOAT, INTEGER, Screened, doubles, prior_at, record
from adaptd.protocol.limits import MAX_RLS_ELEMENTS

# Each of a call's first rows is a channel, such as a joint, with a noise level of its own. Further rows go round the
# channels again, as later samples. Many counts of joints divide this one.
CHANNELS = 36
WIDEST_ROW = MAX_RLS_ELEMENTS  # the rows of a larger set are not copied, and only their gradient is screened
_LARGEST_ERROR = 1e100


class Verdict(IntEnum):
    SPIKE = Screened.SPIKE.value
    REST = Screened.REST.value
    FAINT = Screened.UNEXCITED.value  # every column is next to zero, so the row is only noise
    EMPTY = Screened.EMPTY.value  # of weight 0, or all zeros
    PASSED = len(Screened)


ROW = record(
    regressor=ADDRESS,  # a float64 copy
    target=FLOAT,
    weight=FLOAT,
    error=FLOAT,  # target minus prediction
    prior_variance=FLOAT,  # of the prediction, by each element's declared std alone
    # From the screen.
    verdict=INTEGER,
    moving=FLAG,
    is_impulse=FLAG,  # a lone spike, of a kind that is too common to drop
    may_be_rest=FLAG,  # it passed, but the screen cannot yet tell it from the start of a rest
)
row_at = record_view(ROW)


@compiled
def load_rows(
    learner: Record, pipeline: Record, observation: Observation, first: int, point: Address, real: Real
) -> int:
    """Fills in up to CHANNELS rows, and returns how many. Errors are at float64 `point`, or else at the estimate."""
    count, n, estimate = min(CHANNELS, observation.rows - first), learner.size, pointer(learner.estimate, real)
    rows, copies, stds = pipeline.rows, pipeline.row_copies, doubles(pipeline.prior_stds)
    for i in range(n if copies else 0):
        prior = prior_at(learner.priors, i)
        stds[i] = prior.std * estimate[i] if prior.log else prior.std
    for index in range(count):
        row = row_at(rows, index)
        regressor, row.target, row.weight = row_of(learner, observation, first + index, real)
        row.verdict = Verdict.PASSED.value if row.weight else Verdict.EMPTY.value
        row.moving, row.is_impulse, row.may_be_rest = True, False, False
        if not row.weight:
            continue
        error = row.target - (dot(regressor, doubles(point), n) if point else dot(regressor, estimate, n))
        row.error = max(-_LARGEST_ERROR, min(error, _LARGEST_ERROR))
        if copies:
            copy, variance = doubles(copies + 8 * n * index), 0.0
            for i in range(n):
                copy[i] = regressor[i]
                variance = summed(variance, (copy[i] * stds[i]) ** 2)
            row.regressor, row.prior_variance = location(copy), min(variance, _LARGEST_ERROR**2)
    return count
