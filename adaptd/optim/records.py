"""The memory of one learner, as Python and compiled code both see it.

LEARNER and PARAM hold settings, addresses and scratch. What has been learned lies in one block, so that one
copy captures it: a PROGRESS record, a PARAM_STATE for each named parameter, then the arrays.
"""

from enum import IntEnum

import numpy as np

from adaptd.native.memory import record_view


def record(**fields: object) -> np.dtype:
    return np.dtype(list(fields.items()), align=True)


INTEGER, FLOAT, FLAG, ADDRESS = "i8", "f8", "?", "i8"


class Family(IntEnum):
    GRADIENT = 0
    NLMS = 1
    RLS = 2


class Trip(IntEnum):
    NONE = 0
    MAX_LOSS = 1
    RATIO = 2


LEARNER = record(
    size=INTEGER,
    itemsize=INTEGER,
    param_count=INTEGER,
    # The rule.
    family=INTEGER,
    has_momentum=FLAG,
    lr=FLOAT,
    beta1=FLOAT,  # or momentum
    beta2=FLOAT,  # or rho
    eps=FLOAT,
    eps_inside_root=FLAG,
    weight_decay=FLOAT,
    forgetting=FLOAT,
    batch=INTEGER,
    schedule=INTEGER,
    warmup=INTEGER,
    schedule_span=FLOAT,
    floor=FLOAT,
    # The envelope.
    plain=FLAG,  # no setting varies within a parameter, and there is no max_rate or leak
    rate_limited=FLAG,
    steps_clock=FLAG,
    period=FLOAT,
    quantum=FLOAT,  # seconds in which the slowest element can move to the next float
    max_age=FLOAT,
    clip_norm=FLOAT,
    leak=FLOAT,
    norm_limit=FLOAT,
    guarded=FLAG,
    max_loss=FLOAT,
    ratio=FLOAT,
    smooth_s=FLOAT,
    for_s=FLOAT,
    # Kernels for this dtype and rule.
    submit=ADDRESS,
    follow=ADDRESS,
    obey=ADDRESS,
    sweep=ADDRESS,
    solve=ADDRESS,
    # Tables.
    params=ADDRESS,
    progress=ADDRESS,
    param_states=ADDRESS,
    # Arrays of `size` floats; 0 where the set has no use for one.
    estimate=ADDRESS,
    output=ADDRESS,  # the estimate itself without max_rate
    first=ADDRESS,  # the rule's moments
    second=ADDRESS,
    third=ADDRESS,
    batch_mean=ADDRESS,
    good=ADDRESS,
    candidate=ADDRESS,
    low=ADDRESS,  # these five only where not plain
    high=ADDRESS,
    scale=ADDRESS,
    max_rate=ADDRESS,
    init=ADDRESS,
    formed=ADDRESS,  # scratch: the gradient of an observation
    # RLS, in float64.
    factor=ADDRESS,
    workspace=ADDRESS,
    # Scratch for the step under way.
    any_active=FLAG,
    norm=FLOAT,
    power=FLOAT,
    gain=FLOAT,
    pull=FLOAT,
    lead=FLOAT,
)

PARAM = record(
    start=INTEGER,
    stop=INTEGER,
    low=FLOAT,  # these three only where plain
    high=FLOAT,
    scale=FLOAT,
    dead_zone=FLOAT,
    square_norm=FLOAT,  # scratch: of its gradient
    active=FLAG,  # scratch: it takes part in this step
)

PROGRESS = record(
    version=INTEGER,
    steps=INTEGER,
    inputs=INTEGER,  # accepted gradients and observations
    schedule_step=INTEGER,
    batched=INTEGER,
    frozen=FLAG,  # every parameter is
    settling=FLAG,
    trailing=FLAG,  # the output may differ from the estimate
    # Stamps on the daemon's clock.
    clock=INTEGER,
    stepped_at=INTEGER,
    moved_at=INTEGER,
    jumped_at=INTEGER,
    jumped=INTEGER,  # as in a values frame
    # Seconds on the set's clock.
    since_step=FLOAT,
    since_input=FLOAT,
    since_follow=FLOAT,
    # The last step.
    lr=FLOAT,
    normaliser=FLOAT,  # what NLMS and RLS multiply the gradient by
    loss=FLOAT,
    gradient_norm=FLOAT,
    step_norm=FLOAT,
    # Totals, whose differences give a monitor means over any interval.
    loss_count=INTEGER,
    clipped_steps=INTEGER,
    # Since a monitor last drained it: after one spike, a total of floats would never change again.
    loss_sum=FLOAT,
    # The guard.
    tripped=INTEGER,
    trip_loss=FLOAT,
    trip_limit=FLOAT,
    watched_s=FLOAT,
    smoothed_loss=FLOAT,
    good_level=FLOAT,
    calm_level=FLOAT,  # as good_level, but raised by a disturbance; values count as good near it
    bad_s=FLOAT,
    candidate_s=FLOAT,
    # RLS: the unexplained squared error and the rows behind it, both with forgetting.
    residual=FLOAT,
    residual_rows=FLOAT,
)

PARAM_STATE = record(
    frozen=FLAG,
    t=INTEGER,
    beta1_power=FLOAT,
    beta2_power=FLOAT,
    # Totals, as in PROGRESS.
    steps=INTEGER,
    at_bound=INTEGER,  # elements that a bound stopped, summed over steps
    at_rate=INTEGER,
    reversals=INTEGER,  # steps whose elements' sum turned against the previous step's
    last_move=FLOAT,
    # Since the last drain, as in PROGRESS.
    gradient_squares=FLOAT,
    gradient_peak=FLOAT,  # the largest squared norm
    step_squares=FLOAT,
)


class Verb(IntEnum):
    FREEZE = 0
    RESUME = 1
    ASSIGN = 2
    RESET = 3
    ADOPT = 4


class Outcome(IntEnum):
    DONE = 0
    GUARD_TRIPPED = 1
    OUTSIDE_BOUNDS = 2


ORDER = record(
    verb=INTEGER,
    chosen=ADDRESS,  # one flag for each named parameter; for ADOPT, those with another scale
    values=ADDRESS,  # ASSIGN and RESET
    immediate=FLAG,
    clear_guard=FLAG,  # RESUME
    predecessor=ADDRESS,  # ADOPT: the learner to carry on from
    same_rule=FLAG,
    same_schedule=FLAG,
    same_guard=FLAG,
)

learner_at = record_view(LEARNER)
param_at = record_view(PARAM)
progress_at = record_view(PROGRESS)
param_state_at = record_view(PARAM_STATE)
order_at = record_view(ORDER)
