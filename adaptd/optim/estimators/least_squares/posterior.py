"""Joins the priors and the rows into the fit."""

import math

from numba import types

from adaptd.native.jit import Kernel, compiled, inlined
from adaptd.native.memory import Address, Record, call, location
from adaptd.optim.estimators.least_squares.bounded import pause_if_slow
from adaptd.optim.estimators.least_squares.state import (
    feature_at,
    fit_at,
    of_target,
    shape_of,
    state_at,
    target_weight,
)
from adaptd.optim.estimators.least_squares.systems import (
    clear_system,
    loosen,
    merge,
    set_diagonal,
    solve,
    variance_of,
)
from adaptd.optim.estimators.least_squares.triangular import row_of
from adaptd.optim.state.records import doubles, learner_at, prior_at

_FAR_OFF = 2.0  # a prior whose variance changes by this factor needs a new fit at once


@inlined
def slope_of(learner: Record, i: int) -> float:
    """How much an element changes for a unit of what its `std` is given in: 1, or with `log` its value."""
    return doubles(fit_at(learner.estimator).solution)[i] if prior_at(learner.priors, i).log else 1.0


@inlined
def range_variance(learner: Record, i: int) -> float:
    """That of an element of which only the bounds are known."""
    return (prior_at(learner.priors, i).span / 4 * slope_of(learner, i)) ** 2


@inlined
def prior_share(state: Record) -> float:
    """The factor on a layer's prior variance. Until it is learned, no target's prior is narrower than declared."""
    return state.prior_share or state.largest_weight or 1.0


@inlined
def _first_variance(learner: Record, i: int) -> float:
    """The prior's before any change widened it, in the units of `std`."""
    return prior_share(state_at(fit_at(learner.estimator).fit_state)) * prior_at(learner.priors, i).std ** 2


@inlined
def _prior_variance(learner: Record, i: int) -> float:
    widening = feature_at(fit_at(learner.estimator).features, i).widening
    return (_first_variance(learner, i) + widening) * slope_of(learner, i) ** 2


@compiled
def _set_prior(learner: Record, system: Address, i: int) -> None:
    """A `log` element's prior is normal in the logarithm, and is linearised at the solution."""
    fit, slope = fit_at(learner.estimator), slope_of(learner, i)
    row = set_diagonal(learner, system, i, _prior_variance(learner, i))
    for target in range(learner.targets):
        centre = of_target(learner, fit.centres, target)[i]
        centre = slope * (1.0 + math.log(centre / slope)) if prior_at(learner.priors, i).log else centre
        row[learner.features + target] = row[i] * (centre - of_target(learner, fit.base, target)[i])


@inlined
def row_weight(fit: Record) -> float:
    """What the information of stored rows is multiplied by."""
    return 1.0 / state_at(fit.fit_state).noise if state_at(fit.fit_state).noise else 0.0


def _find_posterior(address: Address, system: Address, rows: Address) -> int:
    learner = learner_at(address)
    fit, any_known = fit_at(learner.estimator), False
    clear_system(learner, system)
    for i in range(learner.features):
        any_known |= row_of(fit.known, shape_of(learner)[1], i)[i] != 0.0
        if not feature_at(fit.features, i).is_known:
            _set_prior(learner, system, i)
    if any_known:
        merge(learner, system, fit.known, 1.0)
    merge(learner, system, rows, row_weight(fit))
    return 0


@inlined
def find_posterior(learner: Record, system: Address, rows: Address) -> None:
    """Fills `system` with the priors, `known` and `rows`."""
    call(fit_at(learner.estimator).find_posterior, (location(learner), system, rows))


@compiled
def take_random_step(learner: Record, rows: Address, variances: Address) -> None:
    """Lets the values take a random step, in `rows` and in `known`."""
    fit = fit_at(learner.estimator)
    loosen(learner, rows, variances, row_weight(fit))
    loosen(learner, fit.known, variances, 1.0)
    for i in range(learner.features):
        if doubles(variances)[i]:
            feature_at(fit.features, i).is_known = False


@compiled
def widen_priors(learner: Record, variances: Address) -> None:
    """After a step, a narrow prior would pull the values back. It widens to at most a quarter of the range."""
    fit = fit_at(learner.estimator)
    for i in range(learner.features):
        prior, own = prior_at(learner.priors, i), feature_at(fit.features, i)
        widening, widest = own.widening + doubles(variances)[i] / slope_of(learner, i) ** 2, prior.span / 4
        for at in range(i, 0 if prior.log else learner.size, learner.features):
            widest = max(widest, abs(doubles(fit.solution)[at] - doubles(fit.centres)[at]) / 4)
        widest *= math.sqrt(state_at(fit.fit_state).largest_weight or 1.0)
        own.widening = max(0.0, min(widening, widest**2 - _first_variance(learner, i)))


@compiled
def refresh(learner: Record) -> None:
    """Makes `posterior`, `mean` and the variances anew."""
    fit = fit_at(learner.estimator)
    find_posterior(learner, fit.posterior, fit.past)
    solve(learner, fit.posterior, fit.mean)
    for i in range(learner.features):
        feature_at(fit.features, i).variance = variance_of(learner, fit.posterior, i)
        if i % 8 == 7:
            pause_if_slow(learner)


@compiled
def learn_prior(learner: Record) -> bool:
    """Scales a layer's prior to how far its weights have moved, by MacKay's rule. Returns whether that was far off.

    Its features are nearly dependent, so predictions in new places are only as good as the prior's size.
    """
    fit, distance, decided = fit_at(learner.estimator), 0.0, 0.0
    state = state_at(fit.fit_state)
    for i in range(learner.features):
        if not feature_at(fit.features, i).is_known:
            variance = _prior_variance(learner, i)
            decided += learner.targets * (1.0 - feature_at(fit.features, i).variance / variance)
            for target in range(learner.targets):
                at = target * learner.features + i
                moved = doubles(fit.base)[at] + doubles(fit.mean)[at] - doubles(fit.centres)[at]
                distance += target_weight(learner, target) * moved**2 / variance
    if not (decided > 1e-6 and state.unknown_power > 0.0 and distance < 1e200):
        return False
    share = prior_share(state)
    least = state.noise / state.unknown_power  # a prior that allows less than the noise would stop all learning
    state.prior_share = max(1e-24, min(max(share * distance / decided, least), 1e24))
    for i in range(learner.features):
        feature_at(fit.features, i).widening *= min(state.prior_share / share, 1.0)
    return not share / _FAR_OFF < state.prior_share < share * _FAR_OFF


_word = types.int64
FIND_POSTERIOR = Kernel("rls_find_posterior", _word(_word, _word, _word), _find_posterior)
