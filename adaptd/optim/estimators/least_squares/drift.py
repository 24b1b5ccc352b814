"""Lets the values wander: as fast as `drift` declares, or as fast as the fit is seen to trail behind them."""

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Record
from adaptd.optim.estimators.least_squares.model import MORE_DRIFT, TREND
from adaptd.optim.estimators.least_squares.posterior import range_variance, slope_of, take_random_step, widen_priors
from adaptd.optim.estimators.least_squares.state import feature_at, fit_at, is_feature_frozen, state_at
from adaptd.optim.estimators.least_squares.systems import correction, information_of
from adaptd.optim.state.records import doubles, prior_at

_NOTICEABLE = 0.02  # of an element's variance: a random walk is taken in once it has added up to this
_MOST_IN_A_BLOCK = 0.2  # and a block is kept short enough for a declared one to add no more than this
_FASTEST = 16.0  # times the mean square of an element's moves
_JUST_VISIBLE = 10.0  # times an element's variance: a larger step predicts no more drift than this


@inlined
def declared_variance(learner: Record, i: int, seconds: float) -> float:
    return (max(prior_at(learner.priors, i).drift, 0.0) * slope_of(learner, i)) ** 2 * seconds


@inlined
def _is_found(learner: Record, i: int) -> bool:
    return prior_at(learner.priors, i).drift < 0 and not is_feature_frozen(learner, i)


@compiled
def follow_trend(learner: Record, weight: float) -> None:
    """The trend is the fit, less that fit averaged once more with the same gains (Brown's double smoothing).

    While the values stay, it is about as large as their std. Beyond that it is the fit's lag, so they are wandering.
    `workspace` holds the fit with the open block in it, at this `weight`.
    """
    fit, n = fit_at(learner.estimator), learner.features
    trend, memory = doubles(fit.trend), min(state_at(fit.fit_state).age, 8)
    move = correction(learner, doubles(fit.mean), 0, 1.0, weight)
    for i in range(n):
        own = feature_at(fit.features, i)
        trend[i] += move[i]
        own.move_power += ((move[i] ** 2 if move[i] ** 2 < own.variance else own.variance) - own.move_power) / memory
    move = correction(learner, trend, 0, 0.0, weight)
    for i in range(n):
        own, moved = feature_at(fit.features, i), trend[i] + move[i]
        trend[i] = moved if 1e-250 < moved**2 < 16 * range_variance(learner, i) else 0.0
        if _is_found(learner, i) and trend[i] ** 2 > TREND * own.variance:
            own.wander += own.move_power * min(trend[i] ** 2 / own.variance - TREND, _FASTEST)


@compiled
def note_step(learner: Record, variances: Address, is_abrupt: bool) -> None:
    """A step that was not abrupt is probably a part of a drift, so more of it is expected."""
    fit = fit_at(learner.estimator)
    state = state_at(fit.fit_state)
    for i in range(learner.features):
        own, variance = feature_at(fit.features, i), doubles(variances)[i]
        if not is_abrupt and _is_found(learner, i):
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
