"""One input's way through the learner: check, guard, screen, estimator, envelope, output."""

import math

import numpy as np

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Real, Record, call, location, pointer, record_view
from adaptd.optim import screen
from adaptd.optim.batch import add_to_batch, batch_at
from adaptd.optim.check import Observation, all_finite, check_rows, measure, norm_limit, output_loss, row_of
from adaptd.optim.clock import count_input
from adaptd.optim.envelope import credited, envelope_at, set_leads
from adaptd.optim.estimators.interface import estimator_at
from adaptd.optim.guard import guard_at, restart_levels
from adaptd.optim.output import count_as_arrived, ramp_at, start_ramp
from adaptd.optim.records import (
    ADDRESS,
    FLOAT,
    STEP,
    Hindsight,
    Screened,
    doubles,
    element,
    flags,
    param_at,
    pause,
    progress_at,
    record,
    stamps_at,
    step_at,
    tally_at,
)
from adaptd.optim.rows import CHANNELS, ROW, WIDEST_ROW, Verdict, load_rows, row_at
from adaptd.optim.schedules import scheduled_lr, steps_taken
from adaptd.optim.stage import Scratch, Stage
from adaptd.optim.trial import trial_at
from adaptd.protocol.frames import Reason
from adaptd.schema.sets import SetSpec

_LARGEST_LOSS = 1e150  # sums and differences of losses must stay finite
_SPIKE, _REST, _EMPTY = (1 << reason for reason in (Screened.SPIKE, Screened.REST, Screened.EMPTY))
_UNEXCITED = 1 << Screened.UNEXCITED
_REASONS = len(Screened)
_DIRECTION_ELEMENTS = 64

PIPELINE = record(
    clip_norm=FLOAT,
    learn_rows=ADDRESS,  # a kernel
    step=ADDRESS,
    own_gradient=ADDRESS,  # that of an observation, or a sender's with some elements left out
    square_norms=ADDRESS,  # of each parameter's gradient
    active=ADDRESS,
    skipped=ADDRESS,
    rows=ADDRESS,
    row_copies=ADDRESS,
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
        "rows": Scratch(CHANNELS, ROW),
        **({"row_copies": Scratch(CHANNELS * size)} if size <= WIDEST_ROW else {}),
    }
    return Stage(PIPELINE, {"clip_norm": spec.clip_norm or math.inf, "learn_rows": learn_rows}, {}, scratch)


@compiled
def submit(learner: Record, observation: Observation, loss: float, now: int, real: Real) -> Reason:
    """Takes an observation, or with no rows a gradient. The caller has checked the payload's size."""
    progress, ramp, trial = progress_at(learner.progress), ramp_at(learner.ramp), trial_at(learner.trial)
    if progress.frozen:
        _note_frozen_loss(learner, observation, loss, now, real)
        return Reason.FROZEN
    if ramp.settling or trial.running:
        call(learner.follow, (location(learner), now))
        if ramp.settling and not trial.running:  # the guard watches the way to a trial's values too
            return Reason.SETTLING
    reason, loss, squares = _check(learner, observation, loss, real)
    if reason != Reason.ACCEPTED:
        # A loop that has diverged sends just these.
        if reason in (Reason.NON_FINITE, Reason.TOO_LARGE, Reason.NO_LOSS):
            _trips_guard(learner, math.nan, now)
        return reason

    step = step_at(pipeline_at(learner.pipeline).step)
    step.sample_seconds, step.rows = count_input(learner, now), observation.rows
    _note_loss(learner, observation, loss, now, real)
    if (math.isfinite(loss) and _trips_guard(learner, progress.loss, now)) or trial.running:
        return Reason.ACCEPTED

    progress.resting = progress.still = False
    steps, held_back = progress.steps, _learn(learner, observation, squares, now, real)
    for index in range(_REASONS if held_back else 0):
        progress.screened[index] += held_back >> index & 1
    if learner.steps_clock and ramp.trailing:  # a period passes with each input, even one that takes no step
        if progress.steps == steps:
            call(learner.plan, (location(learner),))
        call(learner.follow, (location(learner), now))
    return Reason.ACCEPTED


