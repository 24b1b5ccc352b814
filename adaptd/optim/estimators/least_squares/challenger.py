"""Notices that the plant has changed, by comparing the long-memory solution with a fit of recent rows.

That fit, the challenger, is the system `rival`. It also gets the rows that the screen took for spikes. From time to
time it makes two predictions of the values, called claims: its whole fit (`claim`), and the best change of one element
(`single`). Each is scored on later rows, which it has not seen.

`single` wins at once if it predicts errors on both sides of zero, since a push on the robot goes only one way.
Otherwise a claim must be far better than the solution for longer than a contact lasts. The solution that lost is kept
as `ousted`, and returns as soon as it fits again. A solution's "reign" is the time for which it has been in use.
"""

import math
from enum import IntEnum

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, copy_bytes, record_view
from adaptd.optim.estimators.least_squares import fit
from adaptd.optim.estimators.least_squares.bounded import HELD, limit_at
from adaptd.optim.estimators.least_squares.noise import noise_at, row_variance
from adaptd.optim.estimators.least_squares.triangular import clear, information_of, row_of, unexplained
from adaptd.optim.records import ADDRESS, FLAG, FLOAT, INTEGER, doubles, prior_at, record
from adaptd.optim.rows import CHANNELS, is_glitch, is_informative, row_at
from adaptd.optim.state.parts import Part, Per

# Mean squared errors, over the noise's variance.
_ORDINARY, _ALARMING, _GLITCH = 4.0, 9.0, 100.0
# Factors by which a claim's squared errors must be smaller.
_BETTER, _NO_PUSH, _FAR_BETTER = 4.0, 8.0, 32.0
_CONTACT_S, _LONGEST_S = 1.2, 10.0  # the longest that a push, and a challenge, is taken to last
_ONSET_S, _QUIET_S = 0.02, 0.2  # an alarm is a rise of the errors within the first, after the second of quiet
_RETURN_S = 0.3  # of motion before the ousted solution may return; longer than it takes to recognise a rest
_FIRST_CLAIM, _FEWEST_SCORED = 16, 8  # groups of rows
_ROOM = 8.0  # the challenger's prior allows for errors this many times those at its start
_SIGNIFICANT = 5.0  # standard deviations
_FEWEST_INDEPENDENT = 4.0
_NEAR_ZERO = 0.25  # of the present value
_CLAIM_GROWTH = 1.5  # new claims are made when the challenger has this many times the rows of the last


class Winner(IntEnum):
    NONE = 0
    SINGLE = 1
    WHOLE = 2
    OUSTED = 3


CHALLENGER_FIELDS = dict.fromkeys(
    ("challenge", "scores", "rival", "claim", "single", "ousted", "ousted_factor"), ADDRESS
)
CHALLENGE = record(
    groups=INTEGER,  # 0 when it is to start again
    seconds=FLOAT,
    moving_s=FLOAT,
    alarmed=FLAG,  # it started at a sudden rise of the errors
    quiet_s=FLOAT,
    recent=FLOAT,  # the solution's mean squared error
    recent_claim=FLOAT,
    # Since the first claim.
    winning_s=FLOAT,  # how long one claim after another has been far better than the solution
    all_rows=FLOAT,
    all_single_score=FLOAT,
    all_misfit=FLOAT,  # the solution's score, with glitches cut down
    # Since the last claim.
    claimed_at=INTEGER,
    single_element=INTEGER,
    single_is_doubtful=FLAG,  # it goes to a bound, or near zero, as after a glitch in its regressor
    scored_rows=FLOAT,
    scored_moving_s=FLOAT,
    solution_score=FLOAT,
    single_score=FLOAT,
    whole_score=FLOAT,
    ousted_score=FLOAT,
    # For how long the present solution has held, and the ousted one had; 0 where there is none.
    reign_s=FLOAT,
    ousted_reign_s=FLOAT,
)
# For each channel: its noise when the challenge began, and the solution's squared errors since the first claim.
SCORE = record(variance=FLOAT, row_variance=FLOAT, above=FLOAT, below=FLOAT)
challenge_at, score_at = record_view(CHALLENGE), record_view(SCORE)


def parts(n: int) -> dict[str, Part]:
    vector, system = Part(np.float64, Per.LAYOUT, n), Part(np.float64, Per.LAYOUT, n * (n + 1))
    records = {"challenge": Part(CHALLENGE, Per.LAYOUT), "scores": Part(SCORE, Per.LAYOUT, CHANNELS)}
    return {**records, "rival": system, "ousted_factor": system, "claim": vector, "single": vector, "ousted": vector}


@compiled
def _counts(own: Record, row: Record, channel: int) -> bool:
    return is_informative(row) and not is_glitch(row) and noise_at(own.noises, channel).rows > 0


