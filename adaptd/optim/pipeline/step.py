"""One step on what the screen has passed: which elements take part, their limits, and the output's next ramp."""

import math

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Real, Record, call, location, pointer, record_view
from adaptd.optim.check.rows import ROW, channel_count, copies_rows
from adaptd.optim.envelope.limits import counted_seconds, envelope_at, set_leads
from adaptd.optim.estimators.schedules import scheduled_lr, steps_taken
from adaptd.optim.output.ramp import count_as_arrived, ramp_at, start_ramp
from adaptd.optim.state.parts import Scratch, Stage
from adaptd.optim.state.records import (
    ADDRESS,
    FLOAT,
    STEP,
    doubles,
    element,
    estimator_at,
    flags,
    param_at,
    progress_at,
    record,
    stamps_at,
    step_at,
    tally_at,
)
from adaptd.schema.sets import SetSpec

_DIRECTION_ELEMENTS = 64

PIPELINE = record(
    clip_norm=FLOAT,
    learn_rows=ADDRESS,  # a kernel
    step=ADDRESS,
    own_gradient=ADDRESS,  # room for an observation's gradient, or for a sender's with elements zeroed
    square_norms=ADDRESS,  # of each parameter's gradient
    active=ADDRESS,
    skipped=ADDRESS,
    rows=ADDRESS,
    row_copies=ADDRESS,
    prior_stds=ADDRESS,  # each element's declared std, in its own units
)
pipeline_at = record_view(PIPELINE)


def stage(spec: SetSpec, learn_rows: object) -> Stage:
    size = spec.layout.size
    scratch = {
        "step": Scratch(1, STEP),
        "own_gradient": Scratch(size, spec.numpy_dtype),
        "square_norms": Scratch(len(spec.params)),
        "active": Scratch(len(spec.params), np.uint8),
        "skipped": Scratch(size, np.uint8),
        "rows": Scratch(channel_count(spec), ROW),
    }
    if copies_rows(spec):
        samples = channel_count(spec) // spec.targets
        scratch |= {"row_copies": Scratch(samples * spec.features), "prior_stds": Scratch(spec.features)}
    return Stage(PIPELINE, {"clip_norm": spec.clip_norm or math.inf, "learn_rows": learn_rows}, {}, scratch)


@compiled
def skipped_elements(learner: Record, held: Address, earlier: Address) -> Address:
    """Flags for the elements that are `held`, skipped `earlier`, or frozen within a parameter that is not; or 0."""
    for index in range(0 if earlier else learner.param_count):
        tally = tally_at(learner.tallies, index)
        earlier = learner.frozen if tally.frozen_count > 0 and not tally.frozen else earlier
    if not (held and earlier):
        return held or earlier
    skipped = pipeline_at(learner.pipeline).skipped
    for i in range(learner.size):
        flags(skipped)[i] = flags(held)[i] | flags(earlier)[i]
    return skipped


@compiled
def without_skipped(learner: Record, address: Address, skipped: Address, real: Real) -> Address:
    """The gradient with zeros for what is skipped, which must not count in `clip_norm`, dead zones or batches."""
    own = pipeline_at(learner.pipeline).own_gradient
    for i in range(learner.size):
        pointer(own, real)[i] = real(0.0) if flags(skipped)[i] else pointer(address, real)[i]
    return own


@compiled
def prepare_step(learner: Record, squares: float) -> int:
    """Fills in what follows from the gradient's norms. Returns how many parameters take part."""
    pipeline, count = pipeline_at(learner.pipeline), 0
    step = step_at(pipeline.step)
    for index in range(learner.param_count):
        dead_zone = param_at(learner.params, index).dead_zone
        active = not tally_at(learner.tallies, index).frozen and doubles(pipeline.square_norms)[index] >= dead_zone**2
        flags(pipeline.active)[index] = active
        count += active
    step.active = pipeline.active
    step.clip = pipeline.clip_norm / math.sqrt(squares) if math.sqrt(squares) > pipeline.clip_norm else 1.0
    return count


@compiled
def _count_dead_zone_step(learner: Record, index: int, gradient: Address) -> None:
    """Counts a step that a dead zone stopped, and its direction, so that a monitor can tell noise from a steady push.

    The elements have different weights, so that opposite ones do not cancel.
    """
    param, tally, direction = param_at(learner.params, index), tally_at(learner.tallies, index), 0.0
    for offset in range(min(param.stop - param.start, _DIRECTION_ELEMENTS)):
        direction += element(learner, gradient, param.start + offset) / math.sqrt(1 + offset)
    tally.dead_zone_steps += 1
    tally.dead_zone_balance += 1 if direction > 0.0 else -1 if direction < 0.0 else 0


@compiled
def take_step(learner: Record, gradient: Address, squares: float, now: int, real: Real) -> None:
    pipeline, progress = pipeline_at(learner.pipeline), progress_at(learner.progress)
    step, envelope = step_at(pipeline.step), envelope_at(learner.envelope)
    active, elapsed = prepare_step(learner, squares), counted_seconds(learner, progress.since_step)
    for index in range(learner.param_count):
        tally, square_norm = tally_at(learner.tallies, index), min(doubles(pipeline.square_norms)[index], 1e200)
        tally.gradient_squares += square_norm
        if not flags(step.active)[index] and not tally.frozen and square_norm:
            _count_dead_zone_step(learner, index, gradient)
    step.gradient = gradient
    step.lr = progress.lr = scheduled_lr(learner, steps_taken(learner)[0])
    step.leak_fraction = -math.expm1(-envelope.leak * elapsed) if envelope.leak else 0.0
    leads_by_a_period = set_leads(learner, step, pipeline.square_norms, elapsed, real)

    progress.step_norm = 0.0
    if learner.rate_limited:
        _step_within_rate(learner, step, active == learner.param_count, leads_by_a_period, now)
    else:
        ramp_at(learner.ramp).version += call(
            estimator_at(learner.estimator).take_step, (location(learner), pipeline.step)
        )
    progress.step_norm, progress.gradient_norm = math.sqrt(progress.step_norm), math.sqrt(min(squares, 1e300))
    progress.clipped_steps += step.clip < 1.0
    progress.steps += 1
    progress.since_step = 0.0
    if active:
        steps_taken(learner)[0] += 1
        stamps = stamps_at(learner.stamps)
        stamps.stepped_at, stamps.since_step = now, 0


@compiled
def _step_within_rate(learner: Record, step: Record, all_active: bool, leads_by_a_period: bool, now: int) -> None:
    """Ends the output's ramp, steps, and starts the next ramp. A gradient rule's sweep usually does all three."""
    estimator = estimator_at(learner.estimator)
    in_one_pass = estimator.moves_output and all_active and not step.skipped and not step.max_rate
    step.output_arrives = in_one_pass and count_as_arrived(learner, now)
    step.output_keeps_pace = step.output_arrives and learner.steps_clock and leads_by_a_period
    step.ramp_seconds, step.output_is_behind = 0.0, False
    call(learner.end_ramp, (location(learner), now))
    call(estimator.take_step, (location(learner), location(step)))
    if in_one_pass:
        start_ramp(learner, step.ramp_seconds, step.output_is_behind, step.output_keeps_pace)
    else:
        call(learner.plan, (location(learner),))
