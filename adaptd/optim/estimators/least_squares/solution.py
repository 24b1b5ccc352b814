"""The best fit inside the bounds, and the estimate's way there."""

import math

from numba import types

from adaptd.native.jit import Kernel, compiled, inlined
from adaptd.native.memory import Address, Record, bits_of, call, location
from adaptd.optim.estimators.least_squares.bounded import AT_HIGH, AT_LOW, FREE, HELD, limit_at
from adaptd.optim.estimators.least_squares.state import element_at, fit_at, state_at
from adaptd.optim.estimators.least_squares.triangular import variance_along
from adaptd.optim.state.records import doubles, element, flags, learner_at, param_at, prior_at, step_at

_LARGEST_VALUE = 1e60  # products of values and weights must stay finite
_LARGEST_RATIO = 1.65  # by which a `log` element moves in one step: a model's slopes hold only nearby


@inlined
def tame(value: float) -> float:
    return max(-_LARGEST_VALUE, min(value, _LARGEST_VALUE))


@compiled
def update_solution(learner: Record, step: Record) -> None:
    fit = fit_at(learner.estimator)
    solution, base, point = doubles(fit.solution), doubles(fit.base), doubles(fit.point)
    for index in range(learner.param_count):
        param = param_at(learner.params, index)
        for i in range(param.start, param.stop):
            prior, limit, value = prior_at(learner.priors, i), limit_at(fit.limits, i), tame(solution[i])
            low, high = tame(prior.low), tame(prior.high)
            if prior.log:
                low, high = max(low, value / _LARGEST_RATIO), min(high, value * _LARGEST_RATIO)
            held = not flags(step.active)[index] or flags(learner.frozen)[i] or low == high
            limit.place = HELD if held else AT_LOW if value <= low else AT_HIGH if value >= high else FREE
            limit.low, limit.high, point[i] = low - base[i], high - base[i], value - base[i]
    call(fit.search, (location(learner), fit.information, fit.limits, fit.point, fit.workspace))
    for i in range(learner.size):
        prior, place = prior_at(learner.priors, i), limit_at(fit.limits, i).place
        value = base[i] + point[i]
        if place != FREE and not prior.log:  # the sum above may round to just inside the bound
            value = prior.low if place == AT_LOW else prior.high
        if place != HELD:
            solution[i] = tame(max(prior.low, min(value, prior.high)))


@compiled
def is_behind(learner: Record) -> bool:
    """Whether `max_rate` has kept the estimate from the solution."""
    solution, behind = doubles(fit_at(learner.estimator).solution), False
    for i in range(learner.size if learner.rate_limited else 0):
        behind |= abs(element(learner, learner.estimate, i) - solution[i]) > 1e-7 * abs(solution[i])
    return behind


@compiled
def move_fit(learner: Record, i: int, move: float) -> None:
    """Moves all that is known of an element, and keeps how sure it is."""
    fit, prior = fit_at(learner.estimator), prior_at(learner.priors, i)
    own = element_at(fit.elements, i)
    doubles(fit.base)[i] += move
    own.centre = max(prior.low, own.centre + move) if prior.log else own.centre + move


def _step(address: Address, step_address: Address) -> int:
    """Takes the estimate towards the solution. What `max_rate` or `lr` holds back comes with later steps."""
    learner, step = learner_at(address), step_at(step_address)
    fit, changed = fit_at(learner.estimator), 0
    for i in range(learner.size if step.leak_fraction else 0):
        prior, value = prior_at(learner.priors, i), doubles(fit.solution)[i]
        if limit_at(fit.limits, i).place != HELD:
            move = step.leak_fraction * (tame(prior.init) - value)
            move = value * math.expm1(step.leak_fraction * math.log(prior.init / value)) if prior.log else move
            doubles(fit.solution)[i] = max(prior.low, min(value + move, prior.high))
            move_fit(learner, i, move)
    step.skipped = learner.frozen
    for index in range(learner.param_count):
        if flags(step.active)[index]:
            changed |= call(learner.place, (address, step_address, index, fit.solution, step.lr))
    return changed


def _prediction_variance(address: Address, regressor: Address) -> int:
    """As if the noise were white, since the screen sets it beside the scatter of single rows."""
    learner = learner_at(address)
    fit = fit_at(learner.estimator)
    for i in range(learner.size):
        doubles(fit.vector)[i] = 0.0 if flags(learner.frozen)[i] else doubles(regressor)[i]
    state = state_at(fit.fit_state)
    white_share = state.white / state.noise if state.white else 1.0
    return bits_of(white_share * variance_along(fit.information, learner.size, doubles(fit.vector), 0))


_word = types.int64
STEP = Kernel("rls_step", _word(_word, _word), _step)
PREDICTION_VARIANCE = Kernel("rls_prediction_variance", _word(_word, _word), _prediction_variance)
