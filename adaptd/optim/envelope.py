"""The set's clock, and the output that follows the estimate within `max_rate`."""

import numpy as np

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Real, Record, neighbour, pointer
from adaptd.optim.records import progress_at


@inlined
def clamped(value: float, low: float, high: float) -> float:
    raised = value if value > low else low
    return raised if raised < high else high


@inlined
def approach(start: float, goal: float, reach: float) -> float:
    """As near to `goal` as `reach` allows. It rounds towards `start`, so rounding never adds speed."""
    moved = clamped(goal, start - reach, start + reach)
    return neighbour(moved, (start > moved) == (moved > 0)) if abs(moved - start) > reach else moved


@inlined
def setting(learner: Record, array: int, uniform: float, i: int, real: Real) -> float:
    """Element `i` of a setting that a plain set keeps once a parameter. For loops that are not hot."""
    return uniform if learner.plain else np.float64(pointer(array, real)[i])


@compiled
def pass_time(progress: Record, seconds: float) -> None:
    progress.since_step += seconds
    progress.since_input += seconds
    progress.since_follow += seconds


@compiled
def read_clock(learner: Record, now: int) -> None:
    progress = progress_at(learner.progress)
    if not learner.steps_clock:
        pass_time(progress, (now - progress.clock) * 1e-9)
    progress.clock = now


@compiled
def credited(learner: Record, seconds: float) -> float:
    """How much of a pause counts: a long one must not buy a leap."""
    return min(seconds, max(1.0, learner.period))


@compiled
def follow(learner: Record, now: int, real: Real) -> None:
    """Moves the output as far towards the estimate as the time since it last moved allows."""
    read_clock(learner, now)
    progress = progress_at(learner.progress)
    if not progress.trailing:
        progress.since_follow = 0.0
    elif progress.since_follow >= learner.quantum:
        estimate, output = pointer(learner.estimate, real), pointer(learner.output, real)
        max_rate, seconds = pointer(learner.max_rate, real), real(progress.since_follow)
        moved = behind = False
        for i in range(learner.size):
            value = approach(output[i], estimate[i], max_rate[i] * seconds)
            moved |= value != output[i]
            behind |= value != estimate[i]
            output[i] = value
        progress.version += moved
        # Far out in an unbounded range, one period may be too short to reach the next float.
        if moved or not (behind and progress.settling):
            progress.since_follow = 0.0
        progress.trailing = behind
        progress.settling &= behind
