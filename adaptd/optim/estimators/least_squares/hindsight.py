"""Finds out in hindsight whether the fit forgets too much or too little, and corrects the values for that.

Votes are on the very next block, and any slow error lets a short memory predict that best. So two side fits run beside
the fit: a steady one that forgets nothing, and a quick one that keeps only the last few blocks. Each round, their
differences from the fit are noted as a forecast of its errors, which the round after the next tests. The values move
towards a side fit as far as its forecasts have come true.
"""

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Floats, Record, copy_bytes, location
from adaptd.optim.estimators.least_squares.posterior import find_posterior, range_variance
from adaptd.optim.estimators.least_squares.state import SIDE_FIT, fit_at, level_of, side_fit_at, state_at
from adaptd.optim.estimators.least_squares.systems import (
    clear_system,
    copy_system,
    fade,
    information_of,
    merge,
    set_diagonal,
    solve,
)
from adaptd.optim.estimators.least_squares.triangular import clear, product, row_of
from adaptd.optim.state.records import doubles, prior_at

# A forecast has a vector for each side fit, which is its difference from the fit, and then the fit's own values.
_STEADY, _QUICK, _FIT = 0, 1, 2
_NEWEST, _TESTED = 0, 1

# A round takes this share of the blocks since the last abrupt change. The shortest outlasts `disturbance_s`.
_ROUND, _SHORTEST_ROUND, _LONGEST_ROUND = 0.05, 4.0, 64.0
_KEPT = 0.9  # of the earlier rounds' results, at the end of each
_QUICK_MEMORY, _LEAST_MEMORY = 0.25, 2.0  # of a round, and in blocks
_PULL = 0.02  # holds the quick fit to the fit where its rows show little, with this share of a block's information
_SIGNIFICANT = 2.0  # variances by which the quick fit must have been right, since its differences are mostly noise
_SIDE_FIT_WORDS = SIDE_FIT.itemsize // 8


@inlined
def _rows_of(learner: Record, side: int) -> Address:
    return level_of(learner, fit_at(learner.estimator).side_rows, side)


@inlined
def _forecast(learner: Record, which: int, vector: int) -> Floats:
    return doubles(fit_at(learner.estimator).forecasts + 8 * learner.size * (3 * which + vector))


@inlined
def _round_length(state: Record) -> float:
    return max(_SHORTEST_ROUND, min(_ROUND * state.steady_blocks, _LONGEST_ROUND))


@inlined
def _quick_memory(state: Record) -> float:
    return max(_LEAST_MEMORY, _QUICK_MEMORY * _round_length(state))


@compiled
def usual_square(learner: Record, i: int) -> float:
    """The mean square of one column: over the steady fit's rows, or over the quick fit's if it has shrunk since."""
    state = state_at(fit_at(learner.estimator).fit_state)
    steady = information_of(learner, _rows_of(learner, _STEADY), i) / state.steady_blocks
    quick = information_of(learner, _rows_of(learner, _QUICK), i) / _quick_memory(state)
    return min(steady, quick) * state.blocks / state.rows


@compiled
def restart(learner: Record) -> None:
    """After an abrupt change or a command, the steady fit starts from the fit."""
    fit = fit_at(learner.estimator)
    copy_system(learner, _rows_of(learner, _STEADY), fit.past)
    clear_system(learner, _rows_of(learner, _QUICK))
    clear(doubles(fit.side_fits), 2 * _SIDE_FIT_WORDS)
    clear(doubles(fit.forecasts), 6 * learner.size)
    state_at(fit.fit_state).steady_blocks = state_at(fit.fit_state).round_blocks = 0


@compiled
def add_block(learner: Record, weight: float) -> None:
    """Tests the older forecast on the open block, and adds that block to the side fits."""
    fit, n = fit_at(learner.estimator), learner.size
    state, rows = state_at(fit.fit_state), fit.span_rows
    state.steady_blocks, state.round_blocks = state.steady_blocks + 1, state.round_blocks + 1
    fade(learner, _rows_of(learner, _QUICK), 1.0 - 1.0 / _quick_memory(state))
    for side in (_STEADY, _QUICK):
        own = side_fit_at(fit.side_fits, side)
        for index in range(n):
            error = row_of(rows, n + 1, index)[n] - product(rows, n, n + 1, index, _forecast(learner, _TESTED, _FIT))
            expected = product(rows, n, n + 1, index, _forecast(learner, _TESTED, side))
            own.round_hits += weight * expected * error
            own.power += weight * expected * expected
        merge(learner, _rows_of(learner, side), rows, weight)