@compiled
def challenge(learner: Record, own: Record, step: Record, rows: Address, count: int, rows_per_error: float) -> Winner:
    """Scores the claims on a group of linearised rows, adds the rows to the challenger, and returns any winner."""
    state = challenge_at(own.challenge)
    if not _watch_for_onset(learner, own, step, rows, count):
        return Winner.NONE
    if not state.groups:
        _start(learner, own, rows, count)
    state.groups += 1
    moving = False
    for channel in range(count):
        row, score = row_at(rows, channel), score_at(own.scores, channel)
        if _counts(own, row, channel):
            if not score.variance:
                noise = noise_at(own.noises, channel)
                score.variance, score.row_variance = noise.variance, row_variance(noise) * rows_per_error
            _score(learner, own, row, score)
            fit.add_row(learner, own.rival, row, row.error, max(score.row_variance, fit.least_variance(row)))
            moving |= row.moving and row.error**2 > 0.0
    state.seconds += step.sample_seconds
    state.moving_s += step.sample_seconds if moving else 0.0
    state.scored_moving_s += step.sample_seconds if moving else 0.0
    state.reign_s += step.sample_seconds
    winner = _judge(own, learner.size, count)
    if state.groups >= max(_FIRST_CLAIM, _CLAIM_GROWTH * state.claimed_at) and winner == Winner.NONE:
        if state.seconds > _LONGEST_S:
            state.groups, state.alarmed = 0, False
        else:
            _claim(learner, own, step)
    return winner


@compiled
def _watch_for_onset(learner: Record, own: Record, step: Record, rows: Address, count: int) -> bool:
    """Restarts the challenge when the errors of the solution and the claims jump. Returns whether any row counts."""
    state, counted, squares, claim_squares = challenge_at(own.challenge), 0, 0.0, 0.0
    for channel in range(count):
        row = row_at(rows, channel)
        if _counts(own, row, channel):
            variance, earlier = noise_at(own.noises, channel).variance, score_at(own.scores, channel).variance
            if _ORDINARY * variance < earlier:  # the noise is far less than the challenger's rows were weighted for
                state.groups, state.alarmed = 0, False
            variance = min(variance, earlier) if state.alarmed and state.groups and earlier else variance
            claimed = min(fit.error_at(learner, row, own.claim) ** 2, fit.error_at(learner, row, own.single) ** 2)
            squares += min(row.error**2 / variance, _GLITCH)
            claim_squares += min(claimed / variance, _GLITCH) if state.claimed_at else _GLITCH
            counted += 1
    if not counted:
        return False
    share = min(step.sample_seconds / _ONSET_S, 0.25)
    state.recent += share * (squares / counted - state.recent)
    state.recent_claim += share * (claim_squares / counted - state.recent_claim)
    best = min(state.recent, state.recent_claim) if state.alarmed else state.recent
    if best < _ORDINARY:
        state.quiet_s += step.sample_seconds
    elif best > max(_ALARMING, state.recent / 2.0):
        if state.quiet_s > _QUIET_S:
            state.groups, state.alarmed = 0, True
        state.quiet_s = 0.0
    return True


@compiled
def _start(learner: Record, own: Record, rows: Address, count: int) -> None:
    """The challenger's prior is the declared one, about the present solution, and wide enough to explain the errors."""
    state, n, widening = challenge_at(own.challenge), learner.size, 1.0
    for channel in range(count):
        row = row_at(rows, channel)
        if _counts(own, row, channel) and row.prior_variance:
            widening = max(widening, _ROOM * abs(row.error) / math.sqrt(row.weight * row.prior_variance))
    clear(doubles(own.rival), n * (n + 1))
    for i in range(n):
        prior, line = prior_at(learner.priors, i), row_of(own.rival, n, i)
        as_wide = fit.as_unknown(prior, prior.high) - fit.as_unknown(prior, prior.low)
        line[i] = 1.0 / max(prior.std, min(widening * prior.std, as_wide))
        line[n] = line[i] * doubles(own.unknowns)[i]
    for channel in range(CHANNELS):
        score = score_at(own.scores, channel)
        score.variance = score.above = score.below = 0.0
    state.seconds = state.moving_s = state.all_rows = state.all_single_score = state.all_misfit = state.winning_s = 0.0
    _restart_scores(own, 0)


@compiled
def _restart_scores(own: Record, claimed_at: int) -> None:
    state = challenge_at(own.challenge)
    state.claimed_at, state.scored_moving_s = claimed_at, 0.0
    state.scored_rows = state.solution_score = state.single_score = state.whole_score = state.ousted_score = 0.0


@compiled
def _score(learner: Record, own: Record, row: Record, score: Record) -> None:
    state, scale = challenge_at(own.challenge), 1.0 / math.sqrt(max(score.variance, fit.least_variance(row)))
    e = _bounded(row.error * scale)
    state.scored_rows += 1.0
    state.solution_score += e * e
    if state.claimed_at:
        single = _bounded(fit.error_at(learner, row, own.single) * scale) ** 2
        state.single_score += single
        state.all_rows, state.all_single_score = state.all_rows + 1.0, state.all_single_score + single
        state.all_misfit += min(e * e, _GLITCH)
        score.above, score.below = score.above + max(e, 0.0) ** 2, score.below + min(e, 0.0) ** 2
        state.whole_score += _bounded(fit.error_at(learner, row, own.claim) * scale) ** 2
    if state.ousted_reign_s:
        state.ousted_score += _bounded(fit.error_at(learner, row, own.ousted) * scale) ** 2


