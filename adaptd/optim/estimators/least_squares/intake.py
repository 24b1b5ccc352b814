"""Takes a group of rows into the open block, and lets them move the solution until that block is judged."""

import math

from numba import types

from adaptd.native.jit import Kernel, compiled, inlined
from adaptd.native.memory import Address, Floats, Record, call, copy_bytes, location
from adaptd.optim.check.inputs import dot
from adaptd.optim.check.rows import Verdict, row_at
from adaptd.optim.estimators.least_squares import rivals, sudden
from adaptd.optim.estimators.least_squares.blocks import FIRST_GUESS, Ending
from adaptd.optim.estimators.least_squares.channels import root_weight
from adaptd.optim.estimators.least_squares.contest import vote_on_ousted
from adaptd.optim.estimators.least_squares.errors import least_noise, note_error
from adaptd.optim.estimators.least_squares.model import LEVELS, USUAL
from adaptd.optim.estimators.least_squares.solution import is_behind, predicted, update_solution
from adaptd.optim.estimators.least_squares.state import (
    block_at,
    channel_at,
    feature_at,
    fit_at,
    of_target,
    ousted_at,
    rival_at,
    shape_of,
    state_at,
    sums_at,
)
from adaptd.optim.estimators.least_squares.systems import add_bundle, add_waiting_equations, fade
from adaptd.optim.estimators.least_squares.triangular import BUNDLE, add_equation, back_substitute, equation_of
from adaptd.optim.state.records import doubles, flags, learner_at, param_at, step_at

_OUTDATED = 0.64  # `forgetting` fades the priors too, so they are put back once only this share is left
_LARGEST_ERROR = 1e90
_MOST_SINGLY = 3  # so few equations are added sooner one by one than as a bundle


def _absorb(address: Address, step_address: Address, rows: Address, count: int, first: int) -> int:
    learner, step = learner_at(address), step_at(step_address)
    fit, passed = fit_at(learner.estimator), 0
    state, block = state_at(fit.fit_state), block_at(fit.open_block)
    block.seconds += step.sample_seconds
    is_sudden = sudden.is_proved(learner, rows, count, step.sample_seconds)
    for index in range(0, count, learner.targets):
        passed += row_at(rows, index).verdict == Verdict.PASSED.value
    if not passed or (learner.is_layer and not flags(step.active)[0]):
        return 1 if passed or is_behind(learner) else 0

    if is_sudden:
        sudden.note_step(state, count)
        if sudden.suits_ousted_fit(learner, rows, count):
            call(fit.close_block, (address, Ending.RETURN.value))
            update_solution(learner, step)
            return 1
        if block.rows:
            call(fit.close_block, (address, Ending.CUT.value))
    _take_group(learner, step, rows, count, first == 0)

    if is_sudden:
        call(fit.close_block, (address, Ending.SUDDEN.value))
    elif fit.rivals and ousted_at(fit.ousted).score > rivals.RETURN_PROOF:
        call(fit.close_block, (address, Ending.RETURN.value))
    elif block.calls >= 2 and block.rows >= fit.block_rows and block.seconds >= 0.999 * state.block_s:
        state.sudden_wait = 0
        call(fit.close_block, (address, Ending.WHOLE.value))
    elif block.rows >= max(state.rows - block.rows, 4 * learner.targets):
        call(fit.close_block, (address, Ending.SHORT.value))  # the first blocks double, to measure the noise early
    elif state.kept < _OUTDATED and 8 * state.calls >= learner.features:
        call(fit.close_block, (address, Ending.NONE.value))
    elif fit.rivals:
        _refit_one_rival(learner)
    update_solution(learner, step)
    return 1


