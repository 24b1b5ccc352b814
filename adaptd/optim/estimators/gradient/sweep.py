"""One pass over a run of elements, a block at a time: first the rule, then decay, leak, rate limit and bounds.

A block stays in the first-level cache between its two loops. As one loop they are a third slower, since the limits then
wait for the rule's root and division, and each rule would need its own copy of them.

The limits cost more than a light rule does. So after a block that met none, the next is moved without them and checked
afterwards. The values are the same to the bit either way.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from adaptd.native.jit import Kernel, inlined
from adaptd.native.memory import (
    Address,
    Floats,
    Real,
    Record,
    call,
    larger,
    location,
    plus_product,
    pointer,
    record_view,
    smaller,
    summed,
)
from adaptd.native.stack import stack_table
from adaptd.optim.envelope.limits import clamped, envelope_at, within_lead
from adaptd.optim.estimators.gradient.rules import Moments, coefficients
from adaptd.optim.state.records import ADDRESS, FLAG, FLOAT, INTEGER, record

_BLOCK_BYTES = 4096
_new_block = stack_table(np.dtype(np.uint8), _BLOCK_BYTES)

SWEEP = record(
    run_rule=ADDRESS,  # a kernel
    has_momentum=FLAG,
    # The rule's settings and moments.
    beta1=FLOAT,  # or momentum
    beta2=FLOAT,  # or rho
    eps=FLOAT,
    eps_inside_root=FLAG,
    first=ADDRESS,
    second=ADDRESS,
    third=ADDRESS,
    # The step.
    envelope=ADDRESS,
    output=ADDRESS,  # 0 in a set whose output is its estimate
    output_keeps_pace=FLAG,  # as in STEP
    lr=FLOAT,
    gain=FLOAT,  # multiplies the gradient
    keep=FLOAT,  # the share of a value that weight decay leaves
    leak_fraction=FLOAT,
    # The parameter.
    gradient=ADDRESS,
    values=ADDRESS,
    output_trails=FLAG,  # the output stays where it is; otherwise it is set to the values before the step
    lead_seconds=FLOAT,
    beta1_power=FLOAT,
    beta2_power=FLOAT,
    # One for each element, to go with the envelope's other arrays and the leak. If it is 0, the next four fields apply.
    max_rates=ADDRESS,
    low=FLOAT,
    high=FLOAT,
    scale=FLOAT,
    max_rate=FLOAT,
)
SWEPT = record(
    at_bound=INTEGER,  # elements that each limit stopped
    at_rate=INTEGER,
    move=FLOAT,  # the sum of the elements' moves
    squares=FLOAT,
    farthest=FLOAT,  # the greatest distance from a new value to the output before the step
)
sweep_at, swept_at = record_view(SWEEP), record_view(SWEPT)
_word = types.int64


class _Block(NamedTuple):
    first: int
    end: int
    moves: Floats  # the rule's; this and `output` start at element `first`
    output: Floats


def rule_kernel(update: Callable[..., float], real: Real) -> Kernel:
    """The closures here hold only plain functions and constants: anything else would miss Numba's cache."""

    def run_rule(
        address: Address, block_gradient: Address, block_moves: Address, start: int, stop: int, gain: float
    ) -> int:
        job, gradient, moves = sweep_at(address), pointer(block_gradient, real), pointer(block_moves, real)
        moments = Moments(pointer(job.first, real), pointer(job.second, real), pointer(job.third, real))
        k = coefficients(job, job.lr, job.beta1_power, job.beta2_power, real)
        for i in range(stop - start):
            moves[i] = update(gradient[i] * real(gain), start + i, moments, k)
        return 0

    return Kernel(f"{update.__name__}_{real.__name__}", _word(*[_word] * 5, types.float64), run_rule)


