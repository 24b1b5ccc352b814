"""Joins the priors and the rows into the fit, and the fit and its rivals into what is published."""

import math

from numba import types

from adaptd.native.jit import Kernel, compiled, inlined
from adaptd.native.memory import Address, Record, call, location
from adaptd.optim.estimators.least_squares.bounded import pause_if_slow
from adaptd.optim.estimators.least_squares.model import LEVELS, PROOF
from adaptd.optim.estimators.least_squares.state import (
    element_at,
    fit_at,
    rival_at,
    state_at,
    vector_of,
)
from adaptd.optim.estimators.least_squares.systems import clear_system, copy_system, loosen, merge, set_diagonal
from adaptd.optim.estimators.least_squares.triangular import clear, information_of, shift, solve, variance_along
from adaptd.optim.screen.rows import has_moved_slowly, only_scatters
from adaptd.optim.state.records import doubles, learner_at, prior_at

# An element differs from zero if it does so by four of its stds, and by a noticeable part of its range.
_DISTINCT, _NEXT_TO_ZERO = 4.0**2, 0.02**2


@inlined
def slope_of(learner: Record, i: int) -> float:
    """How much an element changes for a unit of what its `std` is given in: 1, or with `log` its value."""
    return doubles(fit_at(learner.estimator).solution)[i] if prior_at(learner.priors, i).log else 1.0


@inlined
def range_variance(learner: Record, i: int) -> float:
    """That of an element of which only the bounds are known."""
    return (prior_at(learner.priors, i).span / 4 * slope_of(learner, i)) ** 2


@compiled
def _set_prior(learner: Record, system: Address, i: int) -> None:
    """A `log` element's prior is normal in the logarithm, and is linearised at the solution."""
    fit, prior = fit_at(learner.estimator), prior_at(learner.priors, i)
    own, slope = element_at(fit.elements, i), slope_of(learner, i)
    centre = slope * (1.0 + math.log(own.centre / slope)) if prior.log else own.centre
    variance = (prior.std**2 + own.widening) * slope**2
    set_diagonal(learner, system, i, centre - doubles(fit.base)[i], max(1e-250, min(variance, 1e250)))


@inlined
def row_weight(fit: Record) -> float:
    """What the information of stored rows is multiplied by."""
    return 1.0 / state_at(fit.fit_state).noise if state_at(fit.fit_state).noise else 0.0


def _find_posterior(address: Address, system: Address, rows: Address) -> int:
    learner = learner_at(address)
    fit, any_known = fit_at(learner.estimator), False
    clear_system(learner, system)
    for i in range(learner.size):
        any_known |= information_of(fit.known, learner.size, i) > 0.0
        if not element_at(fit.elements, i).is_known:
            _set_prior(learner, system, i)
    if any_known:
        merge(learner, system, fit.known, 1.0)
    merge(learner, system, rows, row_weight(fit))
    return 0


@inlined
def find_posterior(learner: Record, system: Address, rows: Address) -> None:
    """Fills `system` with the priors, what commands brought, and `rows`."""
    call(fit_at(learner.estimator).find_posterior, (location(learner), system, rows))


@compiled
def take_random_step(learner: Record, rows: Address, variances: Address) -> None:
    """Lets the values take a random step, in `rows` and in what commands brought."""
    fit = fit_at(learner.estimator)
    loosen(learner, rows, variances, row_weight(fit))
    loosen(learner, fit.known, variances, 1.0)
    for i in range(learner.size):
        if doubles(variances)[i]:
            element_at(fit.elements, i).is_known = False


@compiled
def widen_priors(learner: Record, variances: Address) -> None:
    """A step makes a narrow prior wider, up to what the bounds alone say, or without bounds what the value needs."""
    fit = fit_at(learner.estimator)
    for i in range(learner.size):
        prior, own = prior_at(learner.priors, i), element_at(fit.elements, i)
        widening = own.widening + doubles(variances)[i] / slope_of(learner, i) ** 2
        distance = doubles(fit.solution)[i] - own.centre
        widest = max(prior.span / 4, 0.0 if prior.log else abs(distance) / 4)
        own.widening = max(0.0, min(widening, widest**2 - prior.std**2))