@compiled
def _bounded(error: float) -> float:
    return max(-1e30, min(error, 1e30))


@compiled
def _judge(own: Record, n: int, count: int) -> Winner:
    state = challenge_at(own.challenge)
    scored, solution = state.groups - state.claimed_at, state.solution_score
    foreseen = _unexplained_by_a_push(own, count) > _NO_PUSH * max(state.all_single_score, state.all_rows)
    if foreseen and state.alarmed and not state.single_is_doubtful:
        return Winner.SINGLE
    if scored < max(_FEWEST_SCORED, state.claimed_at // 4):
        return Winner.NONE
    misfits = solution > _ORDINARY * state.scored_rows
    # Errors below the noise are luck, and must not make a claim look better.
    single = max(state.single_score, min(state.scored_rows, solution / _FAR_BETTER))
    whole = max(state.whole_score, min(state.scored_rows, solution / _FAR_BETTER))
    if state.ousted_reign_s and solution > _ALARMING * state.scored_rows and state.moving_s >= _RETURN_S:
        as_good = not state.claimed_at or state.ousted_score < _BETTER * min(single, whole)
        if _BETTER * state.ousted_score < solution and as_good and state.ousted_score < _ALARMING * state.scored_rows:
            return Winner.OUSTED
    if not state.claimed_at:
        return Winner.NONE
    winner, best = (Winner.SINGLE, single) if single <= 2.0 * whole else (Winner.WHOLE, whole)
    if not misfits and best > 2.0 * max(solution, state.scored_rows):
        state.groups, state.alarmed = 0, False  # the disturbance that the challenger learned has ended
        return Winner.NONE
    # Unless the errors have been large ever since an alarm, they may have begun just now.
    since_alarm = state.alarmed and state.seconds < 3.0 * _CONTACT_S and state.all_misfit > _ALARMING * state.all_rows
    since_alarm &= state.scored_moving_s > _CONTACT_S / 8
    lasted = (state.moving_s if since_alarm else state.winning_s + state.scored_moving_s) > _CONTACT_S
    # A fit of many elements can mimic unmodelled effects for a while, so it needs a wider margin.
    margin = _BETTER * (1.0 if winner == Winner.SINGLE else max(1.0, n / 4) ** (1 / 3)) * (1.0 if misfits else 2.0)
    margin /= 2.0 if state.scored_moving_s > 2.0 * _CONTACT_S else 1.0
    # The noise estimate may have absorbed the change by now, so enough of the claim's own errors replace it.
    independent_errors = state.scored_rows / _rows_per_independent_error(own, count)
    noise = best if independent_errors >= _FEWEST_INDEPENDENT else state.scored_rows
    is_significant = (solution - best) * independent_errors > _SIGNIFICANT**2 * noise
    return winner if lasted and is_significant and best * margin < solution else Winner.NONE


@compiled
def _rows_per_independent_error(own: Record, count: int) -> float:
    """A claim predicts a slow disturbance for as long as that lasts, but this is only one piece of evidence."""
    total = channels = 0.0
    for channel in range(count):
        score = score_at(own.scores, channel)
        if score.variance:
            total, channels = total + score.row_variance / score.variance, channels + 1.0
    return total / channels


@compiled
def _unexplained_by_a_push(own: Record, count: int) -> float:
    """The squared errors on each channel's rarer side of zero."""
    total = 0.0
    for channel in range(count):
        total += min(score_at(own.scores, channel).above, score_at(own.scores, channel).below)
    return total


@compiled
def _claim(learner: Record, own: Record, step: Record) -> None:
    """Makes both claims anew from the challenger's rows."""
    state, n, unknowns = challenge_at(own.challenge), learner.size, doubles(own.unknowns)
    won = state.claimed_at and _FAR_BETTER * min(state.single_score, state.whole_score) < state.solution_score
    state.winning_s = state.winning_s + state.scored_moving_s if won else 0.0
    fit.search(learner, step, own.rival, own.claim)
    left, best_gain, best_move = doubles(own.spare_row), -1.0, 0.0
    for i in range(n):
        left[i] = unexplained(own.rival, n, i, unknowns, i)
    for i in range(n):
        pull, squares = 0.0, information_of(own.rival, n, i)
        for above in range(i + 1):
            pull += row_of(own.rival, n, above)[i] * left[above]
        limit = limit_at(own.limits, i)
        move = (
            0.0 if limit.place == HELD else max(limit.low - unknowns[i], min(pull / squares, limit.high - unknowns[i]))
        )
        if move * (2.0 * pull - move * squares) > best_gain:
            best_gain, best_move, state.single_element = move * (2.0 * pull - move * squares), move, i
    copy_bytes(own.single, own.unknowns, 8 * n)
    i = state.single_element
    claimed = doubles(own.single)[i] = unknowns[i] + best_move
    inside = limit_at(own.limits, i).low < claimed < limit_at(own.limits, i).high
    state.single_is_doubtful = not inside or abs(claimed) < _NEAR_ZERO * abs(unknowns[i])
    _restart_scores(own, state.groups)
