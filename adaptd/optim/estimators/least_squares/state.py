"""What `rls` keeps. docs/estimator.md gives the model that these names come from.

The unknowns of every system are `x - base`, so a command can move the whole fit by changing `base` alone.
Rows are stored without dividing them by the noise, so that a better noise level applies to all past rows at once.

A layer has several targets, each with values of its own. They share the regressor and R, so a target's covariance is
the common one over that target's weight. Its rows are counted for each target, and each target is a channel.
"""

from typing import Any

import numpy as np

from adaptd.native.jit import inlined
from adaptd.native.memory import Address, Floats, Record, record_view
from adaptd.optim.estimators.least_squares.bounded import LIMIT, workspace_floats
from adaptd.optim.estimators.least_squares.model import LEVELS, SAMPLES
from adaptd.optim.estimators.least_squares.triangular import BUNDLE, system_floats
from adaptd.optim.state.parts import Part, Per, Scratch
from adaptd.optim.state.records import ADDRESS, COMMON_FIELDS, FLAG, FLOAT, INTEGER, doubles, flags, record
from adaptd.schema.params import ParamSpec

FIT_STATE = record(
    begun=FLAG,  # false until the first command has set the systems up
    rows=INTEGER,  # since the start
    blocks=INTEGER,
    age=INTEGER,  # whole blocks since the last change
    last_age=INTEGER,  # the `age` at which the last change came
    was_abrupt=FLAG,  # the last change was
    steady_blocks=INTEGER,  # since the last abrupt change or command
    round_blocks=INTEGER,  # since the last forecast: see hindsight.py
    block_s=FLOAT,  # shorter than the setting where a declared `drift` needs that
    kept=FLOAT,  # the share that `forgetting` has left since `information` was made
    calls=INTEGER,  # since `information` was made
    rate_factor=FLOAT,  # an element's effective learning rate, over its variance
    misfit=FLOAT,  # the recent share of blocks that the values did not explain
    prior_share=FLOAT,  # what a layer has learned to multiply its prior's variance by; 0 until then
    largest_weight=FLOAT,  # of a layer's targets
    bounded_turn=INTEGER,  # the target of a layer that was last solved inside its bounds
    # The run of surprising rows: see sudden.py.
    sudden_score=FLOAT,
    sudden_s=FLOAT,
    sudden_wait=INTEGER,  # rows that the open block needs before another sudden step
    # For a machine that starts parked.
    has_moved=FLAG,
    holds=FLAG,  # some elements are kept at their priors until it moves
    # Variances of one row.
    noise=FLOAT,  # what rows are weighted by, correlation included; 0 before the first row
    white=FLOAT,  # the scatter of single rows; 0 until that has been measured
    white_peak=FLOAT,
    least_noise=FLOAT,  # below this, errors are only rounding
    is_smooth=FLAG,  # the rows have been low-pass filtered
    is_settled=FLAG,  # the variance has stopped rising with the length of the span
    loudest=FLOAT,  # the logarithm of the noise that a channel of weight 1 has
    # Usual mean squares.
    error_power=FLOAT,
    last_error_power=FLOAT,  # of the last block alone
    recent_error_power=FLOAT,  # the lesser of the last two blocks', since a step may have begun in the last
    slow_power=FLOAT,  # of a block's summed errors, over its rows
    impulse_power=FLOAT,  # of spikes that are too common to drop
    unknown_power=FLOAT,
    # How often the errors go on rising, or falling: from row to row, and within each channel.
    runs_by_row=FLOAT,
    runs_by_channel=FLOAT,
    last_error=FLOAT,
    last_rise=FLOAT,
)
BLOCK = record(
    rows=INTEGER,
    moving=INTEGER,  # rows
    calls=INTEGER,
    seconds=FLOAT,
    waiting=INTEGER,  # equations in `waiting_equations`
    # Sums of squares.
    residual=FLOAT,  # of the errors that no values remove
    errors=FLOAT,  # at `mean`
    misses=FLOAT,  # at `solution`
    impulses=FLOAT,
    targets=FLOAT,
    unknown=FLOAT,  # of what each element's prior std does to the prediction
)
CHANNEL = record(
    blocks=INTEGER,
    log_noise=FLOAT,
    log_weight=FLOAT,
    root_weight=FLOAT,  # 0 until the noise is known
    last_error=FLOAT,
    last_rise=FLOAT,
)
CHANNEL_SUMS = record(  # in the open block
    rows=INTEGER,
    moving=INTEGER,
    targets=FLOAT,
    target_squares=FLOAT,
    errors=FLOAT,  # of the fit
    squares=FLOAT,
    rival_errors=FLOAT,  # of the rival of level 0
    rival_squares=FLOAT,
)
SPAN = record(parts=INTEGER, weight=FLOAT, moving=FLAG)  # `weight` is the sum of its parts'
NOISE_SAMPLES = record(
    count=INTEGER,
    variances=(FLOAT, SAMPLES),
    freedoms=(FLOAT, SAMPLES),
    variance=FLOAT,  # the level's, from these and earlier ones
    freedom=FLOAT,
    is_plateau=FLAG,  # its variance has once been close to that of the level below
)
RIVAL = record(
    blocks=INTEGER,  # since the step; 0 for no rival, and -1 until its level's next span begins
    votes=INTEGER,
    score=FLOAT,
    is_due=FLAG,  # it has new rows, and the step is yet to be estimated again
    # Of level 0 only.
    first_weight=FLOAT,  # that the fit gave the block in which the step fell
    earlier_power=FLOAT,  # the mean squared error before the step
    abrupt_power=FLOAT,  # and the least that would be no chance
    jump=FLOAT,  # the largest since, over that
    is_glitch=FLAG,  # its regressors are far larger than any before
)
OUSTED = record(is_kept=FLAG, score=FLOAT, returns=INTEGER, error_power=FLOAT)  # the fit from before the last change
SIDE_FIT = record(  # how its forecasts of the fit's errors have done. Earlier rounds fade
    hits=FLOAT,  # the sum of forecast times error, over the rounds that have ended
    round_hits=FLOAT,  # and in the open one
    scatter=FLOAT,  # the sum of each round's squared hits
    power=FLOAT,  # the sum of squared forecasts
)
FEATURE = record(  # one column of the regressor: an element, or in a layer one element of each target
    widening=FLOAT,  # what changes have added to its prior's variance
    is_known=FLAG,  # `known` replaces its prior
    is_held=FLAG,
    variance=FLOAT,  # in `posterior`
    # Variances of a random walk.
    expected_drift=FLOAT,  # for each block
    wander=FLOAT,  # gathered, and not yet added to the systems
)

