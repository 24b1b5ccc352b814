"""Recursive least squares, in square-root information form and inside bounds.

The unknown is the move from the current estimate, in units of `scale`. Whatever of the best move is not made
(because of a bound, `max_rate`, a freeze or `lr`) stays in the right-hand side, so no information is lost.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Floats, Real, Record, call, copy_bytes, location, pointer
from adaptd.optim.envelope import setting
from adaptd.optim.observations import row_at
from adaptd.optim.records import param_at, progress_at
from adaptd.optim.triangular import PRIOR, absorb, back_substitute, fade, fix, row_of, unexplained

_FREE, _AT_LOW, _AT_HIGH, _HELD = 0.0, -1.0, 1.0, 2.0
_WORK_LIMIT = 2**22  # on passes times n³; a search that is cut short goes on with the next observation
_OVERSHOOT = 1e-6  # past a bound, so that the envelope lands the value exactly on it and counts it


class Workspace(NamedTuple):
    """Vectors that follow a spare copy of the system."""

    equation: Floats
    scale: Floats
    start: Floats  # the estimate after the leak
    low: Floats  # the limits of the move
    high: Floats
    place: Floats  # free, at a bound or held
    move: Floats
    goal: Floats


def workspace_floats(n: int) -> int:
    return (n + len(Workspace._fields)) * (n + 1)


@compiled
def solve(learner: Record, payload: Address, rows: int, weighted: int, real: Real) -> int:
    """Takes one step on an observation that has passed every check. Returns whether the estimate changed."""
    n, progress = learner.size, progress_at(learner.progress)
    work = _workspace(learner.workspace, n)
    if not learner.any_active:
        progress.step_norm = 0.0
        return 0
    _load(learner, work, real)
    if learner.forgetting < 1.0:
        _forget(learner, work)
    for index in range(rows):
        row = row_at(learner, payload, rows, weighted, index, real)
        root_weight = math.sqrt(row.weight)
        for i in range(n):
            work.equation[i] = root_weight * row.regressor[i] * work.scale[i]
        work.equation[n] = -root_weight * row.error * learner.gain  # clip_norm shortens the error
        progress.residual += absorb(learner.factor, n, work.equation) ** 2
        progress.residual_rows += row.weight > 0.0
    _search(learner, work)

    direction, estimate = pointer(learner.formed, real), pointer(learner.estimate, real)
    for i in range(n):
        outwards = 0.0 if work.place[i] == _HELD else work.place[i] * _OVERSHOOT
        direction[i] = -(work.move[i] + outwards) / work.scale[i]
    learner.gain = 1.0
    changed = call(learner.sweep, (location(learner), learner.formed))
    for i in range(n):
        work.move[i] = (estimate[i] - work.start[i]) / work.scale[i]
    for i in range(n):
        row_of(learner.factor, n, i)[n] = unexplained(learner.factor, n, i, work.move, i)
    return changed


@compiled
def _workspace(spare: Address, n: int) -> Workspace:
    return Workspace(
        row_of(spare, n, n),
        row_of(spare, n, n + 1),
        row_of(spare, n, n + 2),
        row_of(spare, n, n + 3),
        row_of(spare, n, n + 4),
        row_of(spare, n, n + 5),
        row_of(spare, n, n + 6),
        row_of(spare, n, n + 7),
    )


@compiled
def _load(learner: Record, work: Workspace, real: Real) -> None:
    """Fills in where each element stands."""
    estimate = pointer(learner.estimate, real)
    for index in range(learner.param_count):
        param = param_at(learner.params, index)
        for i in range(param.start, param.stop):
            x = np.float64(estimate[i])
            if learner.pull and param.active:
                x += (pointer(learner.init, real)[i] - x) * learner.pull
            scale = setting(learner, learner.scale, param.scale, i, real)
            low = (setting(learner, learner.low, param.low, i, real) - x) / scale
            high = (setting(learner, learner.high, param.high, i, real) - x) / scale
            work.scale[i], work.start[i], work.low[i], work.high[i], work.move[i] = scale, x, low, high, 0.0
            if not param.active or low == high:
                work.place[i] = _HELD
            else:
                work.place[i] = _AT_LOW if low >= 0.0 else _AT_HIGH if high <= 0.0 else _FREE


@compiled
def _forget(learner: Record, work: Workspace) -> None:
    """Fades the past, and gives back as much of the prior as that takes away.

    So the covariance of a direction that nothing excites stays below where it started. The elements take
    turns, which keeps the cost at n².
    """
    n, progress, forgetting = learner.size, progress_at(learner.progress), learner.forgetting
    fade(learner.factor, n, math.sqrt(forgetting))
    progress.residual *= forgetting
    progress.residual_rows *= forgetting
    if progress.residual < 1e-200:
        progress.residual = 0.0
    turns = max(1, int(min(float(n), 0.5 / (1.0 - forgetting))))
    strength = PRIOR * math.sqrt(forgetting ** -float(turns) - 1.0)
    for index in range(progress.steps % turns, n, turns):
        for i in range(n + 1):
            work.equation[i] = 0.0
        work.equation[index] = strength
        absorb(learner.factor, n, work.equation)


@compiled
def _search(learner: Record, work: Workspace) -> None:
    """Leaves the best move inside the bounds in `work.move`: the active-set method of Stark and Parker."""
    n = learner.size
    for _ in range(max(2, min(4 * n, _WORK_LIMIT // n**3))):
        system = learner.factor
        for i in range(n):
            if work.place[i] != _FREE:
                if system == learner.factor:
                    system = learner.workspace
                    copy_bytes(system, learner.factor, 8 * n * (n + 1))
                fix(system, n, i, work.move[i], work.equation)
        back_substitute(system, n, work.goal)
        if _advance(work, n) and (system == learner.factor or not _release(learner.factor, work, n)):
            return


@compiled
def _advance(work: Workspace, n: int) -> bool:
    """Moves towards the goal until an element meets a bound. True if none did."""
    share, blocker, side = 1.0, -1, _FREE
    for i in range(n):
        if work.place[i] == _FREE and not work.low[i] <= work.goal[i] <= work.high[i]:
            below = work.goal[i] < work.low[i]
            reached = ((work.low[i] if below else work.high[i]) - work.move[i]) / (work.goal[i] - work.move[i])
            if reached < share:
                share, blocker, side = reached, i, _AT_LOW if below else _AT_HIGH
    for i in range(n):
        if work.place[i] == _FREE:
            work.move[i] += share * (work.goal[i] - work.move[i])
    if blocker >= 0:
        work.place[blocker] = side
    return blocker < 0


@compiled
def _release(system: Address, work: Workspace, n: int) -> bool:
    """Frees the element that the data pull hardest away from its bound, if there is one."""
    for i in range(n):
        work.equation[i] = unexplained(system, n, i, work.move, i)
    hardest, chosen = 0.0, -1
    for i in range(n):
        if abs(work.place[i]) == 1.0:
            inwards = 0.0
            for above in range(i + 1):
                inwards -= work.place[i] * row_of(system, n, above)[i] * work.equation[above]
            if inwards > hardest:
                hardest, chosen = inwards, i
    if chosen >= 0:
        work.place[chosen] = _FREE
    return chosen >= 0
