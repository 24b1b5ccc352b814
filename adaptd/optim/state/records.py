"""The records that every stage of a learner sees. A stage's own records are in its own file."""

from enum import IntEnum
from typing import Any

import numpy as np

from adaptd.native.jit import inlined
from adaptd.native.memory import Address, Floats, Record, call, pointer, record_view


def record(**fields: object) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


INTEGER, FLOAT, FLAG, ADDRESS = "i8", "f8", "?", "i8"

LEARNER = record(
    size=INTEGER,
    features=INTEGER,  # the length of a regressor
    targets=INTEGER,  # for each regressor; `size` is the product of the two
    channels=INTEGER,  # rows in a whole group: see check/rows.py
    is_layer=FLAG,
    itemsize=INTEGER,
    param_count=INTEGER,
    steps_clock=FLAG,
    rate_limited=FLAG,  # also in a shadow set, whose output needs a follower as well
    shadow=FLAG,
    period=FLOAT,
    max_age=FLOAT,
    # Kernels for this dtype.
    submit=ADDRESS,
    follow=ADDRESS,
    end_ramp=ADDRESS,
    plan=ADDRESS,
    place=ADDRESS,
    apply_command=ADDRESS,
    # A kernel of the host's, and its argument. Long work calls it, so that other sets are published on time.
    pause=ADDRESS,
    host=ADDRESS,
    # For long loops, which run in pieces: see native/thread_pool.py.
    thread_pool=ADDRESS,
    piece_results=ADDRESS,
    sum_squares=ADDRESS,  # a kernel
    # Each stage's record; 0 where the set has no such stage.
    pipeline=ADDRESS,
    row_screen=ADDRESS,
    gradient_screen=ADDRESS,
    estimator=ADDRESS,
    batch=ADDRESS,
    schedule=ADDRESS,
    envelope=ADDRESS,
    follower=ADDRESS,
    guard=ADDRESS,
    trust=ADDRESS,
    # Tables.
    block=ADDRESS,  # the whole state
    block_bytes=INTEGER,
    params=ADDRESS,
    progress=ADDRESS,
    stamps=ADDRESS,
    tallies=ADDRESS,
    ramp=ADDRESS,
    trip=ADDRESS,
    trial=ADDRESS,
    priors=ADDRESS,  # only in a set that is not large
    # One for each element.
    estimate=ADDRESS,
    goal=ADDRESS,  # what the output follows: the estimate itself, except in a shadow set
    output=ADDRESS,  # the estimate itself, unless `rate_limited`
    before_trial=ADDRESS,  # the set's own goal, while a trial runs
    frozen=ADDRESS,
)

PARAM = record(
    start=INTEGER,
    stop=INTEGER,
    low=FLOAT,  # these four only where the envelope is uniform
    high=FLOAT,
    scale=FLOAT,
    max_rate=FLOAT,
    dead_zone=FLOAT,
    log=FLAG,
)

# What is declared of one element. With `log`, the first four are of its logarithm. `drift` is -1 where none is given.
PRIOR = record(std=FLOAT, span=FLOAT, drift=FLOAT, tolerance=FLOAT, low=FLOAT, high=FLOAT, init=FLOAT, log=FLAG)


class Screened(IntEnum):
    """Why the screen held an input back, in whole or in part."""

    SPIKE = 0
    REST = 1
    UNEXCITED = 2
    EMPTY = 3


PROGRESS = record(
    steps=INTEGER,
    inputs=INTEGER,  # accepted gradients and observations
    frozen=FLAG,  # every element is
    since_step=FLOAT,  # seconds on the set's clock
    # The last step.
    lr=FLOAT,
    loss=FLOAT,
    candidate_loss=FLOAT,
    gradient_norm=FLOAT,
    step_norm=FLOAT,
    # Totals, whose differences give a monitor means over any interval.
    loss_count=INTEGER,
    candidate_loss_count=INTEGER,
    clipped_steps=INTEGER,
    screened=(INTEGER, len(Screened)),
    changes=INTEGER,  # lasting changes of the plant that the estimator has noticed
    still=FLAG,  # no row of the last input showed motion
    resting=FLAG,  # the screen took all of the last input as rest
    # Telemetry resets these as it reads them. After one huge loss, a running total would round all later ones away.
    loss_sum=FLOAT,
    candidate_loss_sum=FLOAT,
)