@inlined
def _note_loss(learner: Record, observation: Observation, loss: float, now: int, real: Real) -> None:
    """An observation's `loss` is the estimate's, which in shadow or on trial is not what the machine runs on."""
    if math.isfinite(loss):
        progress = progress_at(learner.progress)
        if observation.rows and learner.shadow:
            progress.candidate_loss = loss
            progress.candidate_loss_sum += loss
            progress.candidate_loss_count += 1
        if observation.rows and (learner.shadow or trial_at(learner.trial).running):
            call(learner.follow, (location(learner), now))
            loss = output_loss(learner, observation, real)
        progress.loss = max(-_LARGEST_LOSS, min(loss, _LARGEST_LOSS))
        progress.loss_sum += progress.loss
        progress.loss_count += 1
        stamps_at(learner.stamps).loss_at = now


@compiled
def _note_frozen_loss(learner: Record, observation: Observation, loss: float, now: int, real: Real) -> None:
    """For monitors only: an operator must see how well the values that were frozen are doing."""
    reason = Reason.ACCEPTED
    if observation.rows:
        reason, loss, _ = _check(learner, observation, loss, real)
    if reason == Reason.ACCEPTED:
        _note_loss(learner, observation, loss, now, real)


@compiled
def _trips_guard(learner: Record, loss: float, now: int) -> bool:
    return learner.guard != 0 and call(guard_at(learner.guard).see_loss, (location(learner), loss, now)) != 0


@compiled
def _check(learner: Record, observation: Observation, loss: float, real: Real) -> tuple[Reason, float, float]:
    """Also returns the loss, and for a gradient what `measure` gives."""
    if observation.rows:
        reason, loss = check_rows(learner, observation, real)
        has_weight = False
        for index in range(observation.rows):
            has_weight |= row_of(learner, observation, index, real)[2] != 0.0
        return reason, loss if has_weight else math.nan, 0.0
    if learner.shadow:
        return Reason.SHADOW, loss, 0.0
    if estimator_at(learner.estimator).needs_rows:
        return Reason.NEEDS_OBSERVATION, loss, 0.0
    gradient = pointer(observation.payload, real)
    everything, learning = measure(learner, gradient, pipeline_at(learner.pipeline).square_norms, real)
    if not everything <= norm_limit(learner) ** 2:
        return Reason.TOO_LARGE if all_finite(learner, gradient) else Reason.NON_FINITE, loss, 0.0
    return Reason.NO_LOSS if learner.guard and not math.isfinite(loss) else Reason.ACCEPTED, loss, learning


@compiled
def _learn(learner: Record, observation: Observation, squares: float, now: int, real: Real) -> int:
    """Returns a bit for each reason for which something was held back."""
    pipeline, estimator = pipeline_at(learner.pipeline), estimator_at(learner.estimator)
    step, gradient, held_back = step_at(pipeline.step), observation.payload, 0
    step.skipped = _skipped(learner, 0, 0)
    if observation.rows:
        outcome = call(pipeline.learn_rows, (location(learner), observation.payload, step.rows, observation.weighted))
        gradient, held_back = pipeline.own_gradient, outcome >> 1
        if not outcome & 1:
            return held_back
        squares = measure(learner, pointer(gradient, real), pipeline.square_norms, real)[1]
    if not estimator.absorb:
        held = 0
        if learner.gradient_screen:
            reasons, held = screen.judge_gradient(learner, gradient, pipeline.square_norms, step.sample_seconds)
            held_back |= reasons
            if held < 0:
                return held_back
        step.skipped = _skipped(learner, held, step.skipped)
        if step.skipped:
            gradient = _without(learner, gradient, step.skipped, real)
        if batch_at(learner.batch).length > 1:
            gradient = add_to_batch(learner, gradient, real)
            if not gradient:
                return held_back
        if gradient != observation.payload:
            squares = measure(learner, pointer(gradient, real), pipeline.square_norms, real)[1]
    _take_step(learner, gradient, squares, now, real)
    return held_back


