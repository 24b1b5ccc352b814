"""One pass over a run of elements, a block at a time: the rule, and then decay, leak, rate limit and bounds.

A block stays in the first-level cache between its two loops. As one loop they are a third slower, since all of the
second then waits for the rule's root and division, and each rule would need its own copy of the second.
"""

from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np
from numba import types

from adaptd.native.jit import Kernel
from adaptd.native.memory import (
    Address,
    Real,
    call,
    larger,
    location,
    plus_product,
    pointer,
    record_view,
    summed,
)
from adaptd.native.stack import stack_table
from adaptd.optim.envelope.limits import approach, clamped, envelope_at, within_lead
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
    gradient=ADDRESS,
    values=ADDRESS,
    output=ADDRESS,
    output_keeps_pace=FLAG,  # as in STEP
    envelope=ADDRESS,
    max_rates=ADDRESS,
    lr=FLOAT,
    gain=FLOAT,  # of the gradient
    keep=FLOAT,  # what weight decay leaves
    leak_fraction=FLOAT,
    lead_seconds=FLOAT,
    # The parameter.
    beta1_power=FLOAT,
    beta2_power=FLOAT,
    low=FLOAT,  # these four unless the limits are VARIED
    high=FLOAT,
    scale=FLOAT,
    max_rate=FLOAT,
)
# What a sweep did. With RATE and ARRIVED, the greatest distance from an element to its output replaces `changed`.
SWEPT = record(at_bound=INTEGER, at_rate=INTEGER, changed=FLAG, move=FLOAT, squares=FLOAT, farthest=FLOAT)
sweep_at, swept_at = record_view(SWEEP), record_view(SWEPT)
_word = types.int64


class Limits(Enum):
    """What a sweep has to read, and to keep to."""

    BOUNDS = "bounds"  # one `low`, `high` and `scale` for the parameter
    RATE = "rate"  # and one `max_rate`
    ARRIVED = "arrived"  # the same for a step with `output_arrives`; it moves the output too
    VARIED = "varied"  # arrays of all four, and the leak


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


def sweep_kernel(limits: Limits, real: Real) -> Kernel:
    has_rate, has_arrived, is_varied = limits is Limits.RATE, limits is Limits.ARRIVED, limits is Limits.VARIED
    itemsize, tiny = np.dtype(real).itemsize, np.finfo(real).tiny
    count: Any = np.int32 if real is np.float32 else np.int64  # as wide as an element, so that vectors need no packing

    def sweep(address: Address, result: Address, start: int, stop: int) -> int:
        job, envelope, zero = sweep_at(address), envelope_at(sweep_at(address).envelope), real(0.0)
        values, output, init = pointer(job.values, real), pointer(job.output, real), pointer(envelope.init, real)
        lows, highs = pointer(envelope.low, real), pointer(envelope.high, real)
        scales, max_rates = pointer(envelope.scale, real), pointer(job.max_rates, real)
        gain, keep, leak, seconds = real(job.gain), real(job.keep), real(job.leak_fraction), real(job.lead_seconds)
        low, high, scale, lead = real(job.low), real(job.high), real(job.scale), real(job.max_rate) * seconds
        keeps_pace, block = job.output_keeps_pace, pointer(_new_block(), real)
        at_bound = at_rate = changed = 0
        move = squares = 0.0
        farthest: Any = zero
        for first in range(start, stop, _BLOCK_BYTES // itemsize):
            end, gradient = min(first + _BLOCK_BYTES // itemsize, stop), job.gradient + first * itemsize
            if is_varied:
                scaled = pointer(_new_block(), real)
                for i in range(end - first):
                    scaled[i] = pointer(gradient, real)[i] * (scales[first + i] * gain)
                gradient = location(scaled)
            call(
                job.run_rule,
                (address, gradient, location(block), first, end, 1.0 if is_varied else np.float64(scale * gain)),
            )

            bounded = limited = moved = count(0)
            block_move: Any = zero
            block_squares: Any = zero
            for i in range(first, end):
                x = before = shown = values[i]
                if keep != 1.0:
                    x = x * keep if abs(x * keep) >= tiny else zero
                if is_varied:
                    low, high, scale, lead = lows[i], highs[i], scales[i], max_rates[i] * seconds
                    x += (init[i] - x) * leak
                    x = x if abs(x) >= tiny else zero
                x = wanted = x - scale * block[i - first]
                if has_arrived:
                    x = approach(before, x, lead, real)
                elif has_rate or is_varied:
                    shown = output[i]
                    x = within_lead(x, before, shown, lead, real)
                block[i - first] = x
                values[i] = inside = clamped(x, low, high)
                if has_arrived:
                    output[i] = inside if keeps_pace else before
                if has_arrived or has_rate or is_varied:
                    limited = count(limited + (x != wanted))
                if has_arrived or has_rate:
                    farthest = larger(farthest, abs(inside - shown))
                else:
                    moved = count(moved + (inside != before))
                bounded = count(bounded + (inside != x))
                block_move = summed(block_move, inside - before)
                block_squares = plus_product(block_squares, inside - before, inside - before)
            if bounded and job.has_momentum:  # or it would keep the element pressed against its bound
                momentum = pointer(job.first, real)
                for i in range(first, end):
                    momentum[i] = momentum[i] if values[i] == block[i - first] else zero
            at_bound, at_rate, changed = at_bound + bounded, at_rate + limited, changed + moved
            move, squares = move + block_move, squares + block_squares
        swept = swept_at(result)
        swept.at_bound, swept.at_rate, swept.changed = at_bound, at_rate, changed != 0
        swept.move, swept.squares, swept.farthest = move, squares, farthest
        return 0

    return Kernel(f"sweep_{limits.value}_{real.__name__}", _word(_word, _word, _word, _word), sweep)