@compiled
def _take_group(learner: Record, step: Record, rows: Address, count: int, starts_call: bool) -> None:
    fit, (_, width), equations = fit_at(learner.estimator), shape_of(learner), 0
    state, block = state_at(fit.fit_state), block_at(fit.open_block)
    for index in range(0, count, learner.targets):
        if row_at(rows, index).verdict == Verdict.PASSED.value:
            equation = equation_of(fit.equations, width, equations)
            _write_slopes(learner, step, row_at(rows, index), equation)
            squared = least = 0.0
            for target in range(learner.targets):
                own, lowest = _take_row(learner, step, row_at(rows, index + target), index + target, equation, count)
                squared, least = squared + own / learner.targets, max(least, lowest)
            doubles(fit.gains)[equations] = _provisional_gain(learner, row_at(rows, index), squared, least)
            copy_bytes(
                location(equation_of(fit.waiting_equations, width, block.waiting)), location(equation), 8 * width
            )
            equations, block.waiting = equations + 1, block.waiting + 1
            if block.waiting == BUNDLE:
                add_waiting_equations(learner)
    if fit.forgetting:
        if starts_call:
            _forget(learner)
        _add_group(learner, fit.past, equations, 0)
    if not state.holds:
        shrinkage = _add_group(learner, fit.information, equations, fit.gains)
        if learner.is_layer:
            _move_unbounded(learner, shrinkage)
    block.calls, state.calls = block.calls + 1, state.calls + 1
    state.rate_factor = step.rows * learner.targets / 2 / state.noise


@inlined
def _tame(error: float) -> float:
    return max(-_LARGEST_ERROR, min(error, _LARGEST_ERROR))


@inlined
def _write_slopes(learner: Record, step: Record, row: Record, slopes: Floats) -> None:
    """A frozen or inactive element gets a slope of zero, so that these rows cannot make it leap later on.

    A layer's slopes serve all of its targets, so they stay.
    """
    regressor, frozen, root = doubles(row.regressor), flags(learner.frozen), math.sqrt(row.weight)
    for index in range(learner.param_count):
        param, gain = param_at(learner.params, index), root if flags(step.active)[index] else 0.0
        can_freeze = not learner.is_layer
        for i in range(param.start, min(param.stop, learner.features)):
            slopes[i] = 0.0 if can_freeze and frozen[i] else gain * regressor[i]


@inlined
def _take_row(
    learner: Record, step: Record, row: Record, index: int, equation: Floats, count: int
) -> tuple[float, float]:
    """Writes the row's target into the equation, and adds it to the block's sums.

    Returns its squared error, and the least noise that rounding allows it.
    """
    fit, n, target = fit_at(learner.estimator), learner.features, index if learner.is_layer else 0
    state, block = state_at(fit.fit_state), block_at(fit.open_block)
    channel, sums, root = channel_at(fit.channels, index), sums_at(fit.channel_sums, index), math.sqrt(row.weight)
    miss = step.clip * root * row.error
    equation[n + target] = miss + predicted(learner, equation, target)
    # `mean` dates from the block's start. A layer's errors there would mostly show that the features are new.
    error = _tame(miss if learner.is_layer else equation[n] - dot(equation, doubles(fit.mean), n))
    sums.moving, sums.targets = sums.moving + row.moving, sums.targets + root * row.target
    sums.target_squares += row.weight * row.target**2
    note_error(fit, channel, sums, error)

    gain = equation_gain = 1.0
    if learner.is_layer:
        gain = channel.root_weight or 1.0
    elif fit.rivals:
        if rival_at(fit.rivals, 0).blocks:
            theirs = _tame(error - dot(equation, doubles(fit.offsets), n))
            sums.rival_errors, sums.rival_squares = sums.rival_errors + theirs, sums.rival_squares + theirs * theirs
        gain = equation_gain = root_weight(state, channel, sums)
        for i in range(n + 1 if gain != 1.0 else 0):
            equation[i] *= gain
    if fit.rivals and ousted_at(fit.ousted).is_kept:
        theirs = _tame(equation[n + target] - dot(equation, of_target(learner, fit.ousted_mean, target), n))
        vote_on_ousted(fit, gain * error, gain / equation_gain * theirs, step.sample_seconds / count)

    measured, squared = gain * root * row.target, (gain * miss) ** 2
    unknown = equation_gain**2 * row.weight * row.prior_variance
    block.rows, block.moving, state.rows = block.rows + 1, block.moving + row.moving, state.rows + 1
    block.errors, block.misses = block.errors + (gain * error) ** 2, block.misses + squared
    block.targets += measured * measured
    block.unknown, block.impulses = block.unknown + unknown, block.impulses + (squared if row.is_impulse else 0.0)
    return squared, least_noise(measured * measured, squared, unknown)


