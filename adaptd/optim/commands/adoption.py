"""The ADOPT command: makes a state consistent that is new, or was filled from a state with other settings."""

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, location
from adaptd.optim.commands import run_copies
from adaptd.optim.envelope.limits import bounds_of, clamped
from adaptd.optim.estimators.interface import Notice, notify
from adaptd.optim.estimators.schedules import show_lr
from adaptd.optim.guard.trips import forget_bad_time, guard_at
from adaptd.optim.output.moves import count_frozen, differ, overwrite, restart_ramp
from adaptd.optim.output.ramp import ramp_at
from adaptd.optim.output.trial import own_values, trial_at
from adaptd.optim.state.records import element, flags, learner_at, param_at, set_element, stamps_at


@compiled
def adopt(learner: Record, command: Record, now: int) -> None:
    """`command.chosen` gets flags for the parameters that lay outside the bounds."""
    ramp, old = ramp_at(learner.ramp), learner_at(command.predecessor or location(learner))
    run_copies(command)
    if learner.shadow != ramp.shadow:
        _switch_shadow(learner, old.output, now)
    for array in (learner.estimate, learner.goal, learner.output):
        _bring_inside(learner, array, command.chosen)
    if trial_at(learner.trial).running:
        _bring_inside(learner, learner.before_trial, command.chosen)
    notify(learner, Notice.ADOPTED, command.chosen, 0)
    if learner.guard:
        guard = guard_at(learner.guard)
        for array in (guard.good, guard.on_probation):
            if not old.guard:
                overwrite(learner, array, own_values(old), 0)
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
def is_outside(learner: Record, array: Address, marks: Address) -> bool:
    """Whether `array` has an element outside the bounds. Each parameter that does is flagged in `marks`."""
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
    for index in range(learner.param_count if is_outside(learner, array, marks) else 0):
        param = param_at(learner.params, index)
        for i in range(param.start, param.stop):
            low, high = bounds_of(learner, param, i)
            set_element(learner, array, i, clamped(element(learner, array, i), low, high))
