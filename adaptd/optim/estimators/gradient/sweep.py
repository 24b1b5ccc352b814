"""One pass over a run of elements: leak, rule, rate limit and bounds, fused into a loop that vectorises."""

from typing import Any

import numpy as np
from numba import types

from adaptd.native.jit import Kernel
from adaptd.native.memory import Address, Real, plus_product, pointer, record_view, summed
from adaptd.optim.envelope import clamped, envelope_at, within_lead
from adaptd.optim.estimators.gradient.rules import Moments, Rule, coefficients, flushed
from adaptd.optim.records import ADDRESS, FLAG, FLOAT, INTEGER, record

SWEEP = record(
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
    max_rate=ADDRESS,
    lr=FLOAT,
    gain=FLOAT,  # of the gradient
    keep=FLOAT,  # what weight decay leaves
    leak_fraction=FLOAT,
    lead_seconds=FLOAT,
    # The parameter.
    beta1_power=FLOAT,
    beta2_power=FLOAT,
    low=FLOAT,  # these three for the plain loop
    high=FLOAT,
    scale=FLOAT,
    # What the loop adds to.
    at_bound=INTEGER,
    at_rate=INTEGER,
    move=FLOAT,
    squares=FLOAT,
)
sweep_at = record_view(SWEEP)


def sweep_kernel(name: str, rule: Rule, real: Real, plain: bool) -> Kernel:
    """Specialises the loop, so that it holds no branch and touches only the arrays that it needs.

    The closure holds only plain functions and constants: anything else would miss Numba's cache.
    """
    update, has_momentum, decays = rule.update, rule.has_momentum, rule.decays
    count = np.int32 if real is np.float32 else np.int64  # as wide as an element, so that vectors need no packing

    def sweep(address: Address, envelope_address: Address, start: int, stop: int) -> int:
        """Returns whether any value changed."""
        job, envelope = sweep_at(address), envelope_at(envelope_address)
        gradient, values = pointer(job.gradient, real), pointer(job.values, real)
        moments = Moments(pointer(job.first, real), pointer(job.second, real), pointer(job.third, real))
        output, init = pointer(job.output, real), pointer(envelope.init, real)
        lows, highs = pointer(envelope.low, real), pointer(envelope.high, real)
        scales, max_rate = pointer(envelope.scale, real), pointer(job.max_rate, real)
        gain, keep, leak, lead = real(job.gain), real(job.keep), real(job.leak_fraction), real(job.lead_seconds)
        k = coefficients(job, job.lr, job.beta1_power, job.beta2_power, real)
        low, high, scale = real(job.low), real(job.high), real(job.scale)
        at_bound = at_rate = moved = count(0)
        move: Any = k.zero
        squares: Any = k.zero
        for i in range(start, stop):
            x = before = values[i]
            if decays:
                x = flushed(x * keep, k)
            if not plain:
                low, high, scale = lows[i], highs[i], scales[i]
                x = flushed(x + (init[i] - x) * leak, k)
            x -= scale * update(gradient[i] * (scale * gain), i, moments, k)
            if not plain:
                wanted, x = x, within_lead(x, before, output[i], max_rate[i] * lead)
                at_rate = count(at_rate + (x != wanted))
            inside = clamped(x, low, high)
            if has_momentum:
                moments.first[i] = moments.first[i] if inside == x else k.zero
            values[i] = inside
            at_bound = count(at_bound + (inside != x))
            moved = count(moved + (inside != before))
            move = summed(move, inside - before)
            squares = plus_product(squares, inside - before, inside - before)
        job.at_bound += at_bound
        job.at_rate += at_rate
        job.move += move
        job.squares += squares
        return 1 if moved else 0

    return Kernel(name, types.int64(types.int64, types.int64, types.int64, types.int64), sweep)
