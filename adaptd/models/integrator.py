"""Integrates dx/dt = f(x, u, p) between stamps, with inputs that are held and may act late.

Slopes are taken by differences between members of a group, which differ a little in state or values. The first member
chooses the steps and the others repeat them, since a step that one took and another did not would swamp the difference
(internal numerical differentiation). Steps are those of the classical Runge-Kutta method. Where that would be unstable,
they are linearly implicit Euler steps, extrapolated to third order.

`f` is the address of a function from `functions.py`, so this is compiled once for all models.
"""

import math

import numpy as np

from adaptd.models.kernels import INTEGER, INTEGERS, helper, kernel, reals
from adaptd.native.memory import call

_TOLERANCE = 1e-3  # of a step's movement. The error's estimate is of a lower order, so the true one is far less
_ROUNDING = 1e-9  # of the state
# A plan says how to cross one interval between stamps: in 1, 2, 4, … explicit steps, and then in 1, 2, 4, … implicit.
_EXPLICIT_PLANS, _IMPLICIT_PLANS = 5, 9


@helper
def _evaluate(f: int, x: np.ndarray, u: np.ndarray, p: np.ndarray, out: np.ndarray) -> None:
    call(f, (np.int64(x.ctypes.data), np.int64(u.ctypes.data), u.size, np.int64(p.ctypes.data),
             np.int64(out.ctypes.data), out.size))  # fmt: skip


@helper
def _is_small(error: float, movement: float, state: float) -> bool:
    return abs(error) <= _TOLERANCE * movement + _ROUNDING * abs(state)


@helper
def _explicit_step(
    f: int, x: np.ndarray, u: np.ndarray, p: np.ndarray, h: float, work: np.ndarray, judge: bool
) -> bool:
    """Moves `x`. With `judge`, returns whether the step agrees with the third-order one that is embedded in it."""
    k, point = work[:5], work[5]
    _evaluate(f, x, u, p, k[0])
    for stage in range(1, 4):
        for i in range(x.size):
            point[i] = x[i] + (h if stage == 3 else h / 2) * k[stage - 1, i]
        _evaluate(f, point, u, p, k[stage])
    for i in range(x.size):
        x[i] += h / 6 * (k[0, i] + 2 * k[1, i] + 2 * k[2, i] + k[3, i])
    if judge:
        _evaluate(f, x, u, p, k[4])
        for i in range(x.size):
            if not _is_small(h / 6 * (k[3, i] - k[4, i]), h * max(abs(k[0, i]), abs(k[1, i])), x[i]):
                return False
    return True


@helper
def _jacobian(f: int, x: np.ndarray, u: np.ndarray, p: np.ndarray, rate: np.ndarray) -> np.ndarray:
    """Also leaves f(x) in `rate`."""
    jacobian, moved = np.empty((x.size, x.size)), np.empty(x.size)
    _evaluate(f, x, u, p, rate)
    for j in range(x.size):
        kept, step = x[j], 1e-4 * max(abs(x[j]), 1e-2)  # long, or rounding errors would spoil every slope
        x[j] += step
        _evaluate(f, x, u, p, moved)
        x[j] = kept
        for i in range(x.size):
            jacobian[i, j] = (moved[i] - rate[i]) / step
    return jacobian


@helper
def _solve_implicit(jacobian: np.ndarray, h: float, b: np.ndarray) -> None:
    """Replaces `b` by the solution of (I - h J) d = b, by Gaussian elimination with partial pivoting."""
    n = b.size
    matrix = np.empty((n, n))
    for i in range(n):
        for j in range(n):
            matrix[i, j] = (i == j) - h * jacobian[i, j]
    for j in range(n):
        pivot = j
        for i in range(j + 1, n):
            if abs(matrix[i, j]) > abs(matrix[pivot, j]):
                pivot = i
        b[j], b[pivot] = b[pivot], b[j]
        for k in range(j, n):
            matrix[j, k], matrix[pivot, k] = matrix[pivot, k], matrix[j, k]
        for i in range(j + 1, n):
            factor = matrix[i, j] / matrix[j, j]
            b[i] -= factor * b[j]
            for k in range(j, n):
                matrix[i, k] -= factor * matrix[j, k]
    for i in range(n - 1, -1, -1):
        for k in range(i + 1, n):
            b[i] -= matrix[i, k] * b[k]
        b[i] /= matrix[i, i]


