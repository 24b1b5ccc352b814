"""Estimates the step that a rival claims: in which elements, how far, and with how much evidence.

The rows before and since the step, solved for the values and the step together, leave a system M s = m for the step
alone. One element may have stepped, or all of them by a like share of their ranges (Willsky and Jones, 1976).
"""

import math

from numba import types

from adaptd.native.jit import Kernel, compiled
from adaptd.native.memory import Address, Floats, Record, location
from adaptd.optim.check.inputs import dot
from adaptd.optim.estimators.least_squares import hindsight
from adaptd.optim.estimators.least_squares.bounded import pause_if_slow
from adaptd.optim.estimators.least_squares.posterior import find_posterior, range_variance, row_weight
from adaptd.optim.estimators.least_squares.state import (
    fit_at,
    level_of,
    of_target,
    offsets_of,
    rival_at,
    shape_of,
    state_at,
    step_variances_of,
    target_weight,
)
from adaptd.optim.estimators.least_squares.systems import (
    clear_system,
    information_of,
    merge,
    merge_wide,
    set_diagonal,
    solve,
)
from adaptd.optim.estimators.least_squares.triangular import add_pull, back_substitute, clear, row_of, system_floats
from adaptd.optim.state.records import doubles, flags, learner_at

_LARGEST_STEP = 8.0  # the variance of a step across 70% of the range, in `range_variance`s
_SIZES = 24  # each a quarter of the one before
_SLOW = 3.0  # a noise that is this many times the white one shows slow errors
_USUAL_BLOCKS = 16  # that it takes to know the usual rows


def _refit(address: Address, level: int) -> int:
    """Fills in the rival's offsets, and the variances of its step."""
    learner = learner_at(address)
    fit, (n, width) = fit_at(learner.estimator), shape_of(learner)
    variances, alone = doubles(step_variances_of(learner, level)), _solve_jointly(learner, level)
    size = _step_of_all(learner, alone)
    for i in range(n):
        variances[i] = min(size * range_variance(learner, i), _variance_limit(learner, i))
    if not learner.is_layer:  # no weight of a layer changes by itself
        _weigh_steps_of_one(learner, alone, variances)

    for index in range(n):
        row, narrow = row_of(fit.joint, n + width, index), row_of(fit.workspace, width, index)
        for j in range(index, n):
            narrow[j] = row[j]
    for target in range(learner.targets):
        offsets, step = of_target(learner, offsets_of(learner, level), target), of_target(learner, fit.vector, target)
        for index in range(n):
            row = row_of(fit.joint, n + width, index)
            offsets[index] = row[2 * n + target] - dot(doubles(location(row) + 8 * n), step, n)
        back_substitute(fit.workspace, n, width, offsets)
        for i in range(n):
            offsets[i] -= of_target(learner, fit.mean, target)[i]
            if not (abs(offsets[i]) < 1e100 and variances[i] < 1e250):
                offsets[i] = variances[i] = 0.0
        pause_if_slow(learner)
    rival_at(fit.rivals, level).is_due = False
    return 0


@compiled
def _solve_jointly(learner: Record, level: int) -> Address:
    """Fills `joint` for the present values and then the step. Returns its last rows, the step's own system."""
    fit, (n, width) = fit_at(learner.estimator), shape_of(learner)
    find_posterior(learner, fit.workspace, level_of(learner, fit.befores, level))
    clear(doubles(fit.joint), system_floats(2 * n, n + width))
    for index in range(n):
        before, row = row_of(fit.workspace, width, index), row_of(fit.joint, n + width, index)
        for j in range(index, n):
            row[j], row[n + j] = before[j], -before[j]
        for j in range(n, width):
            row[n + j] = before[j]
    merge_wide(learner, fit.joint, 2 * n, level_of(learner, fit.sinces, level), row_weight(fit))
    return fit.joint + 8 * (system_floats(2 * n, n + width) - system_floats(n, width))


