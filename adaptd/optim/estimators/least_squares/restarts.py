"""Brings the fit into line with what a command did: a move, a freeze, a resume, a doubt or other settings."""

import math

from numba import types

from adaptd.native.jit import Kernel, compiled
from adaptd.native.memory import Address, Record, call, copy_bytes
from adaptd.optim.estimators.interface import Notice
from adaptd.optim.estimators.least_squares import rivals
from adaptd.optim.estimators.least_squares.blocks import Ending
from adaptd.optim.estimators.least_squares.bounded import pause_if_slow
from adaptd.optim.estimators.least_squares.posterior import range_variance, slope_of, take_random_step, widen_priors
from adaptd.optim.estimators.least_squares.solution import move_fit, tame
from adaptd.optim.estimators.least_squares.state import block_at, feature_at, fit_at, shape_of, state_at
from adaptd.optim.estimators.least_squares.systems import copy_system, information_of, loosen, solve
from adaptd.optim.estimators.least_squares.triangular import add_equation, clear, equation_of
from adaptd.optim.state.records import doubles, element, flags, learner_at, prior_at


def _notify(address: Address, notice: int, chosen: Address, knowledge: Address) -> int:
    learner = learner_at(address)
    fit, reopened = fit_at(learner.estimator), False
    state, solution = state_at(fit.fit_state), doubles(fit.solution)
    state.block_s = fit.longest_block_s
    is_doubt = notice == Notice.DOUBTED.value
    for i in range(learner.size):
        flags(fit.anchored)[i] &= not ((notice == Notice.MOVED.value or is_doubt) and flags(chosen)[i])
        prior, is_new = prior_at(learner.priors, i), not flags(fit.anchored)[i]
        if ((flags(chosen)[i] or is_new) and not is_doubt) or not prior.low <= solution[i] <= prior.high:
            solution[i] = tame(element(learner, learner.estimate, i))
        reopened |= is_new
    if state.begun and not reopened and notice != Notice.RESUMED.value:
        return 0

    if not state.begun:
        _begin(learner)
    elif block_at(fit.open_block).rows:
        call(fit.close_block, (address, Ending.CUT.value))
    if notice == Notice.RESUMED.value:
        _stay_where_frozen(learner)
    _reopen(learner, knowledge)
    if is_doubt:
        _allow_any_step(learner, chosen)
    rivals.drop_all(learner)
    call(fit.close_block, (address, Ending.NONE.value))
    return 0


@compiled
def _begin(learner: Record) -> None:
    """Starts from `information`, which is all that is carried over from other settings or an earlier release."""
    fit = fit_at(learner.estimator)
    copy_system(learner, fit.known, fit.information)
    copy_bytes(fit.centres, fit.solution, 8 * learner.size)
    for i in range(learner.features):
        feature_at(fit.features, i).is_known = True
    state_at(fit.fit_state).begun = True


@compiled
def _stay_where_frozen(learner: Record) -> None:
    """Drops the move that was pending when the elements froze, as a gradient rule drops its momentum.

    The rows do not support the frozen values, so the square of that move is added to their variance.
    """
    fit, n = fit_at(learner.estimator), learner.features
    variances = doubles(fit.variances)
    solve(learner, fit.information, fit.vector)
    clear(variances, n)
    for i in range(learner.size):
        move = doubles(fit.solution)[i] - doubles(fit.base)[i] - doubles(fit.vector)[i]
        move_fit(learner, i, move)
        variances[i % n] = max(variances[i % n], move * move)
    for i in range(n):
        variances[i] *= variances[i] * information_of(learner, fit.information, i) > 1.0
    take_random_step(learner, fit.past, fit.variances)


@compiled
def _allow_any_step(learner: Record, chosen: Address) -> None:
    """A declared `std` says how well the first values were known, and not how far they can change."""
    variances = fit_at(learner.estimator).variances
    for i in range(learner.features):
        doubles(variances)[i] = range_variance(learner, i) if flags(chosen)[i] else 0.0
    widen_priors(learner, variances)


@compiled
def _reopen(learner: Record, knowledge: Address) -> None:
    """Replaces what is known of each feature whose elements are not all anchored: by `knowledge`, or by its prior."""
    fit, (n, width) = fit_at(learner.estimator), shape_of(learner)
    clear(doubles(fit.variances), n)
    for i in range(learner.size):
        if not flags(fit.anchored)[i]:
            doubles(fit.variances)[i % n], state_at(fit.fit_state).prior_share = math.inf, 0.0
    for system in (fit.past, fit.known):
        loosen(learner, system, fit.variances, 1.0)
    for i in range(n):
        if doubles(fit.variances)[i]:
            own = feature_at(fit.features, i)
            own.widening = own.wander = own.expected_drift = 0.0
            own.is_known = knowledge != 0 and equation_of(knowledge, n + 1, i)[i] != 0.0
            for at in range(i, learner.size, n):
                flags(fit.anchored)[at], doubles(fit.doubts)[at] = 1, 0.0
                doubles(fit.centres)[at] = doubles(fit.base)[at] = doubles(fit.solution)[at]
    for index in range(n if knowledge else 0):
        equation = doubles(fit.bundle)
        clear(equation, width)  # the targets are 0, since the command's values are the base now
        for i in range(n):
            equation[i] = equation_of(knowledge, n + 1, index)[i] / slope_of(learner, i)
        add_equation(fit.known, n, width, equation)
        pause_if_slow(learner)


NOTIFY = Kernel("rls_notify", types.int64(*[types.int64] * 4), _notify)