@compiled
def refresh(learner: Record) -> None:
    """Makes `posterior`, `mean` and the variances anew."""
    fit, n = fit_at(learner.estimator), learner.size
    find_posterior(learner, fit.posterior, fit.past)
    solve(fit.posterior, n, doubles(fit.mean))
    for i in range(n):
        clear(doubles(fit.vector), n)
        doubles(fit.vector)[i] = 1.0
        element_at(fit.elements, i).variance = min(variance_along(fit.posterior, n, doubles(fit.vector), i), 1e250)
        if i % 8 == 7:
            pause_if_slow(learner)


@compiled
def mix(learner: Record) -> None:
    """Starts `information` again from `posterior`, moved to the mean of the fit and its rivals by their odds."""
    fit, n = fit_at(learner.estimator), learner.size
    state, move, doubts, total = state_at(fit.fit_state), doubles(fit.vector), doubles(fit.doubts), 1.0
    clear(move, n)
    clear(doubts, n)
    for level in range(LEVELS if fit.rivals else 0):
        rival, offset = rival_at(fit.rivals, level), doubles(vector_of(learner, fit.offsets, level))
        if rival.votes or (rival.blocks and level == 0 and rival.first_weight < 0.5):
            odds = math.exp(min(rival.score - PROOF / 2, 20.0))
            # The rival of level 0 may be a push, which is sat out: it widens `std`, but moves nothing.
            total += odds if level else 0.0
            for i in range(n):
                move[i] += odds * offset[i] if level else 0.0
                doubts[i] += odds / (1.0 + odds) * offset[i] ** 2
    for i in range(n):
        move[i] /= total
        if fit.rivals and prior_at(learner.priors, i).drift < 0:
            # A trend beyond the std is the fit's lag behind a drift. The drift may have ended, so half is made up.
            trend, variance = doubles(fit.trend)[i], element_at(fit.elements, i).variance
            move[i] += (trend - variance / trend) / 2 if trend * trend > variance else 0.0
            doubts[i] += trend * trend
    copy_system(learner, fit.information, fit.posterior)
    shift(fit.information, n, move)
    state.kept, state.calls, state.holds = 1.0, 0, False
    if learner.row_screen and not state.has_moved:
        _hold_while_parked(learner)


@compiled
def _hold_while_parked(learner: Record) -> None:
    """Keeps a machine that starts parked from learning zeros.

    Its speeds and accelerations are sensor noise, which the target does not follow, so their elements fit as zero.
    While all columns that only scatter about zero fit so, those of them that cannot change sign stay at their prior.
    """
    fit, n = fit_at(learner.estimator), learner.size
    state, variances = state_at(fit.fit_state), doubles(fit.variances)
    state.has_moved = has_moved_slowly(learner)
    for i in range(n):
        own, prior = element_at(fit.elements, i), prior_at(learner.priors, i)
        information, scatters = information_of(fit.posterior, n, i), only_scatters(learner, i)
        from_prior = own.centre / (information * (prior.std * slope_of(learner, i)) ** 2)
        from_rows = doubles(fit.base)[i] + doubles(fit.mean)[i] - from_prior
        chance = _DISTINCT / information + _NEXT_TO_ZERO * range_variance(learner, i)
        state.has_moved |= scatters and from_rows**2 > chance
        own.is_held = scatters and not prior.low < 0.0 < prior.high
    for i in range(n):
        own = element_at(fit.elements, i)
        own.is_held &= not state.has_moved
        variances[i] = math.inf if own.is_held else 0.0
        state.holds |= own.is_held
    if state.holds:
        copy_system(learner, fit.workspace, fit.past)
        loosen(learner, fit.workspace, fit.variances, 1.0)
        find_posterior(learner, fit.information, fit.workspace)
        for i in range(n):
            doubles(fit.doubts)[i] = doubles(fit.trend)[i] = 0.0


_word = types.int64
FIND_POSTERIOR = Kernel("rls_find_posterior", _word(_word, _word, _word), _find_posterior)
