"""One pass over a set's elements: leak, rule, rate limit and bounds."""

from typing import Any

import numpy as np
from numba import types

from adaptd.native.jit import Kernel, compiled
from adaptd.native.memory import Address, Real, Record, plus_product, pointer, summed
from adaptd.optim.envelope import approach, clamped
from adaptd.optim.records import learner_at, param_at, param_state_at, progress_at
from adaptd.optim.rules import Moments, Rule, coefficients, flushed


@compiled
def _count_step(state: Record, learner: Record) -> None:
    state.t += 1
    state.steps += 1
    # Below this a power no longer shows in 1 - power, and it would go on to become denormal.
    state.beta1_power = state.beta1_power * learner.beta1 if state.beta1_power > 1e-20 else 0.0
    state.beta2_power = state.beta2_power * learner.beta2 if state.beta2_power > 1e-20 else 0.0


@compiled
def _tally(state: Record, at_bound: int, at_rate: int, move: float, squares: float) -> None:
    state.at_bound += at_bound
    state.at_rate += at_rate
    state.step_squares += min(squares, 1e200)
    if move != 0.0 and abs(move) < np.inf:
        state.reversals += move * state.last_move < 0.0
        state.last_move = move


def sweep_kernel(name: str, rule: Rule, real: Real, plain: bool) -> Kernel:
    """Specialises the loop, so that it holds no branch and touches only the arrays that it needs.

    The closure holds only plain functions and constants: anything else would miss Numba's cache.
    """
    update, has_momentum, decays = rule.update, rule.has_momentum, rule.decays
    count = np.int32 if real is np.float32 else np.int64  # as wide as an element, so that vectors need no packing

    def sweep(address: Address, gradient_address: Address) -> int:
        """Returns whether any element of the estimate changed."""
        learner = learner_at(address)
        progress = progress_at(learner.progress)
        gradient, estimate = pointer(gradient_address, real), pointer(learner.estimate, real)
        moments = Moments(pointer(learner.first, real), pointer(learner.second, real), pointer(learner.third, real))
        output, init = pointer(learner.output, real), pointer(learner.init, real)
        lows, highs = pointer(learner.low, real), pointer(learner.high, real)
        scales, max_rate = pointer(learner.scale, real), pointer(learner.max_rate, real)
        gain, pull, lead = real(learner.gain), real(learner.pull), real(learner.lead)
        keep = real(1.0 - progress.lr * learner.weight_decay)
        changed, all_squares = False, 0.0
        for index in range(learner.param_count):
            param, state = param_at(learner.params, index), param_state_at(learner.param_states, index)
            if not param.active:
                continue
            _count_step(state, learner)
            k = coefficients(learner, progress.lr, state, real)
            low, high, scale = real(param.low), real(param.high), real(param.scale)
            at_bound = at_rate = moved = count(0)
            move: Any = k.zero
            squares: Any = k.zero
            for i in range(param.start, param.stop):
                x = before = estimate[i]
                if decays:
                    x = flushed(x * keep, k)
                if not plain:
                    low, high, scale = lows[i], highs[i], scales[i]
                    x = flushed(x + (init[i] - x) * pull, k)
                x -= scale * update(gradient[i] * (scale * gain), i, moments, k)
                if not plain:
                    # A lead that an earlier step earned stays, or a second sender would cancel the first.
                    wanted, x = x, approach(output[i], x, max(max_rate[i] * lead, abs(before - output[i])))
                    at_rate = count(at_rate + (x != wanted))
                inside = clamped(x, low, high)
                if has_momentum:
                    moments.first[i] = moments.first[i] if inside == x else k.zero
                estimate[i] = inside
                at_bound = count(at_bound + (inside != x))
                moved = count(moved + (inside != before))
                move = summed(move, inside - before)
                squares = plus_product(squares, inside - before, inside - before)
            _tally(state, int(at_bound), int(at_rate), np.float64(move), np.float64(squares))
            changed |= moved != 0
            all_squares += squares
        progress.step_norm = np.sqrt(min(all_squares, 1e200))
        return 1 if changed else 0

    return Kernel(name, types.int64(types.int64, types.int64), sweep)
