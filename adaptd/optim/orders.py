"""What an operator can do to a learner between two steps."""

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Real, Record, call, copy_bytes, location, pointer
from adaptd.native.system import SECOND
from adaptd.optim.envelope import clamped, setting
from adaptd.optim.guard import restart_watch
from adaptd.optim.moves import clear_momentum, finish_move, move_param, overwrite, reopen_param, zero
from adaptd.optim.records import (
    PARAM_STATE,
    PROGRESS,
    Outcome,
    Trip,
    Verb,
    learner_at,
    param_at,
    param_state_at,
    progress_at,
)
from adaptd.optim.schedules import scheduled_lr
from adaptd.protocol.frames import LAST_JUMP_BIT

_PROGRESS_BYTES, _PARAM_STATE_BYTES = PROGRESS.itemsize, PARAM_STATE.itemsize


@compiled
def obey(learner: Record, order: Record, now: int, real: Real) -> Outcome:
    if order.verb == Verb.ADOPT.value:
        return _adopt(learner, order, now, real)
    # The time before an order must not count towards a ramp that the order starts.
    call(learner.follow, (location(learner), now))
    if order.verb == Verb.FREEZE.value or order.verb == Verb.RESUME.value:
        return _hold(learner, order, real)
    _move(learner, order, now, real)
    return Outcome.DONE


@compiled
def _hold(learner: Record, order: Record, real: Real) -> Outcome:
    progress, chosen = progress_at(learner.progress), pointer(order.chosen, np.uint8)
    freeze = order.verb == Verb.FREEZE.value
    if not freeze and progress.tripped:
        if not order.clear_guard:
            return Outcome.GUARD_TRIPPED
        progress.tripped = Trip.NONE.value
        restart_watch(progress)
    progress.frozen = True
    for index in range(learner.param_count):
        param, state = param_at(learner.params, index), param_state_at(learner.param_states, index)
        if chosen[index] and state.frozen != freeze:
            state.frozen = freeze
            if not freeze:
                clear_momentum(learner, param, real)
                zero(learner.batch_mean, param, real)
                progress.since_step = 0.0  # or the next step would leak for the time spent frozen
            elif not progress.settling:
                # The robot's values stop now, rather than when they have caught up.
                overwrite(learner.estimate, learner.output, param, real)
        progress.frozen &= state.frozen
    if progress.frozen:
        progress.batched = 0
    return Outcome.DONE


@compiled
def _move(learner: Record, order: Record, now: int, real: Real) -> None:
    progress, chosen = progress_at(learner.progress), pointer(order.chosen, np.uint8)
    changed, whole_set = False, True
    for index in range(learner.param_count):
        if not chosen[index]:
            whole_set = False
            continue
        changed |= move_param(learner, index, order.values, order.immediate, real)
        if order.verb == Verb.RESET.value:
            _restart_moments(learner, index, real)
        if learner.guarded:
            overwrite(learner.good, order.values, param_at(learner.params, index), real)
    if learner.guarded:
        copy_bytes(learner.candidate, learner.good, learner.size * learner.itemsize)
        restart_watch(progress)
    if whole_set and order.verb == Verb.RESET.value:
        _restart_schedule(learner)
        progress.residual = progress.residual_rows = 0.0
    if order.immediate:
        # A client may miss the frame between two commands that follow each other.
        recent = progress.jumped if now - progress.jumped_at < SECOND else 0
        progress.jumped_at, progress.jumped = now, recent | _jump_bits(learner, order)
    finish_move(learner, changed, order.immediate, now, real)


@compiled
def _jump_bits(learner: Record, order: Record) -> int:
    chosen = spared = 0
    for index in range(learner.param_count):
        if pointer(order.chosen, np.uint8)[index]:
            chosen |= 1 << min(index, LAST_JUMP_BIT)
        else:
            spared |= 1 << min(index, LAST_JUMP_BIT)
    return chosen & ~spared


@compiled
def _restart_moments(learner: Record, index: int, real: Real) -> None:
    param, state = param_at(learner.params, index), param_state_at(learner.param_states, index)
    for moment in (learner.first, learner.second, learner.third):
        zero(moment, param, real)
    state.t = 0
    state.beta1_power = state.beta2_power = 1.0


@compiled
def _restart_schedule(learner: Record) -> None:
    progress = progress_at(learner.progress)
    progress.schedule_step = 0
    progress.lr = scheduled_lr(learner, 0)


@compiled
def _adopt(learner: Record, order: Record, now: int, real: Real) -> Outcome:
    """Carries on from a learner with the same layout and other settings, which stays as it was."""
    old, size = learner_at(order.predecessor), learner.size * learner.itemsize
    call(old.follow, (order.predecessor, now))
    copy_bytes(learner.estimate, old.estimate, size)
    if learner.rate_limited:
        copy_bytes(learner.output, old.output, size)
    _bring_inside(learner, learner.estimate, real)
    copy_bytes(learner.formed, old.output, size)
    if _bring_inside(learner, learner.formed, real):
        return Outcome.OUTSIDE_BOUNDS

    copy_bytes(learner.progress, old.progress, _PROGRESS_BYTES + learner.param_count * _PARAM_STATE_BYTES)
    progress = progress_at(learner.progress)
    if old.rate_limited and not learner.rate_limited:
        progress.version += progress.trailing
        progress.trailing = progress.settling = False
    if order.same_rule:
        for new, kept in ((learner.first, old.first), (learner.second, old.second), (learner.third, old.third)):
            copy_bytes(new, kept, size if new else 0)
        copy_bytes(learner.factor, old.factor, 8 * learner.size * (learner.size + 1) if learner.factor else 0)
    else:
        progress.residual = progress.residual_rows = 0.0
        progress.normaliser = 1.0
    for index in range(learner.param_count):
        if pointer(order.chosen, np.uint8)[index] or not order.same_rule:
            _restart_moments(learner, index, real)
            reopen_param(learner, param_at(learner.params, index))
    if order.same_rule and learner.batch == old.batch > 1:
        copy_bytes(learner.batch_mean, old.batch_mean, size)
    else:
        progress.batched = 0
    if learner.guarded:
        copy_bytes(learner.good, old.good if old.guarded else learner.estimate, size)
        copy_bytes(learner.candidate, old.candidate if old.guarded else learner.estimate, size)
        _bring_inside(learner, learner.good, real)
        _bring_inside(learner, learner.candidate, real)
    if not order.same_guard:
        restart_watch(progress)
    if not order.same_schedule:
        progress.schedule_step = 0
    progress.lr = scheduled_lr(learner, max(progress.schedule_step - 1, 0))
    return Outcome.DONE


@compiled
def _bring_inside(learner: Record, array: Address, real: Real) -> bool:
    """Returns whether any element was outside its bounds."""
    values, outside = pointer(array, real), False
    for index in range(learner.param_count):
        param = param_at(learner.params, index)
        for i in range(param.start, param.stop):
            low = setting(learner, learner.low, param.low, i, real)
            inside = clamped(np.float64(values[i]), low, setting(learner, learner.high, param.high, i, real))
            outside |= inside != values[i]
            values[i] = inside
    return outside