sums_at, side_fit_at = map(record_view, (CHANNEL_SUMS, SIDE_FIT))
state_at, block_at, channel_at, span_at = map(record_view, (FIT_STATE, BLOCK, CHANNEL, SPAN))
samples_at, rival_at, ousted_at, feature_at = map(record_view, (NOISE_SAMPLES, RIVAL, OUSTED, FEATURE))


def _prior_settings(param: ParamSpec) -> tuple:
    return param.log, param.std


def parts(n: int, targets: int, channels: int, finds_changes: bool, is_layer: bool) -> dict[str, Part]:
    size, width, shape = n * targets, n + targets, (targets, channels)

    def table(dtype: Any, length: int = 1) -> Part:
        return Part(dtype, Per.LAYOUT, length, (finds_changes, shape), resets=True)

    def systems(count: int = 1) -> Part:
        return table(np.float64, count * system_floats(n, width))

    for_changes = {
        "befores": systems(LEVELS),  # each rival's `past` as it was before the step
        "sinces": systems(LEVELS),  # and the rows since
        "rivals": table(RIVAL, LEVELS),
        "offsets": table(np.float64, LEVELS * size),  # each rival's values, less `mean`
        "step_variances": table(np.float64, LEVELS * n),
        "ousted": table(OUSTED),
        "ousted_past": systems(),  # `past` and `mean` as they were before the last change
        "ousted_mean": table(np.float64, size),
    }
    for_hindsight = {"side_rows": systems(2), "side_fits": table(SIDE_FIT, 2), "forecasts": table(np.float64, 6 * n)}
    return {
        "solution": Part(np.float64, Per.ELEMENT),  # what the estimate goes to, inside the bounds
        "base": Part(np.float64, Per.ELEMENT),
        "anchored": Part(np.uint8, Per.ELEMENT, basis=shape, param_basis=_prior_settings),  # 0: restart from the prior
        # All that is known, the open block too.
        "information": Part(np.float64, Per.PAIR if targets == 1 else Per.LAYOUT, system_floats(n, width), shape),
        "unbounded": table(np.float64, size),  # the solution of `information`; kept up to date only in a layer
        "doubts": Part(np.float64, Per.ELEMENT, resets=True),  # the variance that the rivals and the side fits add
        "fit_state": table(FIT_STATE)._replace(is_counter=True),
        "features": table(FEATURE, n),
        "centres": table(np.float64, size),  # of the priors
        "known": systems(),  # the uncertainty that came with restored or imported values
        "past": systems(),  # the rows of closed blocks
        "posterior": systems(),  # the priors, `known` and `past` together
        "mean": table(np.float64, size),  # the solution of `posterior`
        "open_block": table(BLOCK),
        "waiting_equations": table(np.float64, BUNDLE * width),  # of the open block, until they fill a bundle
        "channel_sums": table(CHANNEL_SUMS, channels),
        "spans": table(SPAN, LEVELS),
        "span_rows": systems(LEVELS),  # the open block's, and then each level's open span's
        "noise_samples": table(NOISE_SAMPLES, 2 * LEVELS),  # in motion, and standing still
        "channels": table(CHANNEL, channels),
        **(for_changes if finds_changes else {}),
        **(for_hindsight if finds_changes and not is_layer else {}),
    }


