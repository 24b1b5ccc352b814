"""Putting the estimate somewhere that no step took it, for commands and for the guard."""

import math

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Real, Record, pointer
from adaptd.optim.records import Family, param_at, progress_at
from adaptd.optim.triangular import reopen, row_of


@compiled
def zero(array: Address, param: Record, real: Real) -> None:
    if array:
        values = pointer(array, real)
        for i in range(param.start, param.stop):
            values[i] = 0.0


@compiled
def overwrite(array: Address, source: Address, param: Record, real: Real) -> bool:
    """Copies one parameter's elements, and returns whether that changed any."""
    values, new = pointer(array, real), pointer(source, real)
    changed = False
    for i in range(param.start, param.stop):
        changed |= values[i] != new[i]
        values[i] = new[i]
    return changed


@compiled
def clear_momentum(learner: Record, param: Record, real: Real) -> None:
    if learner.has_momentum:
        zero(learner.first, param, real)


@compiled
def reopen_param(learner: Record, param: Record) -> None:
    if learner.family == Family.RLS.value:
        for i in range(param.start, param.stop):
            reopen(learner.factor, learner.size, i)


@compiled
def move_param(learner: Record, index: int, source: Address, immediate: bool, real: Real) -> bool:
    """Returns whether the output changed at once. `finish_move` must follow."""
    param = param_at(learner.params, index)
    clear_momentum(learner, param, real)
    reopen_param(learner, param)
    changed = overwrite(learner.estimate, source, param, real)
    if not learner.rate_limited:
        return changed
    return (immediate or learner.steps_clock) and overwrite(learner.output, source, param, real)


@compiled
def finish_move(learner: Record, changed: bool, immediate: bool, now: int, real: Real) -> None:
    progress = progress_at(learner.progress)
    progress.moved_at = now
    progress.batched = 0
    progress.since_follow = progress.since_step = 0.0
    if learner.family == Family.RLS.value:
        # What RLS still meant to move is its momentum.
        for i in range(learner.size):
            row_of(learner.factor, learner.size, i)[learner.size] = 0.0
    if learner.rate_limited:
        estimate, output = pointer(learner.estimate, real), pointer(learner.output, real)
        max_rate, behind = pointer(learner.max_rate, real), False
        for i in range(learner.size):
            if max_rate[i] == math.inf and output[i] != estimate[i]:
                output[i], changed = estimate[i], True
            behind |= output[i] != estimate[i]
        progress.trailing = behind
        progress.settling = behind and (progress.settling or not immediate) and not learner.steps_clock
    progress.version += changed
