"""Lets the values wander: as fast as `drift` declares, or as fast as the last gradual step suggests."""

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Record
from adaptd.optim.estimators.least_squares.model import MORE_DRIFT
from adaptd.optim.estimators.least_squares.posterior import slope_of, take_random_step, widen_priors
from adaptd.optim.estimators.least_squares.state import feature_at, fit_at, is_feature_frozen, state_at
from adaptd.optim.estimators.least_squares.systems import information_of
from adaptd.optim.state.records import doubles, prior_at

_NOTICEABLE = 0.02  # of an element's variance: a random walk is taken in once it has added up to this
_MOST_IN_A_BLOCK = 0.2  # and a block is kept short enough for a declared one to add no more than this
_JUST_VISIBLE = 10.0  # times an element's variance: a larger step predicts no more drift than this


@inlined
def declared_variance(learner: Record, i: int, seconds: float) -> float:
    return (max(prior_at(learner.priors, i).drift, 0.0) * slope_of(learner, i)) ** 2 * seconds


@compiled
def note_step(learner: Record, variances: Address, is_abrupt: bool) -> None:
    """A step that was not abrupt is probably a part of a drift, so more of it is expected."""
    fit = fit_at(learner.estimator)
    state = state_at(fit.fit_state)
    for i in range(learner.features):
        own, variance = feature_at(fit.features, i), doubles(variances)[i]
        if not is_abrupt and prior_at(learner.priors, i).drift < 0 and not is_feature_frozen(learner, i):
            own.expected_drift = MORE_DRIFT * min(variance, _JUST_VISIBLE * own.variance) / state.age
    state.last_age = state.age


@compiled
def wander(learner: Record, seconds: float) -> None:
    """Lets each element take its random walk over a block."""
    fit, n = fit_at(learner.estimator), learner.features
    state, variances, any_due = state_at(fit.fit_state), doubles(fit.variances), False
    state.block_s = fit.longest_block_s
    for i in range(n):
        own, variances[i] = feature_at(fit.features, i), 0.0
        own.wander = min(own.wander + own.expected_drift + declared_variance(learner, i, seconds), 1e250)
        own.expected_drift *= (1.0 - 0.5 / (state.last_age + 1)) * (own.expected_drift > 1e-250)
        information = information_of(learner, fit.posterior, i) if own.wander else 0.0
        if own.wander * information > _NOTICEABLE:
            variances[i], own.wander, any_due = own.wander, 0.0, True
        if declared_variance(learner, i, state.block_s) * information > _MOST_IN_A_BLOCK:
            state.block_s = _MOST_IN_A_BLOCK / (declared_variance(learner, i, 1.0) * information)
    if any_due:
        take_random_step(learner, fit.past, fit.variances)
        widen_priors(learner, fit.variances)
