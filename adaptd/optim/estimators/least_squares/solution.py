"""The best fit inside the bounds, and the estimate's way there."""

import math

from numba import types

from adaptd.native.jit import Kernel, compiled, inlined
from adaptd.native.memory import Address, Floats, Record, bits_of, call, location, plus_product
from adaptd.optim.envelope.limits import bounds_of
from adaptd.optim.estimators.least_squares.bounded import AT_HIGH, AT_LOW, FREE, HELD, limit_at
from adaptd.optim.estimators.least_squares.state import fit_at, is_feature_frozen, of_target, shape_of, state_at
from adaptd.optim.estimators.least_squares.triangular import row_of, solve, variance_along
from adaptd.optim.state.records import doubles, element, flags, learner_at, param_at, prior_at, step_at, tally_at

_LARGEST_VALUE = 1e60  # products of values and weights must stay finite
_LARGEST_RATIO = 1.65  # by which a `log` element moves in one step: a model's slopes hold only nearby


@inlined
def tame(value: float) -> float:
    return max(-_LARGEST_VALUE, min(value, _LARGEST_VALUE))


@inlined
def predicted(learner: Record, slopes: Floats, target: int) -> float:
    """`slopes @ (solution - base)`, for one target."""
    fit, total = fit_at(learner.estimator), 0.0
    solution, base = of_target(learner, fit.solution, target), of_target(learner, fit.base, target)
    for i in range(learner.features):
        total = plus_product(total, slopes[i], solution[i] - base[i])
    return total


@compiled
def update_solution(learner: Record, step: Record) -> None:
    """A search costs n² for each element at a bound, so the targets of a layer that need one take turns."""
    fit = fit_at(learner.estimator)
    if not learner.is_layer:
        if _is_free(learner, step):
            solve(fit.information, learner.size, learner.size + 1, 0, doubles(fit.unbounded))
            if _takes_unbounded(learner, 0):
                return
        _solve_inside_bounds(learner, step, fit.information, 0)
        return
    state, chosen = state_at(fit.fit_state), -1
    for turn in range(learner.targets):
        target = (state.bounded_turn + 1 + turn) % learner.targets
        if not _takes_unbounded(learner, target) and chosen < 0:
            chosen = target
    if chosen >= 0:
        (n, width), state.bounded_turn = shape_of(learner), chosen
        for index in range(n):
            row, narrow = row_of(fit.information, width, index), row_of(fit.joint, n + 1, index)
            for j in range(index, n):
                narrow[j] = row[j]
            narrow[n] = row[n + chosen]
        _solve_inside_bounds(learner, step, fit.joint, n * chosen)


@inlined
def _is_free(learner: Record, step: Record) -> bool:
    """Whether only the bounds could limit an element, and none is at one. The unbounded fit is then worth trying."""
    solution, hindered = doubles(fit_at(learner.estimator).solution), 0
    for index in range(learner.param_count):
        param = param_at(learner.params, index)
        hindered += param.log or not flags(step.active)[index] or tally_at(learner.tallies, index).frozen_count > 0
        for i in range(param.start, param.stop):
            low, high = bounds_of(learner, param, i)
            hindered += not ((low < solution[i]) & (solution[i] < high))
    return not hindered


@compiled
def _takes_unbounded(learner: Record, target: int) -> bool:
    """Gives a target its unbounded fit, if that is allowed. Returns whether the target needs no search."""
    fit, n, first = fit_at(learner.estimator), learner.features, learner.features * target
    base, unbounded, solution = doubles(fit.base), doubles(fit.unbounded), doubles(fit.solution)
    outside = frozen = 0
    for i in range(first, first + n if tally_at(learner.tallies, 0).frozen_count else 0):
        frozen += flags(learner.frozen)[i]
    for index in range(learner.param_count):
        param = param_at(learner.params, index)
        for i in range(max(param.start, first), min(param.stop, first + n)):
            (low, high), value = bounds_of(learner, param, i), base[i] + unbounded[i]
            outside += not ((low <= value) & (value <= high) & (abs(value) <= _LARGEST_VALUE))
    for i in range(first, 0 if outside or frozen else first + n):
        solution[i] = base[i] + unbounded[i]
    return frozen == n or not (outside or frozen)