def sweep_kernel(real: Real) -> Kernel:
    itemsize = np.dtype(real).itemsize
    count = np.int32 if real is np.float32 else np.int64  # as wide as an element, so that vectors need no packing

    def sweep(address: Address, result: Address, start: int, stop: int) -> int:
        job, swept, moves = sweep_at(address), swept_at(result), pointer(_new_block(), real)
        clear_swept(swept)
        spare, no_output, was_free = pointer(_new_block(), real), _new_block(), False
        for first in range(start, stop, _BLOCK_BYTES // itemsize):
            end, gradient = min(first + _BLOCK_BYTES // itemsize, stop), job.gradient + first * itemsize
            gain = real(job.scale) * real(job.gain)
            if job.max_rates:
                scales = pointer(envelope_at(job.envelope).scale, real)
                for i in range(end - first):
                    spare[i] = pointer(gradient, real)[i] * (scales[first + i] * real(job.gain))
                gradient, gain = location(spare), real(1.0)
            call(job.run_rule, (address, gradient, location(moves), first, end, np.float64(gain)))
            # The loops always read and write an output, since a condition on that would keep them from vectorising.
            output = pointer(job.output + first * itemsize if job.output else no_output, real)
            block = _Block(first, end, moves, output)
            if job.max_rates:
                _move_within_limits(job, swept, block, True, real, count)
            elif not (was_free and _move_freely(job, swept, block, spare, real)):
                stopped = _move_within_limits(job, swept, block, False, real, count)
                was_free = not (stopped or job.output_trails)
        return 0

    return Kernel(f"sweep_{real.__name__}", _word(_word, _word, _word, _word), sweep)


@inlined
def clear_swept(swept: Record) -> None:
    swept.at_bound = swept.at_rate = 0
    swept.move = swept.squares = swept.farthest = 0.0


@inlined
def add_swept(swept: Record, at_bound: int, at_rate: int, move: float, squares: float, farthest: float) -> None:
    swept.at_bound, swept.at_rate = swept.at_bound + at_bound, swept.at_rate + at_rate
    swept.move, swept.squares = swept.move + move, swept.squares + squares
    swept.farthest = max(swept.farthest, farthest)


@inlined
def _flushed(value: float, real: Real) -> float:
    """A decaying value would stick in the denormal range, where arithmetic is slow."""
    return value if abs(value) >= np.finfo(real).tiny else real(0.0)


@inlined
def _move_within_limits(job: Record, swept: Record, block: _Block, by_element: bool, real: Real, count: Any) -> bool:
    """Applies the rule's moves. Returns whether a limit stopped any element."""
    first, end, moves, output = block
    envelope, values = envelope_at(job.envelope), pointer(job.values, real)
    lows, highs, init = pointer(envelope.low, real), pointer(envelope.high, real), pointer(envelope.init, real)
    scales, max_rates = pointer(envelope.scale, real), pointer(job.max_rates, real)
    keep, leak, seconds = real(job.keep), real(job.leak_fraction), real(job.lead_seconds)
    low, high, scale, lead = real(job.low), real(job.high), real(job.scale), real(job.max_rate) * seconds
    trails, keeps_pace = job.output_trails, job.output_keeps_pace
    at_bound = at_rate = count(0)
    move = squares = farthest = real(0.0)
    for i in range(first, end):
        before, old_output = values[i], output[i - first]
        x, shown = before if keep == 1.0 else _flushed(before * keep, real), old_output if trails else before
        if by_element:
            low, high, scale, lead = lows[i], highs[i], scales[i], max_rates[i] * seconds
            x = _flushed(x + (init[i] - x) * leak, real)
        wanted = x - scale * moves[i - first]
        moves[i - first] = x = within_lead(wanted, before, shown, lead, real)
        values[i] = inside = clamped(x, low, high)
        output[i - first] = inside if keeps_pace else shown
        at_rate, at_bound = count(at_rate + (x != wanted)), count(at_bound + (inside != x))
        move, squares = summed(move, inside - before), plus_product(squares, inside - before, inside - before)
        farthest = larger(farthest, abs(inside - shown))
    if at_bound and job.has_momentum:  # it would keep the element pressed against its bound
        momentum = pointer(job.first, real)
        for i in range(first, end):
            momentum[i] = momentum[i] if values[i] == moves[i - first] else real(0.0)
    add_swept(swept, at_bound, at_rate, move, squares, farthest)
    return at_bound + at_rate > 0


@inlined
def _move_freely(job: Record, swept: Record, block: _Block, undo: Floats, real: Real) -> bool:
    """As `_move_within_limits`, with a third of its arithmetic, for a block that is likely to meet no limit.

    If it does meet one, the values are put back and this returns False.
    """
    first, end, moves, output = block
    values, keep, scale, keeps_pace = pointer(job.values, real), real(job.keep), real(job.scale), job.output_keeps_pace
    least, most = real(job.high), real(job.low)
    move = squares = farthest = real(0.0)
    for i in range(first, end):
        undo[i - first] = before = values[i]
        values[i] = x = (before if keep == 1.0 else _flushed(before * keep, real)) - scale * moves[i - first]
        output[i - first] = x if keeps_pace else before
        move, squares = summed(move, x - before), plus_product(squares, x - before, x - before)
        least, most, farthest = smaller(least, x), larger(most, x), larger(farthest, abs(x - before))
    lead = real(job.max_rate) * real(job.lead_seconds)
    if squares < np.inf and farthest < lead and job.low <= least and most <= job.high:
        add_swept(swept, 0, 0, move, squares, farthest)
        return True
    for i in range(first, end):
        values[i] = undo[i - first]
    return False
