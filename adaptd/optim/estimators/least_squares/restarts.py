"""Brings the fit into line with what a command did: a move, a freeze, a resume, a doubt or other settings."""

import math

from numba import types

from adaptd.native.jit import Kernel, compiled
from adaptd.native.memory import Address, Record, call
from adaptd.optim.estimators.interface import Notice
from adaptd.optim.estimators.least_squares import rivals
from adaptd.optim.estimators.least_squares.blocks import Ending
from adaptd.optim.estimators.least_squares.bounded import pause_if_slow
from adaptd.optim.estimators.least_squares.posterior import range_variance, slope_of, take_random_step, widen_priors
from adaptd.optim.estimators.least_squares.solution import move_fit, tame
from adaptd.optim.estimators.least_squares.state import block_at, element_at, fit_at, state_at
from adaptd.optim.estimators.least_squares.systems import copy_system, loosen
from adaptd.optim.estimators.least_squares.triangular import add_equation, equation_of, information_of, solve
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
    """Of a state under other settings or of an earlier release, only `information` is carried over."""
    fit = fit_at(learner.estimator)
    copy_system(learner, fit.known, fit.information)
    for i in range(learner.size):
        own = element_at(fit.elements, i)
        own.centre, own.is_known = doubles(fit.solution)[i], True
    state_at(fit.fit_state).begun = True


@compiled
def _stay_where_frozen(learner: Record) -> None:
    """Drops the move that was pending when the elements froze, as a gradient rule drops its momentum.

    The rows vouch only for where the fit was, so the square of that move is added to the variance.
    """
    fit, n = fit_at(learner.estimator), learner.size
    solve(fit.information, n, doubles(fit.vector))
    for i in range(n):
        move = doubles(fit.solution)[i] - doubles(fit.base)[i] - doubles(fit.vector)[i]
        move_fit(learner, i, move)
        doubles(fit.variances)[i] = move * move if move * move * information_of(fit.information, n, i) > 1.0 else 0.0
    take_random_step(learner, fit.past, fit.variances)


@compiled
def _allow_any_step(learner: Record, chosen: Address) -> None:
    """A declared `std` says how well the first values were known, and not how far they can change."""
    variances = fit_at(learner.estimator).variances
    for i in range(learner.size):
        doubles(variances)[i] = range_variance(learner, i) if flags(chosen)[i] else 0.0
    widen_priors(learner, variances)


@compiled
def _reopen(learner: Record, knowledge: Address) -> None:
    """Replaces what is known of each element that is not anchored: by `knowledge`, or else by its prior."""
    fit, n = fit_at(learner.estimator), learner.size
    for i in range(n):
        doubles(fit.variances)[i] = 0.0 if flags(fit.anchored)[i] else math.inf
    for system in (fit.past, fit.known):
        loosen(learner, system, fit.variances, 1.0)
    for i in range(n):
        own = element_at(fit.elements, i)
        if not flags(fit.anchored)[i]:
            flags(fit.anchored)[i], doubles(fit.doubts)[i] = 1, 0.0
            own.centre = doubles(fit.base)[i] = doubles(fit.solution)[i]
            own.widening = own.wander = own.move_power = own.expected_drift = 0.0
            own.is_known = knowledge != 0 and equation_of(knowledge, n, i)[i] != 0.0
    for index in range(n if knowledge else 0):
        equation = doubles(fit.bundle)
        for i in range(n):
            equation[i] = equation_of(knowledge, n, index)[i] / slope_of(learner, i)
        equation[n] = 0.0  # what is known is about the values that the command brought, which are the base now
        add_equation(fit.known, n, equation)
        pause_if_slow(learner)


NOTIFY = Kernel("rls_notify", types.int64(*[types.int64] * 4), _notify)
