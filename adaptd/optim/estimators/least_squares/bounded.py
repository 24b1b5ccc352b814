"""The best fit inside bounds, by the active-set method of Stark and Parker."""

from numba import types

from adaptd.native.jit import Kernel, compiled
from adaptd.native.memory import Address, Floats, Record, copy_bytes, record_view
from adaptd.optim.estimators.least_squares.triangular import (
    add_pull,
    clear,
    equation_of,
    fix,
    information_of,
    product,
    row_of,
    solve,
    system_floats,
)
from adaptd.optim.state.records import FLOAT, INTEGER, doubles, learner_at, pause, record

FREE, AT_LOW, AT_HIGH, HELD = 0, -1, 1, 2
_WORK_LIMIT = 2**22  # on passes times n³; a search that is cut short goes on with the next observation
_PAUSE_ABOVE = 8  # unknowns; below that, a pause would cost more than the work between two

LIMIT = record(low=FLOAT, high=FLOAT, place=INTEGER)
limit_at = record_view(LIMIT)


def workspace_floats(n: int, width: int) -> int:
    """A spare system, and two spare rows."""
    return system_floats(n, width) + 2 * width


@compiled
def pause_if_slow(learner: Record) -> None:
    """Lets the host publish, between two pieces of work that cost n² each."""
    if learner.features > _PAUSE_ABOVE:
        pause(learner)


def _search(address: Address, whole: Address, limits: Address, position: Address, workspace: Address) -> int:
    """Moves `position`, which lies inside the limits, to the best fit there of `whole`, a system of one target."""
    learner, point = learner_at(address), doubles(position)
    n = learner.features
    size = 8 * system_floats(n, n + 1)
    spare, goal = equation_of(workspace + size, n + 1, 0), equation_of(workspace + size, n + 1, 1)
    for _ in range(max(2, min(4 * n, _WORK_LIMIT // n**3))):
        system = whole
        for i in range(n):
            if limit_at(limits, i).place != FREE:
                if system == whole:
                    system = workspace
                    copy_bytes(system, whole, size)
                fix(system, n, i, point[i], spare)
                pause_if_slow(learner)
        solve(system, n, n + 1, 0, goal)
        if _advance(limits, point, goal, n) and (system == whole or not _release(whole, limits, point, spare, n)):
            break
    return 0


@compiled
def _advance(limits: Address, point: Floats, goal: Floats, n: int) -> bool:
    """Moves towards the goal until an element meets a bound. True if none did."""
    share, blocker, side = 1.0, -1, FREE
    for i in range(n):
        limit = limit_at(limits, i)
        if not abs(goal[i]) < 1e300:
            return True  # the system has overflowed, and the values stay
        if limit.place == FREE and not limit.low <= goal[i] <= limit.high:
            below = goal[i] < limit.low
            reached = ((limit.low if below else limit.high) - point[i]) / (goal[i] - point[i])
            if reached <= share:
                share, blocker, side = reached, i, AT_LOW if below else AT_HIGH
    for i in range(n):
        limit = limit_at(limits, i)
        if limit.place == FREE:
            moved = goal[i] if blocker < 0 else point[i] + share * (goal[i] - point[i])
            point[i] = max(limit.low, min(moved, limit.high))
    if blocker >= 0:
        limit = limit_at(limits, blocker)
        limit.place, point[blocker] = side, limit.low if side == AT_LOW else limit.high
    return blocker < 0


@compiled
def _release(system: Address, limits: Address, point: Floats, spare: Floats, n: int) -> bool:
    """Frees the element that the data pull hardest away from its bound, if there is one."""
    clear(spare, n)
    for i in range(n):
        add_pull(system, n, n + 1, i, row_of(system, n + 1, i)[n] - product(system, n, n + 1, i, point), spare)
    hardest, chosen = 0.0, -1
    for i in range(n):
        side = limit_at(limits, i).place
        if abs(side) == 1:
            inwards, squares = -side * spare[i], information_of(system, n + 1, i)
            if inwards > 0.0 and inwards * inwards > hardest * squares:
                hardest, chosen = inwards * inwards / squares, i
    if chosen >= 0:
        limit_at(limits, chosen).place = FREE
    return chosen >= 0


SEARCH = Kernel("bounded_search", types.int64(*[types.int64] * 5), _search)
