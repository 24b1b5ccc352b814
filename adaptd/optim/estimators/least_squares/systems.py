"""The work on whole systems, which costs n³. It pauses every n², so that the engine publishes on time."""

import math

from numba import types

from adaptd.native.jit import Kernel, compiled, inlined
from adaptd.native.memory import Address, Floats, Record, bits_of, call, copy_bytes, from_bits, location
from adaptd.optim.estimators.least_squares import triangular
from adaptd.optim.estimators.least_squares.bounded import pause_if_slow
from adaptd.optim.estimators.least_squares.state import fit_at
from adaptd.optim.estimators.least_squares.triangular import BUNDLE, clear, equation_of, row_of, system_floats
from adaptd.optim.state.records import doubles, learner_at

_UNNOTICED = 1e-4  # a step whose variance is this share of the element's own changes nothing


@inlined
def copy_system(learner: Record, target: Address, source: Address) -> None:
    copy_bytes(target, source, 8 * system_floats(learner.size))


@inlined
def clear_system(learner: Record, system: Address) -> None:
    clear(doubles(system), system_floats(learner.size))


def _merge(address: Address, system: Address, unknowns: int, other: Address, weight: float) -> int:
    learner, gain, rise = learner_at(address), math.sqrt(weight), 0.0
    fit, n = fit_at(learner.estimator), learner.size
    for start in range(0, n, BUNDLE):
        for index in range(start, start + BUNDLE):
            equation, row = equation_of(fit.bundle, unknowns, index - start), row_of(other, n, index)
            clear(equation, unknowns + 1)
            for j in range(index, n):
                equation[j] = gain * row[j]
            equation[unknowns] = gain * row[n] if index < n else 0.0
        rise += from_bits(call(fit.reflect, (system, unknowns, fit.bundle, start)))
        pause_if_slow(learner)
    return bits_of(rise)


@inlined
def merge_wide(learner: Record, system: Address, unknowns: int, other: Address, weight: float) -> float:
    """As `merge`, into a system that has further `unknowns` after the set's."""
    return from_bits(call(fit_at(learner.estimator).merge, (location(learner), system, unknowns, other, weight)))


@inlined
def merge(learner: Record, system: Address, other: Address, weight: float) -> float:
    """Adds `other`, whose information counts `weight` times. Returns the squared error by which the two disagree."""
    return merge_wide(learner, system, learner.size, other, weight)


def _loosen(address: Address, system: Address, variances: Address, weight: float) -> int:
    learner = learner_at(address)
    for i in range(learner.size):
        variance = doubles(variances)[i] * weight
        ratio = variance * triangular.information_of(system, learner.size, i) if variance else 0.0
        if ratio > _UNNOTICED:
            triangular.loosen(system, learner.size, i, 1.0 / (1.0 + ratio), doubles(fit_at(learner.estimator).bundle))
            pause_if_slow(learner)
    return 0


@inlined
def loosen(learner: Record, system: Address, variances: Address, weight: float) -> None:
    """Lets each element take a random step, in a system whose information counts `weight` times.

    An infinite variance drops all that is known of its element.
    """
    call(fit_at(learner.estimator).loosen, (location(learner), system, variances, weight))


@compiled
def correction(learner: Record, point: Floats, with_targets: float, weight: float) -> Floats:
    """How far the open block, at this `weight`, moves a fit that stands at `point`.

    `workspace` holds that fit with the block in it. The block's targets count `with_targets` times: 1 or 0.
    """
    fit, n = fit_at(learner.estimator), learner.size
    move = doubles(fit.other_vector)
    clear(move, n)
    for index in range(n):
        error = with_targets * row_of(fit.span_rows, n, index)[n] - triangular.product(fit.span_rows, n, index, point)
        triangular.add_pull(fit.span_rows, n, index, weight * error, move)
    triangular.variance_along(fit.workspace, n, move, 0)
    triangular.back_substitute(fit.workspace, n, move, move)
    return move


@compiled
def set_diagonal(learner: Record, system: Address, i: int, centre: float, variance: float) -> None:
    """Gives a cleared system the equation of one element alone."""
    row = row_of(system, learner.size, i)
    row[i] = 1.0 / math.sqrt(variance)
    row[learner.size] = row[i] * centre


_word, _float = types.int64, types.float64
MERGE = Kernel("rls_merge", _word(_word, _word, _word, _word, _float), _merge)
LOOSEN = Kernel("rls_loosen", _word(_word, _word, _word, _float), _loosen)
