"""Estimates the step that a rival claims: in which elements, how far, and with how much evidence.

The rows before and since the step, solved for the values and the step together, leave a system M s = m for the step
alone. One element may have stepped, or all of them by a like share of their ranges (Willsky and Jones, 1976).
"""

import math

from numba import types

from adaptd.native.jit import Kernel, compiled
from adaptd.native.memory import Address, Record
from adaptd.optim.estimators.least_squares.posterior import find_posterior, range_variance, row_weight
from adaptd.optim.estimators.least_squares.state import fit_at, level_of, rival_at, vector_of
from adaptd.optim.estimators.least_squares.systems import clear_system, merge, merge_wide, set_diagonal
from adaptd.optim.estimators.least_squares.triangular import (
    add_pull,
    back_substitute,
    clear,
    information_of,
    row_of,
    solve,
    system_floats,
)
from adaptd.optim.state.records import doubles, flags, learner_at

_LARGEST_STEP = 8.0  # the variance of a step across 70% of the range, in `range_variance`s
_SIZES = 24  # each a quarter of the one before


def _refit(address: Address, level: int) -> int:
    """Fills in the rival's offsets, and the variances of its step."""
    learner = learner_at(address)
    fit, n = fit_at(learner.estimator), learner.size
    rival, variances = rival_at(fit.rivals, level), doubles(vector_of(learner, fit.step_variances, level))
    alone, step, pulls = _solve_jointly(learner, level), doubles(fit.vector), doubles(fit.other_vector)
    size, whole_evidence = _step_of_all(learner, alone)

    clear(pulls, n)
    for i in range(n):
        add_pull(alone, n, i, row_of(alone, n, i)[n], pulls)
    best = whole_evidence
    for i in range(n):
        best = max(best, _step_of_one(learner, alone, i)[2])
    total = whole_odds = math.exp(whole_evidence - best)
    for i in range(n):
        move, variance, evidence = _step_of_one(learner, alone, i)
        odds, whole = math.exp(evidence - best), size * range_variance(learner, i)
        shown = 1.0 - 1.0 / (1.0 + whole * information_of(alone, n, i))  # what the new rows do not show stays known
        step[i], variances[i] = whole_odds * step[i] + odds * move, whole_odds * whole * shown + odds * variance
        total += odds
    for i in range(n):
        step[i], variances[i] = step[i] / total, variances[i] / total

    offsets = doubles(vector_of(learner, fit.offsets, level))
    for index in range(n):
        row, left = row_of(fit.joint, 2 * n, index), 0.0
        for j in range(n):
            left += row[n + j] * step[j]
        narrow = row_of(fit.workspace, n, index)
        for j in range(index, n):
            narrow[j] = row[j]
        offsets[index] = row[2 * n] - left
    back_substitute(fit.workspace, n, offsets, offsets)
    for i in range(n):
        offsets[i] -= doubles(fit.mean)[i]
        if not (abs(offsets[i]) < 1e100 and variances[i] < 1e250):
            offsets[i] = variances[i] = 0.0
    rival.is_due = False
    return 0


@compiled
def _solve_jointly(learner: Record, level: int) -> Address:
    """Fills `joint` for the present values and then the step. Returns its last rows, the step's own system."""
    fit, n = fit_at(learner.estimator), learner.size
    find_posterior(learner, fit.workspace, level_of(learner, fit.befores, level))
    clear(doubles(fit.joint), system_floats(2 * n))
    for index in range(n):
        before, row = row_of(fit.workspace, n, index), row_of(fit.joint, 2 * n, index)
        for j in range(index, n):
            row[j], row[n + j] = before[j], -before[j]
        row[2 * n] = before[n]
    merge_wide(learner, fit.joint, 2 * n, level_of(learner, fit.sinces, level), row_weight(fit))
    return fit.joint + 8 * (system_floats(2 * n) - system_floats(n))


@compiled
def _step_of_one(learner: Record, alone: Address, i: int) -> tuple[float, float, float]:
    """The step of one element alone, the variance that makes it likeliest, and the evidence for it."""
    n, pull = learner.size, doubles(fit_at(learner.estimator).other_vector)[i]
    information = information_of(alone, n, i)
    if flags(learner.frozen)[i] or not (pull * pull > information > 1e-140):
        return 0.0, 0.0, -math.log(n)
    variance = min((pull / information) ** 2 - 1.0 / information, _LARGEST_STEP * range_variance(learner, i))
    move = pull * variance / (1.0 + variance * information)
    return move, variance, 0.5 * (pull * move - math.log1p(variance * information)) - math.log(n)


@compiled
def _step_of_all(learner: Record, alone: Address) -> tuple[float, float]:
    """Leaves the step in `vector`. Returns its variance in `range_variance`s, and the evidence for it."""
    fit, n = fit_at(learner.estimator), learner.size
    spreads = doubles(fit.vector)
    for index in range(n):
        spreads[index] = 0.0
        for j in range(index, n):
            spreads[index] += row_of(alone, n, index)[j] ** 2 * range_variance(learner, j)
    # The size is chosen as if the equations were independent, which spares a solution for each size.
    size, best, tried = 0.25**_SIZES, -math.inf, _LARGEST_STEP
    for _ in range(_SIZES):
        gain = 0.0
        for index in range(n):
            ratio = 1.0 + tried * spreads[index]
            gain -= row_of(alone, n, index)[n] ** 2 / ratio + math.log(ratio)
        size, best, tried = tried if gain > best else size, max(gain, best), tried / 4

    clear_system(learner, fit.workspace)
    for i in range(n):
        set_diagonal(learner, fit.workspace, i, 0.0, max(1e-250, min(size * range_variance(learner, i), 1e250)))
    merge(learner, fit.workspace, alone, 1.0)
    solve(fit.workspace, n, doubles(fit.vector))
    evidence = 0.0
    for i in range(n):
        row = row_of(fit.workspace, n, i)
        evidence += 0.5 * (row[n] ** 2 - math.log(max(1.0, row[i] ** 2 * size * range_variance(learner, i))))
    return size, evidence


REFIT = Kernel("rls_refit", types.int64(types.int64, types.int64), _refit)