@compiled
def correct(learner: Record, move: Floats) -> None:
    """Adds to `move`, the way from `mean` to the values, and to the `doubts`. Ends the round if that is due."""
    fit, n = fit_at(learner.estimator), learner.size
    state, values, offsets = state_at(fit.fit_state), doubles(fit.variances), doubles(fit.other_vector)
    ends_round = state.round_blocks >= _round_length(state)
    for i in range(n):
        values[i] = doubles(fit.mean)[i] + move[i]
    if ends_round:
        _end_round(learner, values)
    for side in (_STEADY, _QUICK):
        own = side_fit_at(fit.side_fits, side)
        hits, scatter = own.hits + own.round_hits, own.scatter + own.round_hits**2
        if side == _QUICK and hits > 0.0:
            hits -= _SIGNIFICANT * scatter / hits
        if ends_round or hits > 0.0:
            _find_offsets(learner, side, values, offsets)
        if ends_round:
            copy_bytes(location(_forecast(learner, _NEWEST, side)), location(offsets), 8 * n)
        if hits > 0.0:
            power = own.power + (_untested_power(learner, offsets) if side == _STEADY else 0.0)
            share = 1.0 if hits >= power else hits / power if power < 1e250 else 0.0
            for i in range(n):
                move[i] += share * offsets[i]
                doubles(fit.doubts)[i] += (share * offsets[i]) ** 2


@compiled
def _end_round(learner: Record, values: Floats) -> None:
    fit, n = fit_at(learner.estimator), learner.size
    state_at(fit.fit_state).round_blocks = 0
    copy_bytes(location(_forecast(learner, _TESTED, 0)), location(_forecast(learner, _NEWEST, 0)), 3 * 8 * n)
    copy_bytes(location(_forecast(learner, _NEWEST, _FIT)), location(values), 8 * n)
    for side in (_STEADY, _QUICK):
        own = side_fit_at(fit.side_fits, side)
        own.hits, own.power = _KEPT * (own.hits + own.round_hits), _KEPT * own.power
        own.scatter, own.round_hits = _KEPT**2 * (own.scatter + own.round_hits**2), 0.0
        if not (own.power > 1e-120 and own.scatter < 1e250):  # faded to nothing, or spoiled by huge rows
            own.hits = own.power = own.scatter = 0.0


@compiled
def _find_offsets(learner: Record, side: int, values: Floats, offsets: Floats) -> None:
    """Fills `offsets` with the side fit, less `values`. An element whose `drift` is declared wanders as that says."""
    fit = fit_at(learner.estimator)
    if side == _STEADY:
        find_posterior(learner, fit.workspace, _rows_of(learner, _STEADY))
    else:
        _find_quick_fit(learner, values)
    solve(learner, fit.workspace, location(offsets))
    for i in range(learner.size):
        drift, offset = prior_at(learner.priors, i).drift, offsets[i] - values[i]
        offsets[i] = offset if (drift < 0 or (drift == 0 and side == _STEADY)) and abs(offset) < 1e100 else 0.0


@compiled
def _find_quick_fit(learner: Record, values: Floats) -> None:
    """Leaves its system in `workspace`. The rows count with the white noise alone, since a drift inflates `noise`."""
    fit, n = fit_at(learner.estimator), learner.size
    state, rows, information = state_at(fit.fit_state), _rows_of(learner, _QUICK), 0.0
    for i in range(n):
        information += information_of(learner, rows, i) * range_variance(learner, i) / n
    pull = state.white + _PULL * information / _quick_memory(state)
    clear_system(learner, fit.workspace)
    for i in range(n):
        row = set_diagonal(learner, fit.workspace, i, range_variance(learner, i) / pull)
        row[n] = row[i] * values[i]
    merge(learner, fit.workspace, rows, 1.0)


@compiled
def _untested_power(learner: Record, offsets: Floats) -> float:
    """What `offsets` would add to `power` in a round. It counts as a miss, so a large change gets through at once."""
    n, state, total = learner.size, state_at(fit_at(learner.estimator).fit_state), 0.0
    for index in range(n):
        total += product(_rows_of(learner, _QUICK), n, n + 1, index, offsets) ** 2
    return total * _round_length(state) / _quick_memory(state)
