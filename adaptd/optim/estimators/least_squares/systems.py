"""The work on whole systems, which costs n³. It pauses every n², so that the engine publishes on time."""

import math

from numba import types

from adaptd.native.jit import Kernel, compiled, inlined
from adaptd.native.memory import Address, Floats, Record, bits_of, call, copy_bytes, from_bits, location
from adaptd.optim.estimators.least_squares import triangular
from adaptd.optim.estimators.least_squares.bounded import pause_if_slow
from adaptd.optim.estimators.least_squares.state import block_at, fit_at, of_target, shape_of, target_weight
from adaptd.optim.estimators.least_squares.triangular import BUNDLE, clear, equation_of, row_of, system_floats
from adaptd.optim.state.records import doubles, learner_at

_UNNOTICED = 1e-4  # a step whose variance is this share of the element's own changes nothing


@inlined
def copy_system(learner: Record, target: Address, source: Address) -> None:
    copy_bytes(target, source, 8 * system_floats(*shape_of(learner)))


@inlined
def clear_system(learner: Record, system: Address) -> None:
    clear(doubles(system), system_floats(*shape_of(learner)))


@inlined
def fade(learner: Record, system: Address, kept: float) -> None:
    triangular.fade(system, *shape_of(learner), kept)


@inlined
def freedom_of(learner: Record, system: Address) -> int:
    """How many of its rows a fit can match exactly."""
    return triangular.rank_of(system, *shape_of(learner)) * learner.targets


@inlined
def information_of(learner: Record, system: Address, i: int) -> float:
    return triangular.information_of(system, shape_of(learner)[1], i)


@compiled
def solve(learner: Record, system: Address, values: Address) -> None:
    for target in range(learner.targets):
        triangular.solve(system, *shape_of(learner), target, of_target(learner, values, target))
        pause_if_slow(learner)


@compiled
def variance_of(learner: Record, system: Address, i: int) -> float:
    """Leaves the solution of Rᵀ w = (the unit vector i) in `vector`."""
    unit = doubles(fit_at(learner.estimator).vector)
    clear(unit, learner.features)
    unit[i] = 1.0
    return min(triangular.variance_along(system, *shape_of(learner), unit, i), 1e250)


@compiled
def add_bundle(learner: Record, system: Address, unknowns: int, equations: Address, start: int) -> float:
    """As `triangular.REFLECT`. Returns by how much the least cost has risen."""
    width, rise = unknowns + learner.targets, 0.0
    call(fit_at(learner.estimator).reflect, (system, unknowns, width, equations, start))
    for target in range(learner.targets):
        rise += target_weight(learner, target) * triangular.column_square(equations, width, unknowns + target)
    pause_if_slow(learner)
    return rise


@compiled
def add_waiting_equations(learner: Record) -> None:
    """Makes the open block's system whole."""
    fit, (n, width) = fit_at(learner.estimator), shape_of(learner)
    block = block_at(fit.open_block)
    if block.waiting:
        clear(equation_of(fit.waiting_equations, width, block.waiting), (BUNDLE - block.waiting) * width)
        block.residual += add_bundle(learner, fit.span_rows, n, fit.waiting_equations, 0)
        block.waiting = 0


def _merge(address: Address, system: Address, unknowns: int, other: Address, weight: float) -> int:
    learner, gain, rise = learner_at(address), math.sqrt(weight), 0.0
    fit, (n, width) = fit_at(learner.estimator), shape_of(learner)
    for start in range(0, n, BUNDLE):
        clear(doubles(fit.bundle), BUNDLE * (unknowns + learner.targets))
        for index in range(start, min(start + BUNDLE, n)):
            equation, row = (
                equation_of(fit.bundle, unknowns + learner.targets, index - start),
                row_of(other, width, index),
            )
            for j in range(index, n):
                equation[j] = gain * row[j]
            for target in range(learner.targets):
                equation[unknowns + target] = gain * row[n + target]
        rise += add_bundle(learner, system, unknowns, fit.bundle, start)
    return bits_of(rise)


@inlined
def merge_wide(learner: Record, system: Address, unknowns: int, other: Address, weight: float) -> float:
    """As `merge`, into a system that has further `unknowns` after the set's."""
    return from_bits(call(fit_at(learner.estimator).merge, (location(learner), system, unknowns, other, weight)))


@inlined
def merge(learner: Record, system: Address, other: Address, weight: float) -> float:
    """Adds `other`, whose information counts `weight` times. Returns the squared error by which the two disagree."""
    return merge_wide(learner, system, learner.features, other, weight)


def _loosen(address: Address, system: Address, variances: Address, weight: float) -> int:
    learner = learner_at(address)
    spare = doubles(fit_at(learner.estimator).bundle)
    for i in range(learner.features):
        variance = doubles(variances)[i] * weight
        ratio = variance * information_of(learner, system, i) if variance else 0.0
        if ratio > _UNNOTICED:
            triangular.loosen(system, *shape_of(learner), i, 1.0 / (1.0 + ratio), spare)
            pause_if_slow(learner)
    return 0


@inlined
def loosen(learner: Record, system: Address, variances: Address, weight: float) -> None:
    """Lets each feature's elements take a random step, in a system whose information counts `weight` times.

    An infinite variance drops all that is known of them.
    """
    call(fit_at(learner.estimator).loosen, (location(learner), system, variances, weight))


@compiled
def correction(learner: Record, point: Floats, target: int, weight: float) -> Floats:
    """How far the open block, at this `weight`, moves one target's values if they stand at `point`.

    `workspace` holds that fit with the block in it.
    """
    fit, (n, width) = fit_at(learner.estimator), shape_of(learner)
    move = doubles(fit.other_vector)
    clear(move, n)
    for index in range(n):
        error = row_of(fit.span_rows, width, index)[n + target]
        error -= triangular.product(fit.span_rows, n, width, index, point)
        triangular.add_pull(fit.span_rows, n, width, index, weight * error, move)
    triangular.variance_along(fit.workspace, n, width, move, 0)
    triangular.back_substitute(fit.workspace, n, width, move)
    return move


@compiled
def set_diagonal(learner: Record, system: Address, i: int, variance: float) -> Floats:
    """Gives a cleared system the equation that one feature's elements are 0, and returns that row."""
    row = row_of(system, shape_of(learner)[1], i)
    row[i] = 1.0 / math.sqrt(max(1e-250, min(variance, 1e250)))
    return row


_word, _float = types.int64, types.float64
MERGE = Kernel("rls_merge", _word(_word, _word, _word, _word, _float), _merge)
LOOSEN = Kernel("rls_loosen", _word(_word, _word, _word, _float), _loosen)