@compiled
def _solve_inside_bounds(learner: Record, step: Record, system: Address, first: int) -> None:
    """For the elements from `first` on, whose `system` has one target."""
    fit, stop = fit_at(learner.estimator), first + learner.features
    solution, base, point = doubles(fit.solution), doubles(fit.base), doubles(fit.point)
    priors, limits, frozen = learner.priors, fit.limits, flags(learner.frozen)
    for index in range(learner.param_count):
        param, is_active = param_at(learner.params, index), flags(step.active)[index]
        for i in range(max(param.start, first), min(param.stop, stop)):
            prior, limit, value = prior_at(priors, i), limit_at(limits, i - first), tame(solution[i])
            low, high = tame(prior.low), tame(prior.high)
            if prior.log:
                low, high = max(low, value / _LARGEST_RATIO), min(high, value * _LARGEST_RATIO)
            held = not is_active or frozen[i] or low == high
            limit.place = HELD if held else AT_LOW if value <= low else AT_HIGH if value >= high else FREE
            limit.low, limit.high, point[i - first] = low - base[i], high - base[i], value - base[i]
    call(fit.search, (location(learner), system, fit.limits, fit.point, fit.workspace))
    for i in range(first, stop):
        prior, place = prior_at(priors, i), limit_at(limits, i - first).place
        value = base[i] + point[i - first]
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
    centre = doubles(fit.centres)[i] + move
    doubles(fit.base)[i] += move
    doubles(fit.centres)[i] = max(prior.low, centre) if prior.log else centre


@inlined
def _leak(learner: Record, i: int, fraction: float) -> None:
    solution, prior = doubles(fit_at(learner.estimator).solution), prior_at(learner.priors, i)
    move = fraction * (tame(prior.init) - solution[i])
    if prior.log:
        move = solution[i] * math.expm1(fraction * math.log(prior.init / solution[i]))
    solution[i] = max(prior.low, min(solution[i] + move, prior.high))
    move_fit(learner, i, move)


def _step(address: Address, step_address: Address) -> int:
    """Takes the estimate towards the solution. What `max_rate` or `lr` holds back comes with later steps."""
    learner, step = learner_at(address), step_at(step_address)
    fit, changed = fit_at(learner.estimator), 0
    for index in range(learner.param_count):
        if flags(step.active)[index]:
            param = param_at(learner.params, index)
            for i in range(param.start, param.stop if step.leak_fraction else 0):
                if not flags(learner.frozen)[i]:
                    _leak(learner, i, step.leak_fraction)
            changed |= call(learner.place, (address, step_address, index, fit.solution, step.lr))
    return changed


@compiled
def variance_of_prediction(learner: Record, regressor: Address) -> float:
    fit = fit_at(learner.estimator)
    for i in range(learner.features):
        doubles(fit.vector)[i] = 0.0 if is_feature_frozen(learner, i) else doubles(regressor)[i]
    return variance_along(fit.information, *shape_of(learner), doubles(fit.vector), 0)


def _prediction_variance(address: Address, regressor: Address) -> int:
    """As if the noise were white, since the screen sets it beside the scatter of single rows."""
    learner = learner_at(address)
    state = state_at(fit_at(learner.estimator).fit_state)
    white_share = state.white / state.noise if state.white else 1.0
    return bits_of(white_share * variance_of_prediction(learner, regressor))


_word = types.int64
STEP = Kernel("rls_step", _word(_word, _word), _step)
PREDICTION_VARIANCE = Kernel("rls_prediction_variance", _word(_word, _word), _prediction_variance)