@inlined
def _provisional_gain(learner: Record, row: Record, squared: float, least: float) -> float:
    """What the equation is multiplied by in `information`, until its block is judged."""
    fit = fit_at(learner.estimator)
    state = state_at(fit.fit_state)
    if not state.noise:
        state.noise = max(FIRST_GUESS * min(squared, row.weight * row.prior_variance), least)
    if fit.forgetting and least > 1e4 * state.noise:  # far larger rows than before, so the noise level is outdated
        state.noise, state.kept, state.calls = least, 0.0, learner.features
    variance = max(state.noise, least)
    if (
        fit.rivals and state.white and squared > USUAL * state.error_power
    ):  # it may be the start of a push, so it counts less
        variance *= squared / (USUAL * state.error_power)
    return 1.0 / math.sqrt(variance)


@compiled
def _add_group(learner: Record, system: Address, count: int, gains: Address) -> float:
    """Adds the group's equations, each times its gain if there are any. For one, returns `add_equation`'s factor."""
    fit, (n, width), shrinkage = fit_at(learner.estimator), shape_of(learner), 0.0
    start = 0
    while start < count:
        size = BUNDLE if count - start > _MOST_SINGLY else 1
        for index in range(start, start + size):
            source = equation_of(fit.equations, width, min(index, count - 1))
            copy = equation_of(fit.bundle, width, index - start)
            gain = 0.0 if index >= count else doubles(gains)[index] if gains else 1.0
            for j in range(width):
                copy[j] = gain * source[j]
        if size == 1:
            shrinkage = add_equation(system, n, width, doubles(fit.bundle))
        else:
            add_bundle(learner, system, n, fit.bundle, 0)
        start += size
    return shrinkage


@compiled
def _move_unbounded(learner: Record, shrinkage: float) -> None:
    """All targets move along the same gain vector, so this costs n² + nm, where solving for each would cost n²m."""
    fit, (n, width) = fit_at(learner.estimator), shape_of(learner)
    gain = doubles(fit.bundle)  # as `add_equation` left it
    back_substitute(fit.information, n, width, gain)
    for target in range(learner.targets):
        values, error = of_target(learner, fit.unbounded, target), gain[n + target] / shrinkage
        for i in range(n):
            values[i] += error * gain[i]


@compiled
def _forget(learner: Record) -> None:
    """The prior moves to the solution as rows are forgotten, so an element that no row shows stays where it is."""
    fit = fit_at(learner.estimator)
    if fit.forgetting < 1.0:
        for system in (fit.past, fit.known, fit.information):
            fade(learner, system, fit.forgetting)
        state = state_at(fit.fit_state)
        share = 1.0 - fit.forgetting if state.white and (state.has_moved or not learner.row_screen) else 0.0
        state.kept *= fit.forgetting if state.kept > 1e-30 else 0.0
        for i in range(learner.size):
            doubles(fit.centres)[i] += share * (doubles(fit.solution)[i] - doubles(fit.centres)[i])
        for i in range(learner.features):
            feature_at(fit.features, i).is_known = False


@compiled
def _refit_one_rival(learner: Record) -> None:
    """Each takes n³ operations, so they are spread over the inputs after a block's end."""
    for level in range(1, LEVELS):
        if rival_at(fit_at(learner.estimator).rivals, level).is_due:
            rivals.refit(learner, level)
            return


ABSORB = Kernel("rls_absorb", types.int64(*[types.int64] * 5), _absorb)
