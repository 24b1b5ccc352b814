"""Takes a group of rows into the open block, and lets them move the solution until that block is judged."""

import math

from numba import types

from adaptd.native.jit import Kernel, compiled, inlined
from adaptd.native.memory import Address, Record, call, from_bits
from adaptd.optim.check.inputs import dot
from adaptd.optim.check.rows import Verdict, row_at
from adaptd.optim.estimators.least_squares import rivals
from adaptd.optim.estimators.least_squares.blocks import FIRST_GUESS, Ending
from adaptd.optim.estimators.least_squares.bounded import pause_if_slow
from adaptd.optim.estimators.least_squares.channels import root_weight
from adaptd.optim.estimators.least_squares.contest import vote_on_ousted
from adaptd.optim.estimators.least_squares.errors import least_noise, note_error
from adaptd.optim.estimators.least_squares.model import LEVELS, USUAL
from adaptd.optim.estimators.least_squares.solution import is_behind, update_solution
from adaptd.optim.estimators.least_squares.state import (
    block_at,
    channel_at,
    element_at,
    fit_at,
    ousted_at,
    rival_at,
    state_at,
    sums_at,
)
from adaptd.optim.estimators.least_squares.triangular import BUNDLE, add_equation, equation_of, fade
from adaptd.optim.state.records import doubles, flags, learner_at, param_at, step_at

_OUTDATED = 0.64  # the share of the priors that `forgetting` may leave before they are put back
_LARGEST_ERROR = 1e90


def _absorb(address: Address, step_address: Address, rows: Address, count: int, first: int) -> int:
    learner, step = learner_at(address), step_at(step_address)
    fit, passed = fit_at(learner.estimator), 0
    state, block = state_at(fit.fit_state), block_at(fit.open_block)
    block.seconds += step.sample_seconds
    for i in range(learner.size):
        doubles(fit.point)[i] = doubles(fit.solution)[i] - doubles(fit.base)[i]
    for index in range(count):
        if row_at(rows, index).verdict == Verdict.PASSED.value:
            _take_row(learner, step, row_at(rows, index), index, passed, step.sample_seconds / count)
            passed += 1
    if not passed:
        return 1 if is_behind(learner) else 0
    if fit.forgetting and first == 0:
        _forget(learner)
    block.residual += _add_group(learner, fit.span_rows, passed, 0)
    if fit.forgetting:
        _add_group(learner, fit.past, passed, 0)
    if not state.holds:
        _add_group(learner, fit.information, passed, fit.gains)
    block.calls, state.calls, state.rate_factor = block.calls + 1, state.calls + 1, step.rows / 2 / state.noise

    if fit.rivals and ousted_at(fit.ousted).score > rivals.RETURN_PROOF:
        call(fit.close_block, (address, Ending.RETURN.value))
    elif block.calls >= 2 and block.rows >= fit.block_rows and block.seconds >= 0.999 * state.block_s:
        call(fit.close_block, (address, Ending.WHOLE.value))
    elif block.rows >= max(state.rows - block.rows, 4):  # the first blocks double in length, to measure the noise early
        call(fit.close_block, (address, Ending.SHORT.value))
    elif state.kept < _OUTDATED and 8 * state.calls >= learner.size:
        call(fit.close_block, (address, Ending.NONE.value))
    elif fit.rivals:
        _refit_one_rival(learner)
    update_solution(learner, step)
    return 1


@inlined
def _tame(error: float) -> float:
    return max(-_LARGEST_ERROR, min(error, _LARGEST_ERROR))


