"""Moves the values directly, without a step: for commands, trials and the guard."""

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Floats, Record, call, location, pointer
from adaptd.optim.envelope.limits import clear_idle_time
from adaptd.optim.output.ramp import ramp_at
from adaptd.optim.state.records import (
    element,
    flags,
    param_at,
    progress_at,
    stamps_at,
    tally_at,
)


@compiled
def overwrite(learner: Record, array: Address, source: Address, chosen: Address) -> bool:
    """Copies the `chosen` elements, or with 0 all, and returns whether that changed any."""
    if learner.itemsize == 8:
        return _overwrite(pointer(array, np.float64), pointer(source, np.float64), chosen, learner.size)
    return _overwrite(pointer(array, np.float32), pointer(source, np.float32), chosen, learner.size)


@compiled
def _overwrite(array: Floats, source: Floats, chosen: Address, size: int) -> bool:
    """For one dtype and without branches, so that the loop is vectorised."""
    changed = False
    for i in range(size):
        old, given = array[i], source[i]
        new = given if not chosen or flags(chosen)[i] else old
        changed |= new != old
        array[i] = new
    return changed


@compiled
def differ(learner: Record, first: Address, second: Address) -> bool:
    found = False
    for i in range(learner.size):
        found |= element(learner, first, i) != element(learner, second, i)
    return found


@compiled
def count_frozen(learner: Record) -> None:
    """Call it after any change of `learner.frozen`."""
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
    """Call it after any change of the goal or the output that is not a step."""
    if learner.rate_limited:
        ramp = ramp_at(learner.ramp)
        call(learner.plan, (location(learner),))
        if learner.steps_clock:
            ramp.ticks = 1  # no period passes
        call(learner.follow, (location(learner), now))


@compiled
def set_goal(learner: Record, values: Address, chosen: Address, immediate: bool, now: int) -> None:
    """Gives the output a new goal. Call `end_ramp` first, so that the new ramp starts from the output at `now`."""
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
