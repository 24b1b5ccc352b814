"""Putting the values somewhere that no step took them, for commands, trials and the guard."""

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, call, copy_bytes, location, record_view
from adaptd.optim import screen
from adaptd.optim.batch import drop_batch
from adaptd.optim.envelope import clear_idle_time
from adaptd.optim.estimators.interface import Notice, notify
from adaptd.optim.output import ramp_at
from adaptd.optim.records import (
    ADDRESS,
    INTEGER,
    element,
    flags,
    param_at,
    progress_at,
    record,
    set_element,
    stamps_at,
    tally_at,
)

COPY = record(target=ADDRESS, source=ADDRESS, length=INTEGER)  # a source of 0 gives zeros
_copy_at = record_view(COPY)


@compiled
def run_copies(command: Record) -> None:
    for index in range(command.copy_count):
        copy = _copy_at(command.copies, index)
        if copy.source:
            copy_bytes(copy.target, copy.source, copy.length)
        else:
            for i in range(copy.length):
                flags(copy.target)[i] = 0


@compiled
def overwrite(learner: Record, array: Address, source: Address, chosen: Address) -> bool:
    """Copies the `chosen` elements, or with 0 all, and returns whether that changed any."""
    changed = False
    for i in range(learner.size):
        if not chosen or flags(chosen)[i]:
            value = element(learner, source, i)
            changed |= element(learner, array, i) != value
            set_element(learner, array, i, value)
    return changed


@compiled
def differ(learner: Record, first: Address, second: Address) -> bool:
    found = False
    for i in range(learner.size):
        found |= element(learner, first, i) != element(learner, second, i)
    return found


@compiled
def count_frozen(learner: Record) -> None:
    """Follows any change of the elements' flags."""
    progress = progress_at(learner.progress)
    progress.frozen = True
    for index in range(learner.param_count):
        param, tally, count = param_at(learner.params, index), tally_at(learner.tallies, index), 0
        for i in range(param.start, param.stop):
            count += flags(learner.frozen)[i] != 0
        tally.frozen_count, tally.frozen = count, count == param.stop - param.start
        progress.frozen &= tally.frozen


@compiled
def restart_ramp(learner: Record, now: int) -> None:
    """Follows any change of the goal or the output that is not a step."""
    if learner.rate_limited:
        ramp = ramp_at(learner.ramp)
        call(learner.plan, (location(learner),))
        if learner.steps_clock:
            ramp.ticks = 1  # no period passes
        call(learner.follow, (location(learner), now))


@compiled
def set_goal(learner: Record, values: Address, chosen: Address, immediate: bool, now: int) -> None:
    """Gives the output, which has been committed at `now`, a new goal."""
    ramp, changed = ramp_at(learner.ramp), overwrite(learner, learner.goal, values, chosen)
    if learner.rate_limited:
        at_once = immediate or learner.steps_clock
        changed = at_once and overwrite(learner, learner.output, values, chosen)
        ramp.settling |= not at_once
        clear_idle_time(learner)
    ramp.version += changed
    stamps_at(learner.stamps).moved_at = now
    progress_at(learner.progress).since_step = 0.0
    restart_ramp(learner, now)


@compiled
def relearn_from(learner: Record, values: Address, chosen: Address, knowledge: Address) -> None:
    """Follows `set_goal`, where learning is to go on from the same values. `knowledge` is for the estimator, or 0."""
    overwrite(learner, learner.estimate, values, chosen)
    drop_batch(learner)
    screen.expect_other_errors(learner)
    notify(learner, Notice.MOVED, chosen, knowledge)