@compiled
def _take_row(learner: Record, step: Record, row: Record, index: int, place: int, seconds: float) -> None:
    """Writes the row's equation and its gain in `information` at `place`, and adds it to the block's sums."""
    fit, n = fit_at(learner.estimator), learner.size
    state, block = state_at(fit.fit_state), block_at(fit.open_block)
    channel, sums = channel_at(fit.channels, index), sums_at(fit.channel_sums, index)
    equation, root = equation_of(fit.equations, n, place), math.sqrt(row.weight)
    _write_slopes(learner, step, row, root, place)
    miss = step.clip * root * row.error
    equation[n] = miss + dot(equation, doubles(fit.point), n)
    error, gain = _tame(equation[n] - dot(equation, doubles(fit.mean), n)), 1.0
    sums.moving, sums.targets = sums.moving + row.moving, sums.targets + root * row.target
    sums.target_squares += row.weight * row.target**2
    note_error(fit, channel, sums, error)

    if fit.rivals:
        if rival_at(fit.rivals, 0).blocks:
            theirs = _tame(error - dot(equation, doubles(fit.offsets), n))
            sums.rival_errors, sums.rival_squares = sums.rival_errors + theirs, sums.rival_squares + theirs * theirs
        gain = root_weight(state, channel, sums)
        for i in range(n + 1 if gain != 1.0 else 0):
            equation[i] *= gain
        if ousted_at(fit.ousted).is_kept:
            vote_on_ousted(fit, gain * error, _tame(equation[n] - dot(equation, doubles(fit.ousted_mean), n)), seconds)

    target, squared = gain * root * row.target, (gain * miss) ** 2
    unknown = gain * gain * row.weight * row.prior_variance
    block.rows, block.moving, state.rows = block.rows + 1, block.moving + row.moving, state.rows + 1
    block.errors, block.misses = block.errors + (gain * error) ** 2, block.misses + squared
    block.targets += target * target
    block.unknown, block.impulses = block.unknown + unknown, block.impulses + (squared if row.is_impulse else 0.0)

    least = least_noise(target * target, squared, unknown)
    if not state.noise:
        state.noise = max(FIRST_GUESS * min(squared, unknown), least)
    if fit.forgetting and least > 1e4 * state.noise:  # with `forgetting`, rows keep their weights whatever their size
        state.noise, state.kept, state.calls = least, 0.0, n
    variance = max(state.noise, least)
    if fit.rivals and state.white and squared > USUAL * state.error_power:  # it may be the start of a push
        variance *= squared / (USUAL * state.error_power)
    doubles(fit.gains)[place] = 1.0 / math.sqrt(variance)


@inlined
def _write_slopes(learner: Record, step: Record, row: Record, root: float, place: int) -> None:
    """A frozen or inactive element gets a slope of zero, so that these rows cannot make it leap later on."""
    slopes = equation_of(fit_at(learner.estimator).equations, learner.size, place)
    regressor, frozen = doubles(row.regressor), flags(learner.frozen)
    for index in range(learner.param_count):
        param, gain = param_at(learner.params, index), root if flags(step.active)[index] else 0.0
        for i in range(param.start, param.stop):
            slopes[i] = 0.0 if frozen[i] else gain * regressor[i]


@compiled
def _add_group(learner: Record, system: Address, count: int, gains: Address) -> float:
    """Adds the group's equations, each times its gain if there are any. Returns the rise of the least cost."""
    fit, n, rise = fit_at(learner.estimator), learner.size, 0.0
    for start in range(0, count, BUNDLE):
        is_single = count - start == 1
        for index in range(start, start + (1 if is_single else BUNDLE)):
            source = equation_of(fit.equations, n, min(index, count - 1))
            copy = equation_of(fit.bundle, n, index - start)
            gain = 0.0 if index >= count else doubles(gains)[index] if gains else 1.0
            for j in range(n + 1):
                copy[j] = gain * source[j]
        if is_single:
            rise += add_equation(system, n, doubles(fit.bundle))
        else:
            rise += from_bits(call(fit.reflect, (system, n, fit.bundle, 0)))
        pause_if_slow(learner)
    return rise


@compiled
def _forget(learner: Record) -> None:
    """The prior moves to the solution as rows are forgotten, so an element that no row shows stays where it is."""
    fit = fit_at(learner.estimator)
    if fit.forgetting < 1.0:
        for system in (fit.past, fit.known, fit.information):
            fade(system, learner.size, fit.forgetting)
        state = state_at(fit.fit_state)
        share = 1.0 - fit.forgetting if state.white and (state.has_moved or not learner.row_screen) else 0.0
        state.kept *= fit.forgetting if state.kept > 1e-30 else 0.0
        for i in range(learner.size):
            own = element_at(fit.elements, i)
            own.centre += share * (doubles(fit.solution)[i] - own.centre)
            own.is_known = False


@compiled
def _refit_one_rival(learner: Record) -> None:
    """Each takes n³ operations, so they are spread over the inputs after a block's end."""
    for level in range(1, LEVELS):
        if rival_at(fit_at(learner.estimator).rivals, level).is_due:
            rivals.refit(learner, level)
            return


ABSORB = Kernel("rls_absorb", types.int64(*[types.int64] * 5), _absorb)