@compiled
def learn_rows(learner: Record, observation: Observation, real: Real) -> int:
    """Screens the rows, forms the gradient of those that pass, and lets the estimator see each group.

    Returns whether there is a step to take in bit 0, and above it the reasons for which something was held back.
    """
    pipeline, estimator = pipeline_at(learner.pipeline), estimator_at(learner.estimator)
    step, gradient = step_at(pipeline.step), pointer(pipeline.own_gradient, real)
    for i in range(learner.size):
        gradient[i] = 0.0
    step.power, passed, stepping, held_back = 0.0, False, 0, 0
    moving = False
    for first in range(0, observation.rows, CHANNELS):
        count = load_rows(learner, observation, first, pipeline.rows, pipeline.row_copies, estimator.solution, real)
        if learner.row_screen:
            screen.judge_rows(learner, pipeline.rows, count, step.sample_seconds)
        for index in range(count):
            row = row_at(pipeline.rows, index)
            moving |= row.moving and row.verdict != Verdict.EMPTY.value
            if row.verdict == Verdict.PASSED.value:
                regressor = row_of(learner, observation, first + index, real)[0]
                slope = real(-2.0 * row.weight * row.error / observation.rows)
                for i in range(learner.size):
                    gradient[i] += slope * regressor[i]
                step.power += row.weight * measure(learner, regressor, 0, real)[1] if estimator.needs_power else 0.0
                passed, stepping = True, 1
            elif row.verdict != Verdict.EMPTY.value:
                held_back |= _SPIKE if row.verdict == Verdict.SPIKE.value else _REST
        if learner.column_screen:
            held = screen.judge_columns(learner, pipeline.rows, count, step)
            held_back |= _UNEXCITED if held and passed else 0
            step.skipped = _skipped(learner, held, 0)
            if learner.guard and step.hindsight == Hindsight.WOKE.value:
                restart_levels(learner, stamps_at(learner.stamps).clock)  # they were those of a rest
        if estimator.absorb:
            _prepare(learner, measure(learner, gradient, pipeline.square_norms, real)[1])
            stepping |= call(estimator.absorb, (location(learner), pipeline.step, pipeline.rows, count, first))
        if first + count < observation.rows:
            pause(learner)
    progress_at(learner.progress).resting = held_back == _REST and not passed
    progress_at(learner.progress).still = not moving
    return stepping | (held_back if stepping or held_back else _EMPTY) << 1


@compiled
def _skipped(learner: Record, held: Address, earlier: Address) -> Address:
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
def _without(learner: Record, address: Address, skipped: Address, real: Real) -> Address:
    """What is skipped must not count towards `clip_norm`, a dead zone or a batch."""
    own = pipeline_at(learner.pipeline).own_gradient
    for i in range(learner.size):
        pointer(own, real)[i] = real(0.0) if flags(skipped)[i] else pointer(address, real)[i]
    return own


@compiled
def _prepare(learner: Record, squares: float) -> int:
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
    """Lets a monitor tell noise from a steady push. The weights differ, so that opposite elements do not cancel."""
    param, tally, direction = param_at(learner.params, index), tally_at(learner.tallies, index), 0.0
    for offset in range(min(param.stop - param.start, _DIRECTION_ELEMENTS)):
        direction += element(learner, gradient, param.start + offset) / math.sqrt(1 + offset)
    tally.dead_zone_steps += 1
    tally.dead_zone_balance += 1 if direction > 0.0 else -1 if direction < 0.0 else 0


@compiled
def _take_step(learner: Record, gradient: Address, squares: float, now: int, real: Real) -> None:
    pipeline, progress = pipeline_at(learner.pipeline), progress_at(learner.progress)
    step, envelope = step_at(pipeline.step), envelope_at(learner.envelope)
    active, elapsed = _prepare(learner, squares), credited(learner, progress.since_step)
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
        stamps_at(learner.stamps).stepped_at = now


@compiled
def _step_within_rate(learner: Record, step: Record, all_active: bool, leads_by_a_period: bool, now: int) -> None:
    """Ends the output's ramp, steps, and starts the next ramp. Usually the estimator's one pass does it all."""
    estimator = estimator_at(learner.estimator)
    in_one_pass = estimator.moves_output and all_active and not step.skipped and not step.max_rate
    step.output_arrives = in_one_pass and count_as_arrived(learner, now)
    step.output_keeps_pace = step.output_arrives and learner.steps_clock and leads_by_a_period
    step.ramp_seconds, step.output_is_behind = 0.0, False
    call(learner.commit, (location(learner), now))
    call(estimator.take_step, (location(learner), location(step)))
    if in_one_pass:
        start_ramp(learner, step.ramp_seconds, step.output_is_behind, step.output_keeps_pace)
    else:
        call(learner.plan, (location(learner),))
