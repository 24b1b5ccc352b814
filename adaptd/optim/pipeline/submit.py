"""One input's way through the learner: check, guard, screen, estimator, envelope, output."""

import math

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Real, Record, call, location, pointer
from adaptd.optim import screen
from adaptd.optim.check.inputs import Observation, all_finite, check_rows, measure, norm_limit, output_loss, sample_of
from adaptd.optim.check.rows import samples_in_group
from adaptd.optim.estimators.batch import add_to_batch, batch_at
from adaptd.optim.estimators.interface import Notice, notify
from adaptd.optim.guard.trips import guard_at
from adaptd.optim.output.ramp import ramp_at
from adaptd.optim.output.trial import note_loss, trial_at
from adaptd.optim.output.trust import judge_after_command, judge_after_input
from adaptd.optim.pipeline.step import pipeline_at, skipped_elements, take_step, without_skipped
from adaptd.optim.state.clock import count_input
from adaptd.optim.state.records import Screened, element, estimator_at, flags, progress_at, stamps_at, step_at
from adaptd.protocol.frames import Reason

_LARGEST_LOSS = 1e150  # sums and differences of losses must stay finite
_REASONS, _SPIKE = len(Screened), 1 << Screened.SPIKE


@compiled
def submit_input(learner: Record, observation: Observation, loss: float, now: int, real: Real) -> Reason:
    """Takes an observation, or with no rows a gradient. The caller has checked the payload's size.

    `expect_change` arrives as weights without rows, and names each element whose weight is not 0.
    """
    if observation.weighted and not observation.rows:
        _expect_change(learner, observation.payload)
        return Reason.ACCEPTED
    progress, ramp, trial = progress_at(learner.progress), ramp_at(learner.ramp), trial_at(learner.trial)
    if progress.frozen:
        _note_frozen_loss(learner, observation, loss, now, real)
        stamps_at(learner.stamps).since_step += learner.steps_clock
        return Reason.FROZEN
    if ramp.settling or trial.running:
        call(learner.follow, (location(learner), now))
        if ramp.settling and not trial.running:  # the guard watches the way to a trial's values too
            return Reason.SETTLING
    reason, loss, squares = _check(learner, observation, loss, real)
    if reason != Reason.ACCEPTED:
        # A control loop that has diverged sends only such inputs, so they must be able to trip the guard.
        if reason in (Reason.NON_FINITE, Reason.TOO_LARGE, Reason.NO_LOSS):
            _trips_guard(learner, math.nan, now)
        return reason

    step = step_at(pipeline_at(learner.pipeline).step)
    groups = max(1, -(-observation.rows // samples_in_group(learner)))
    step.sample_seconds, step.rows = count_input(learner, now, groups), observation.rows
    _note_loss(learner, observation, loss, now, real)
    if math.isfinite(loss) and not ramp.settling:
        note_loss(trial, progress.loss, step.sample_seconds * groups)
    if (math.isfinite(loss) and _trips_guard(learner, progress.loss, now)) or trial.running:
        return Reason.ACCEPTED

    progress.resting = progress.still = False
    steps, held_back = progress.steps, _learn(learner, observation, squares, now, real)
    for index in range(_REASONS if held_back else 0):
        progress.screened[index] += held_back >> index & 1
    if learner.steps_clock:
        stamps, waits = (
            stamps_at(learner.stamps),
            held_back != 0 and held_back & _SPIKE == 0 and progress.steps == steps,
        )
        stamps.waiting = stamps.waiting + 1 if waits else 0
    if learner.steps_clock and ramp.trailing:  # a period passes with each input, even one that takes no step
        if progress.steps == steps:
            call(learner.plan, (location(learner),))
        call(learner.follow, (location(learner), now))
    judge_after_input(learner, step.sample_seconds * groups, now)
    return Reason.ACCEPTED


@compiled
def _expect_change(learner: Record, weights: Address) -> None:
    """Accepted even in a frozen set: it moves no value, and must still be known when learning resumes."""
    chosen = pipeline_at(learner.pipeline).skipped
    for i in range(learner.size):
        flags(chosen)[i] = element(learner, weights, i) != 0.0
    screen.expect_change(learner)
    notify(learner, Notice.DOUBTED, chosen, 0)
    judge_after_command(learner)


@inlined
def _note_loss(learner: Record, observation: Observation, loss: float, now: int, real: Real) -> None:
    """Records the loss of what the machine runs on. In shadow or on trial, that is not the estimate's `loss`."""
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
    """Returns the verdict, the loss, and a gradient's scaled square norm over the parameters that are not frozen."""
    if observation.rows:
        reason, loss = check_rows(learner, observation, real)
        has_weight = False
        for index in range(observation.rows):
            has_weight |= sample_of(learner, observation, index, real)[2] != 0.0
        return reason, loss if has_weight else math.nan, 0.0
    if learner.shadow:
        return Reason.SHADOW, loss, 0.0
    if estimator_at(learner.estimator).needs_rows:
        return Reason.NEEDS_OBSERVATION, loss, 0.0
    gradient = pointer(observation.payload, real)
    everything, learning = measure(learner, gradient, pipeline_at(learner.pipeline).square_norms, real)
    if not everything <= norm_limit(learner) ** 2:
        return Reason.TOO_LARGE if all_finite(gradient, learner.size) else Reason.NON_FINITE, loss, 0.0
    return Reason.NO_LOSS if learner.guard and not math.isfinite(loss) else Reason.ACCEPTED, loss, learning


@compiled
def _learn(learner: Record, observation: Observation, squares: float, now: int, real: Real) -> int:
    """Returns a bit for each reason for which something was held back."""
    pipeline, estimator = pipeline_at(learner.pipeline), estimator_at(learner.estimator)
    step, gradient, held_back = step_at(pipeline.step), observation.payload, 0
    step.skipped = skipped_elements(learner, 0, 0)
    if observation.rows:
        outcome = call(pipeline.learn_rows, (location(learner), observation.payload, step.rows, observation.weighted))
        gradient, held_back = pipeline.own_gradient, outcome >> 1
        if not outcome & 1:
            return held_back
        squares = step.squares
    if not estimator.absorb:
        held = 0
        if learner.gradient_screen:
            reasons, held = screen.judge_gradient(learner, gradient, pipeline.square_norms, step.sample_seconds)
            held_back |= reasons
            if held < 0:
                return held_back
        step.skipped = skipped_elements(learner, held, step.skipped)
        if step.skipped:
            gradient = without_skipped(learner, gradient, step.skipped, real)
        if batch_at(learner.batch).length > 1:
            gradient = add_to_batch(learner, gradient, real)
            if not gradient:
                return held_back
        if gradient != observation.payload:
            squares = measure(learner, pointer(gradient, real), pipeline.square_norms, real)[1]
    take_step(learner, gradient, squares, now, real)
    return held_back
