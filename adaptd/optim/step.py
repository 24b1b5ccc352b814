"""From one gradient or observation to one step: check everything first, then change state."""

import math

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Real, Record, call, location, plus_product, pointer
from adaptd.optim.envelope import credited, pass_time, read_clock
from adaptd.optim.guard import watch
from adaptd.optim.observations import form_gradient, why_too_large
from adaptd.optim.records import Family, param_at, param_state_at, progress_at
from adaptd.optim.schedules import scheduled_lr
from adaptd.protocol.frames import Reason

_BLOCK = 2**15
_LARGEST_LOSS = 1e150  # sums and differences of losses must stay finite


@compiled
def submit(learner: Record, payload: Address, rows: int, weighted: int, loss: float, now: int, real: Real) -> Reason:
    """Takes a gradient, or with `rows` an observation. The caller has checked the payload's size."""
    progress = progress_at(learner.progress)
    if progress.frozen:
        return Reason.FROZEN
    if progress.settling:
        call(learner.follow, (location(learner), now))
        if progress.settling:
            return Reason.SETTLING
    gradient = payload
    if rows:
        reason, loss = form_gradient(learner, payload, rows, weighted, real)
        if reason != Reason.ACCEPTED:
            return reason
        gradient = learner.formed
    elif learner.family != Family.GRADIENT.value:
        return Reason.NEEDS_OBSERVATION
    if not _measure(learner, gradient, real):
        return Reason.TOO_LARGE if rows else why_too_large(gradient, learner.size, real)
    if learner.guarded and not math.isfinite(loss):
        return Reason.NO_LOSS

    _accept(learner, loss, now)
    if not (learner.guarded and watch(learner, now, real)):
        if learner.batch > 1:
            gradient = _add_to_batch(learner, gradient, real)
        if gradient:
            _prepare_step(learner, rows)
            if learner.family == Family.RLS.value:
                changed = call(learner.solve, (location(learner), payload, rows, weighted))
            else:
                changed = call(learner.sweep, (location(learner), gradient))
            _finish_step(learner, changed, now)
    if learner.rate_limited:
        call(learner.follow, (location(learner), now))
    return Reason.ACCEPTED


@compiled
def _measure(learner: Record, address: Address, real: Real) -> bool:
    """Leaves the gradient's norms in scratch. False if it is too large, as NaN and infinity also are."""
    gradient, scale = pointer(address, real), pointer(learner.scale, real)
    everything = learning = 0.0
    for index in range(learner.param_count):
        param = param_at(learner.params, index)
        squares = scaled = 0.0
        if learner.plain:
            # Last block first: the step then finds the start of a large gradient still in the cache.
            for stop in range(param.stop, param.start, -_BLOCK):
                for i in range(max(stop - _BLOCK, param.start), stop):
                    squares = plus_product(squares, gradient[i], gradient[i])
            scaled = squares * param.scale * param.scale
        else:
            for i in range(param.start, param.stop):
                g = np.float64(gradient[i])
                squares = plus_product(squares, g, g)
                scaled = plus_product(scaled, g * scale[i], g * scale[i])
        param.square_norm = squares
        everything += scaled
        if not param_state_at(learner.param_states, index).frozen:
            learning += scaled
    learner.norm = math.sqrt(learning)
    return everything <= learner.norm_limit * learner.norm_limit


@compiled
def _accept(learner: Record, loss: float, now: int) -> None:
    progress = progress_at(learner.progress)
    read_clock(learner, now)
    if learner.steps_clock:
        pass_time(progress, learner.period)
    progress.inputs += 1
    if math.isfinite(loss):
        progress.loss = max(-_LARGEST_LOSS, min(loss, _LARGEST_LOSS))
        progress.loss_sum += progress.loss
        progress.loss_count += 1


@compiled
def _add_to_batch(learner: Record, address: Address, real: Real) -> Address:
    """Returns the mean once the batch is full, and 0 until then."""
    progress = progress_at(learner.progress)
    gradient, mean, share = pointer(address, real), pointer(learner.batch_mean, real), real(1 / learner.batch)
    kept = real(1.0 if progress.batched else 0.0)
    for i in range(learner.size):
        mean[i] = kept * mean[i] + share * gradient[i]
    progress.batched += 1
    if progress.batched < learner.batch:
        return 0
    progress.batched = 0
    _measure(learner, learner.batch_mean, real)
    return learner.batch_mean


@compiled
def _prepare_step(learner: Record, rows: int) -> None:
    progress = progress_at(learner.progress)
    learner.any_active = False
    for index in range(learner.param_count):
        param, state = param_at(learner.params, index), param_state_at(learner.param_states, index)
        param.active = not state.frozen and param.square_norm >= param.dead_zone * param.dead_zone
        learner.any_active |= param.active
        state.gradient_squares += min(param.square_norm, 1e200)
        state.gradient_peak = max(state.gradient_peak, min(param.square_norm, 1e200))
    progress.lr = scheduled_lr(learner, progress.schedule_step)
    progress.gradient_norm = learner.norm
    learner.gain = 1.0
    if learner.norm > learner.clip_norm:
        learner.gain = learner.clip_norm / learner.norm
        progress.clipped_steps += 1
    if rows and learner.family != Family.GRADIENT.value:
        # Both work on the sum of the rows' squared errors over two, where the gradient is of their mean.
        progress.normaliser = rows / 2
        if learner.family == Family.NLMS.value:
            progress.normaliser /= learner.eps + learner.power
            learner.gain *= progress.normaliser
    elapsed = credited(learner, progress.since_step)
    learner.pull = -math.expm1(-learner.leak * elapsed) if learner.leak else 0.0
    learner.lead = max(elapsed, learner.period)


@compiled
def _finish_step(learner: Record, changed: int, now: int) -> None:
    progress = progress_at(learner.progress)
    progress.steps += 1
    if learner.any_active:
        progress.schedule_step += 1
        progress.stepped_at = now
    progress.since_step = 0.0
    if learner.rate_limited:
        progress.trailing |= changed != 0
    else:
        progress.version += changed
