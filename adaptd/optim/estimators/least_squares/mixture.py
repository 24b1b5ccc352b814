"""Joins the fit, its rivals and the side fits into the values that are published, and the doubts about them."""

import math

from adaptd.native.jit import compiled
from adaptd.native.memory import Record
from adaptd.optim.estimators.least_squares import hindsight
from adaptd.optim.estimators.least_squares.bounded import pause_if_slow
from adaptd.optim.estimators.least_squares.model import LEVELS, PROOF
from adaptd.optim.estimators.least_squares.posterior import find_posterior, range_variance, slope_of
from adaptd.optim.estimators.least_squares.state import (
    feature_at,
    fit_at,
    of_target,
    offsets_of,
    rival_at,
    shape_of,
    state_at,
)
from adaptd.optim.estimators.least_squares.systems import copy_system, information_of, loosen
from adaptd.optim.estimators.least_squares.triangular import clear, product, row_of
from adaptd.optim.screen.rows import has_moved_slowly, only_scatters
from adaptd.optim.state.records import doubles, prior_at

# An element differs from zero if it does so by four of its stds, and by a noticeable part of its range.
_DISTINCT, _NEXT_TO_ZERO = 4.0**2, 0.02**2


@compiled
def mix(learner: Record) -> None:
    """Starts `information` again from `posterior`, moved to the mean of the fit and its rivals by their odds."""
    fit, (n, width) = fit_at(learner.estimator), shape_of(learner)
    state, move, doubts, total = state_at(fit.fit_state), doubles(fit.vector), doubles(fit.doubts), 1.0
    clear(move, learner.size)
    clear(doubts, learner.size)
    for level in range(LEVELS if fit.rivals else 0):
        rival, offset = rival_at(fit.rivals, level), doubles(offsets_of(learner, level))
        if rival.votes or (rival.blocks and level == 0 and rival.first_weight < 0.5):
            odds = math.exp(min(rival.score - PROOF / 2, 20.0))
            # The rival of level 0 may be a push, which is sat out: it widens `std`, but moves nothing.
            total += odds if level else 0.0
            for i in range(learner.size):
                move[i] += odds * offset[i] if level else 0.0
                doubts[i] += odds / (1.0 + odds) * offset[i] ** 2
    for i in range(learner.size):
        move[i] /= total
    if fit.side_fits:
        hindsight.correct(learner, move)
    copy_system(learner, fit.information, fit.posterior)
    for target in range(learner.targets):
        for index in range(n):
            shift = product(fit.information, n, width, index, of_target(learner, fit.vector, target))
            row_of(fit.information, width, index)[n + target] += shift
        pause_if_slow(learner)
    for i in range(learner.size):
        doubles(fit.unbounded)[i] = doubles(fit.mean)[i] + move[i]
    state.kept, state.calls, state.holds = 1.0, 0, False
    state.has_moved |= learner.is_layer
    if learner.row_screen and not state.has_moved:
        _hold_while_parked(learner)


@compiled
def _hold_while_parked(learner: Record) -> None:
    """Keeps a machine that starts parked from learning zeros.

    Its measured speeds and accelerations are only sensor noise, so a mass or a friction would be fitted as zero. While
    that is so for every such column, the elements whose bounds rule out a change of sign are kept at their priors.
    """
    fit, n = fit_at(learner.estimator), learner.size
    state, variances = state_at(fit.fit_state), doubles(fit.variances)
    state.has_moved = has_moved_slowly(learner)
    for i in range(n):
        own, prior = feature_at(fit.features, i), prior_at(learner.priors, i)
        information, scatters = information_of(learner, fit.posterior, i), only_scatters(learner, i)
        from_prior = doubles(fit.centres)[i] / (information * (prior.std * slope_of(learner, i)) ** 2)
        from_rows = doubles(fit.base)[i] + doubles(fit.mean)[i] - from_prior
        chance = _DISTINCT / information + _NEXT_TO_ZERO * range_variance(learner, i)
        state.has_moved |= scatters and from_rows**2 > chance
        own.is_held = scatters and not prior.low < 0.0 < prior.high
    for i in range(n):
        own = feature_at(fit.features, i)
        own.is_held &= not state.has_moved
        variances[i] = math.inf if own.is_held else 0.0
        state.holds |= own.is_held
    if state.holds:
        copy_system(learner, fit.workspace, fit.past)
        loosen(learner, fit.workspace, fit.variances, 1.0)
        find_posterior(learner, fit.information, fit.workspace)
        for i in range(n):
            doubles(fit.doubts)[i] = 0.0