def scratch(n: int, targets: int, channels: int) -> dict[str, Scratch]:
    width = n + targets
    return {
        "equations": Scratch(channels // targets * width),  # a group's
        "gains": Scratch(channels // targets),
        "bundle": Scratch(BUNDLE * (n + width)),
        **dict.fromkeys(("point", "vector", "other_vector"), Scratch(n * targets)),
        "variances": Scratch(n),
        "limits": Scratch(n, LIMIT),
        "workspace": Scratch(workspace_floats(n, width)),
        "joint": Scratch(system_floats(2 * n, n + width)),  # the values and a step together
    }


KERNEL_FIELDS = ("reflect", "merge", "loosen", "search", "find_posterior", "close_block", "refit")
FIT = record(
    **COMMON_FIELDS,
    forgetting=FLOAT,  # 0 for none
    longest_block_s=FLOAT,
    is_drift_declared=FLAG,  # for every element. Any other slow variation is then noise or a step
    learns_prior=FLAG,
    block_rows=INTEGER,  # the fewest rows in a block
    **{
        name: ADDRESS
        for name in (*KERNEL_FIELDS, *parts(1, 1, 1, True, False), *scratch(1, 1, 1))
        if name not in COMMON_FIELDS
    },
)
fit_at = record_view(FIT)


@inlined
def shape_of(learner: Record) -> tuple[int, int]:
    """The unknowns and the width of the set's systems."""
    return learner.features, learner.features + learner.targets


@inlined
def level_of(learner: Record, systems: Address, level: int) -> Address:
    return systems + 8 * system_floats(*shape_of(learner)) * level


@inlined
def offsets_of(learner: Record, level: int) -> Address:
    return fit_at(learner.estimator).offsets + 8 * learner.size * level


@inlined
def step_variances_of(learner: Record, level: int) -> Address:
    return fit_at(learner.estimator).step_variances + 8 * learner.features * level


@inlined
def of_target(learner: Record, vector: Address, target: int) -> Floats:
    """One target's share of a vector that has a number for each element."""
    return doubles(vector + 8 * learner.features * target)


@inlined
def target_weight(learner: Record, target: int) -> float:
    """The weight of its squared errors. A layer's targets share one equation, so it cannot be applied to that."""
    return channel_at(fit_at(learner.estimator).channels, target).root_weight ** 2 or 1.0 if learner.is_layer else 1.0


@inlined
def is_feature_frozen(learner: Record, i: int) -> bool:
    return not learner.is_layer and flags(learner.frozen)[i] != 0