@helper
def _implicit_step(f: int, x: np.ndarray, u: np.ndarray, p: np.ndarray, h: float, work: np.ndarray) -> bool:
    """Crosses `h` in one, two and three Euler steps, and extrapolates to steps of no length. Returns as above."""
    ends, first_rate, rate = work[:3], work[3], work[4]
    jacobian = _jacobian(f, x, u, p, first_rate)
    for count in range(1, 4):
        end = ends[count - 1]
        for i in range(x.size):
            end[i], rate[i] = x[i], first_rate[i]
        for step in range(count):
            if step:
                _evaluate(f, end, u, p, rate)
            _solve_implicit(jacobian, h / count, rate)
            for i in range(x.size):
                end[i] += h / count * rate[i]
    is_good = True
    for i in range(x.size):
        second_order, third_order = 3 * ends[2, i] - 2 * ends[1, i], 4.5 * ends[2, i] - 4 * ends[1, i] + ends[0, i] / 2
        # The start of a transient that dies out within the step is never resolved, so the state's size counts too.
        is_good &= _is_small(third_order - second_order, abs(third_order - x[i]) + abs(x[i]) / 10, x[i])
        x[i] = third_order
    return is_good


@helper
def _is_stiff(f: int, x: np.ndarray, u: np.ndarray, p: np.ndarray, seconds: float, work: np.ndarray) -> bool:
    """Whether the finest explicit plan failed because of a fast mode, and not at a kink or a jump of `f`."""
    jacobian, fastest = _jacobian(f, x, u, p, work[0]), 0.0
    for i in range(x.size):
        square = 0.0
        for j in range(x.size):
            square += abs(jacobian[i, j] * jacobian[j, i])  # such products do not depend on the states' units
        fastest = max(fastest, math.sqrt(square))
    return fastest * seconds > 2 ** (_EXPLICIT_PLANS - 1) / 2


@helper
def _cross(
    f: int,
    t: np.ndarray,
    inputs: np.ndarray,
    k: int,
    delay: float,
    p: np.ndarray,
    x: np.ndarray,
    plan: int,
    work: np.ndarray,
    judge: bool,
) -> bool:
    """Moves `x` from stamp `k` to the next. With `judge`, it gives up at the first step that is too long."""
    now, end, held = t[k] - delay, t[k + 1] - delay, k
    while held > 0 and t[held] > now:
        held -= 1
    is_explicit = plan < _EXPLICIT_PLANS
    longest = (t[k + 1] - t[k]) / (1 << (plan if is_explicit else plan - _EXPLICIT_PLANS))
    while now < end:
        while held + 1 < t.size and t[held + 1] <= now:
            held += 1
        until = min(end, t[held + 1]) if held + 1 < t.size else end
        steps = max(1, math.ceil((until - now) / longest - 1e-6))
        for _ in range(steps):
            if is_explicit:
                is_good = _explicit_step(f, x, inputs[held], p, (until - now) / steps, work, judge)
            else:
                is_good = _implicit_step(f, x, inputs[held], p, (until - now) / steps, work)
            if judge and not is_good:
                return False
        now = until
    return True


@kernel(INTEGER, reals(1), reals(2), INTEGERS, reals(3), reals(2), reals(1), reals(4))
def integrate(
    f: int,
    t: np.ndarray,
    inputs: np.ndarray,
    starts: np.ndarray,
    states: np.ndarray,
    values: np.ndarray,
    delays: np.ndarray,
    out: np.ndarray,
) -> None:
    """`Simulated.advance`, into `out`. It leaves alone what follows a state that is not finite."""
    groups, members, count, size = out.shape
    work, plan = np.empty((6, size)), 0
    for group in range(groups):
        for step in range(count):
            k, is_finite = starts[group] + step, True
            plan = max(plan - 1, 0)
            for member in range(members):
                before = states[group, member] if step == 0 else out[group, member, step - 1]
                x, p, judge = out[group, member, step], values[member], member == 0
                while True:
                    for i in range(size):
                        x[i] = before[i]
                    if _cross(f, t, inputs, k, delays[member], p, x, plan, work, judge):
                        break
                    if plan == _EXPLICIT_PLANS - 1:
                        judge = _is_stiff(f, before, inputs[k], p, t[k + 1] - t[k], work)
                    else:
                        judge = plan < _EXPLICIT_PLANS + _IMPLICIT_PLANS - 1
                    plan += judge
                for i in range(size):
                    is_finite &= math.isfinite(x[i])
            if not is_finite:
                break


@kernel(INTEGER, reals(3), reals(3), reals(2), reals(3))
def evaluate_all(f: int, inputs: np.ndarray, states: np.ndarray, values: np.ndarray, out: np.ndarray) -> None:
    """`Simulated.measure`, into `out`."""
    for group in range(out.shape[0]):
        for member in range(out.shape[1]):
            _evaluate(f, states[group, member], inputs[group, member], values[member], out[group, member])