@compiled
def _variance_limit(learner: Record, i: int) -> float:
    """Of one element's step. A few blocks show little of some combinations, so they can explain a misfit by a huge one.

    So where errors are slow and have not jumped, a step cannot change the usual rows by more than they are off now.
    """
    fit = fit_at(learner.estimator)
    state = state_at(fit.fit_state)
    may_be_misfit = state.noise >= _SLOW * state.white and rival_at(fit.rivals, 0).jump <= 1.0
    if not (fit.side_fits and may_be_misfit and state.steady_blocks >= _USUAL_BLOCKS):
        return math.inf
    return max(state.error_power, state.last_error_power) / (hindsight.usual_square(learner, i) + 1e-250)


@compiled
def _step_of_all(learner: Record, alone: Address) -> float:
    """Leaves the step in `vector`, and its system in `workspace`. Returns its variance in `range_variance`s."""
    fit, (n, width) = fit_at(learner.estimator), shape_of(learner)
    ranges, spreads, squares = doubles(fit.variances), doubles(fit.vector), doubles(fit.other_vector)
    for i in range(n):
        ranges[i] = range_variance(learner, i)
    for index in range(n):
        row, spreads[index], squares[index] = row_of(alone, width, index), 0.0, 0.0
        for j in range(index, n):
            spreads[index] += row[j] ** 2 * ranges[j]
        for target in range(learner.targets):
            squares[index] += target_weight(learner, target) * row[n + target] ** 2 / learner.targets
    # The size is chosen as if the equations were independent, which spares a solution for each size.
    state = state_at(fit.fit_state)
    size, best, tried = 0.25**_SIZES, -math.inf, _LARGEST_STEP * max(1.0, state.prior_share, state.largest_weight)
    for _ in range(_SIZES):
        gain = 0.0
        for index in range(n):
            ratio = 1.0 + tried * spreads[index]
            gain -= squares[index] / ratio + math.log(ratio)
        size, best, tried = tried if gain > best else size, max(gain, best), tried / 4

    clear_system(learner, fit.workspace)
    for i in range(n):
        set_diagonal(learner, fit.workspace, i, min(size * ranges[i], _variance_limit(learner, i)))
    merge(learner, fit.workspace, alone, 1.0)
    solve(learner, fit.workspace, fit.vector)
    return size


@compiled
def _weigh_steps_of_one(learner: Record, alone: Address, variances: Floats) -> None:
    """Averages the step of all, in `vector` and `variances`, with a step of each element alone, by their evidence."""
    fit, n = fit_at(learner.estimator), learner.size
    step, pulls, whole_evidence = doubles(fit.vector), doubles(fit.other_vector), 0.0
    clear(pulls, n)
    for i in range(n):
        row = row_of(fit.workspace, n + 1, i)
        whole_evidence += 0.5 * (row[n] ** 2 - math.log(max(1.0, row[i] ** 2 * variances[i])))
        add_pull(alone, n, n + 1, i, row_of(alone, n + 1, i)[n], pulls)
    best = whole_evidence
    for i in range(n):
        best = max(best, _step_of_one(learner, alone, i)[2])
    total = whole_odds = math.exp(whole_evidence - best)
    for i in range(n):
        move, variance, evidence = _step_of_one(learner, alone, i)
        odds, whole = math.exp(evidence - best), variances[i]
        shown = 1.0 - 1.0 / (1.0 + whole * information_of(learner, alone, i))  # what new rows do not show stays known
        step[i], variances[i] = whole_odds * step[i] + odds * move, whole_odds * whole * shown + odds * variance
        total += odds
    for i in range(n):
        step[i], variances[i] = step[i] / total, variances[i] / total


@compiled
def _step_of_one(learner: Record, alone: Address, i: int) -> tuple[float, float, float]:
    """The step of one element alone, the variance that makes it likeliest, and the evidence for it."""
    n, pull = learner.size, doubles(fit_at(learner.estimator).other_vector)[i]
    information = information_of(learner, alone, i)
    if flags(learner.frozen)[i] or not (pull * pull > information > 1e-140):
        return 0.0, 0.0, -math.log(n)
    largest = min(_LARGEST_STEP * range_variance(learner, i), _variance_limit(learner, i))
    variance = min((pull / information) ** 2 - 1.0 / information, largest)
    move = pull * variance / (1.0 + variance * information)
    return move, variance, 0.5 * (pull * move - math.log1p(variance * information)) - math.log(n)


REFIT = Kernel("rls_refit", types.int64(types.int64, types.int64), _refit)
