"""The ADOPT command: makes a state consistent that is new, or was filled from a state with other settings."""

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, call
from adaptd.optim.envelope import bounds_of, clamped
from adaptd.optim.estimators.interface import Notice, notify
from adaptd.optim.guard import forget_bad_time, guard_at
from adaptd.optim.moves import count_frozen, differ, overwrite, restart_ramp, run_copies
from adaptd.optim.output import ramp_at
from adaptd.optim.records import (
    element,
    flags,
    learner_at,
    param_at,
    set_element,
    stamps_at,
)
from adaptd.optim.schedules import show_lr


@compiled
def adopt(learner: Record, command: Record, now: int) -> bool:
    """Returns False, with nothing changed, if the predecessor's output lies outside the new bounds.

    A predecessor has no trial running. `command.chosen` gets flags for the parameters that lay outside the bounds.
    """
    ramp, had_guard, old_output = ramp_at(learner.ramp), True, learner.output
    if command.predecessor:
        old = learner_at(command.predecessor)
        call(old.follow, (command.predecessor, now))
        if _mark_outside(learner, old.output, command.chosen):
            return False
        had_guard, old_output = old.guard != 0, old.output
    run_copies(command)
    if learner.shadow != ramp.shadow:
        _switch_shadow(learner, old_output, now)
    for array in (learner.estimate, learner.goal, learner.output):
        _bring_inside(learner, array, command.chosen)
    if ramp.returning:
        _bring_inside(learner, learner.before_trial, command.chosen)
    notify(learner, Notice.ADOPTED, command.chosen, 0)
    if learner.guard:
        guard = guard_at(learner.guard)
        for array in (guard.good, guard.on_probation):
            if ramp.returning and not had_guard:
                overwrite(learner, array, learner.before_trial, 0)
            _bring_inside(learner, array, command.chosen)
        stamps_at(learner.stamps).watched_at = now
    count_frozen(learner)
    show_lr(learner)
    if ramp.settling and learner.steps_clock:
        ramp.version += overwrite(learner, learner.output, learner.goal, 0)
    if not learner.rate_limited:
        ramp.version += ramp.trailing
        ramp.trailing = ramp.settling = ramp.returning = False
    stamps_at(learner.stamps).ramp_started = now
    restart_ramp(learner, now)
    return True


@compiled
def _switch_shadow(learner: Record, old_output: Address, now: int) -> None:
    ramp = ramp_at(learner.ramp)
    ramp.shadow = learner.shadow
    if learner.shadow:
        if ramp.settling:  # a commanded move goes on to its end
            overwrite(learner, learner.goal, learner.estimate, 0)
    elif differ(learner, old_output, learner.estimate):
        ramp.settling = ramp.trailing = True
        stamps_at(learner.stamps).moved_at = now
        if learner.guard:
            forget_bad_time(learner)


@compiled
def _mark_outside(learner: Record, array: Address, marks: Address) -> bool:
    """Marks each parameter that has an element outside its bounds, and returns whether there is one."""
    found = False
    for index in range(learner.param_count):
        param, outside = param_at(learner.params, index), False
        for i in range(param.start, param.stop):
            low, high = bounds_of(learner, param, i)
            outside |= not low <= element(learner, array, i) <= high
        for i in range(param.start, param.stop if outside else 0):
            flags(marks)[i] = 1
        found |= outside
    return found


@compiled
def _bring_inside(learner: Record, array: Address, marks: Address) -> None:
    for index in range(learner.param_count if _mark_outside(learner, array, marks) else 0):
        param = param_at(learner.params, index)
        for i in range(param.start, param.stop):
            low, high = bounds_of(learner, param, i)
            set_element(learner, array, i, clamped(element(learner, array, i), low, high))