# Nanoseconds on the daemon's clock, which mean nothing after a restart.
STAMPS = record(
    clock=INTEGER,  # the last input or command
    input_at=INTEGER,  # up to when inputs have been counted, which after a burst lies ahead
    watched_at=INTEGER,  # the last input that the guard saw, a refused one too
    ramp_started=INTEGER,
    stepped_at=INTEGER,
    loss_at=INTEGER,
    moved_at=INTEGER,
    jumped_at=INTEGER,
    jumped=INTEGER,  # not a time: the `jumped` bits of a values frame
    # The steps clock's own times, in inputs.
    since_step=INTEGER,  # including those that a frozen set refused
    waiting=INTEGER,  # consecutive ones in which the screen found nothing to learn from
)

# One for each named parameter.
TALLY = record(
    frozen=FLAG,  # every element is
    frozen_count=INTEGER,
    # Totals, as in PROGRESS.
    steps=INTEGER,
    at_bound=INTEGER,  # elements that a bound stopped, summed over steps
    at_rate=INTEGER,
    reversals=INTEGER,  # steps whose elements' sum turned against the previous step's
    last_move=FLOAT,
    dead_zone_steps=INTEGER,  # steps that it sat out, although its gradient was not zero
    dead_zone_balance=INTEGER,  # those whose gradient pointed one way, less those that pointed the other
    # Reset by telemetry, as in PROGRESS.
    gradient_squares=FLOAT,
    step_squares=FLOAT,
)

# What the pipeline hands an estimator, and the estimator the envelope.
STEP = record(
    gradient=ADDRESS,
    active=ADDRESS,  # a flag for each named parameter: neither frozen nor in its dead zone
    skipped=ADDRESS,  # a flag for each element: frozen, or held by the screen; 0 where none is
    max_rate=ADDRESS,  # for each element; 0 where each parameter's own holds
    lead_seconds=ADDRESS,  # for each parameter: times max_rate, how far the estimate may get from the output
    lr=FLOAT,
    clip=FLOAT,  # what clip_norm multiplies the gradient by
    leak_fraction=FLOAT,
    sample_seconds=FLOAT,  # how much of the robot's time a gradient or a group of rows stands for
    rows=INTEGER,
    squares=FLOAT,  # the scaled square norm of the gradient of an observation's rows so far
    power=FLOAT,  # the weighted sum of the squares of the scaled regressors
    # For an estimator that `moves_output`, which saves the output's own passes over the arrays.
    output_arrives=FLAG,  # it must set the output to the estimate from before the step
    output_keeps_pace=FLAG,  # or, with this too, to the estimate after the step
    output_is_behind=FLAG,  # these two are the estimator's answer: whether the step left the output behind
    ramp_seconds=FLOAT,  # and how long it needs to catch up
)

# Every estimator's record starts with these. Each kernel's first argument is the learner.
COMMON_FIELDS: dict[str, Any] = {
    "take_step": ADDRESS,  # (STEP) moves the estimate through the envelope, and returns whether that changed it
    # The rest may be left out.
    "notify": ADDRESS,  # (Notice, flags for the elements, knowledge) learns what a command did
    "absorb": ADDRESS,  # (STEP, ROWs, count, first row's index) learns, and returns whether to step without passed rows
    "prediction_variance": ADDRESS,  # (regressor) returns the bits of a float64
    "appraise": ADDRESS,  # () fills in the APPRAISALs of output/trust.py, which are about `solution`
    "solution": ADDRESS,  # the float64 values at which rows get their errors, if not the estimate
    "needs_rows": FLAG,
    "needs_power": FLAG,
    "moves_output": FLAG,  # it obeys `output_arrives` and `output_keeps_pace` in STEP
}
estimator_at = record_view(record(**COMMON_FIELDS))
learner_at = record_view(LEARNER)
param_at = record_view(PARAM)
prior_at = record_view(PRIOR)
progress_at = record_view(PROGRESS)
stamps_at = record_view(STAMPS)
tally_at = record_view(TALLY)
step_at = record_view(STEP)


@inlined
def doubles(address: Address) -> Floats:
    return pointer(address, np.float64)


@inlined
def flags(address: Address) -> Floats:
    return pointer(address, np.uint8)


@inlined
def element(learner: Record, array: Address, i: int) -> float:
    """Of an array of the set's dtype, so that code that is not hot is compiled once for both dtypes."""
    return doubles(array)[i] if learner.itemsize == 8 else np.float64(pointer(array, np.float32)[i])


@inlined
def set_element(learner: Record, array: Address, i: int, value: float) -> None:
    if learner.itemsize == 8:
        doubles(array)[i] = value
    else:
        pointer(array, np.float32)[i] = value


@inlined
def pause(learner: Record) -> None:
    if learner.pause:
        call(learner.pause, (learner.host,))
