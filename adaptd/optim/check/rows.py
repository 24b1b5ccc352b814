"""An observation's rows as the screen and the estimators get them: in float64, a group at a time."""

from enum import IntEnum

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Real, Record, location, pointer, record_view, summed
from adaptd.optim.check.inputs import Observation, dot, sample_of
from adaptd.optim.state.records import ADDRESS, FLAG, FLOAT, INTEGER, Screened, doubles, prior_at, record
from adaptd.protocol.limits import MAX_RLS_ELEMENTS
from adaptd.schema.sets import SetSpec

# Each of a call's first rows is a channel, such as a joint, with a noise level of its own. Further rows go round the
# channels again, as later samples. Many counts of joints divide this one. In a layer, each target is a channel, and a
# group is one sample.
CHANNELS = 36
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
    is_impulse=FLAG,  # a spike of a coarse sensor, which is signal and so has passed
    may_be_rest=FLAG,  # it passed, but the screen cannot yet tell it from the start of a rest
)
row_at = record_view(ROW)


def channel_count(spec: SetSpec) -> int:
    return spec.targets if spec.is_layer else CHANNELS


def copies_rows(spec: SetSpec) -> bool:
    """Otherwise only their gradient is screened."""
    return spec.is_layer or spec.layout.size <= MAX_RLS_ELEMENTS


@inlined
def samples_in_group(learner: Record) -> int:
    return 1 if learner.is_layer else CHANNELS


@compiled
def load_rows(
    learner: Record, pipeline: Record, observation: Observation, first: int, point: Address, real: Real
) -> int:
    """Fills in a group's rows from the sample `first` on, and returns how many.

    Errors are at float64 `point`, or else at the estimate.
    """
    samples, n = min(samples_in_group(learner), observation.rows - first), learner.features
    copies, stds, estimate = pipeline.row_copies, doubles(pipeline.prior_stds), pointer(learner.estimate, real)
    for i in range(n if copies else 0):
        prior = prior_at(learner.priors, i)
        stds[i] = prior.std * estimate[i] if prior.log else prior.std
    for index in range(samples):
        regressor, targets, weight = sample_of(learner, observation, first + index, real)
        copy, variance = doubles(copies + 8 * n * index), 0.0
        for i in range(n if copies and weight else 0):
            copy[i] = regressor[i]
            variance = summed(variance, (copy[i] * stds[i]) ** 2)
        for target in range(learner.targets):
            row = row_at(pipeline.rows, index + target)
            row.regressor, row.prior_variance = location(copy), min(variance, _LARGEST_ERROR**2)
            row.target, row.weight = targets[target], weight
            row.verdict = Verdict.PASSED.value if weight else Verdict.EMPTY.value
            row.moving, row.is_impulse, row.may_be_rest = True, False, False
            if weight:
                prediction = (
                    dot(regressor, doubles(point + 8 * n * target), n) if point else dot(regressor, estimate, n)
                )
                row.error = max(-_LARGEST_ERROR, min(row.target - prediction, _LARGEST_ERROR))
    return samples * learner.targets
