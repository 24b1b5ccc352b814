"""Lets rows vote between the fit and its rivals, by how well each has predicted them."""

import math

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Record
from adaptd.optim.estimators.least_squares import rivals
from adaptd.optim.estimators.least_squares.bounded import pause_if_slow
from adaptd.optim.estimators.least_squares.model import ABRUPT, LEVELS, PROOF, SWING, TAILS, USUAL, VOTE
from adaptd.optim.estimators.least_squares.state import (
    block_at,
    channel_at,
    fit_at,
    of_target,
    offsets_of,
    ousted_at,
    rival_at,
    shape_of,
    state_at,
    sums_at,
    target_weight,
)
from adaptd.optim.estimators.least_squares.systems import copy_system, correction, merge
from adaptd.optim.estimators.least_squares.triangular import product, row_of
from adaptd.optim.state.records import doubles

_NORMAL_TAILS = 1e3  # for skewed errors: a fit that assumes heavy tails would miss their mean
# The most that a block counts, in votes: one that lasts longer than usual, and any block if `disturbance_s` is 0.
_LONGEST_BLOCK, _UNDISTURBED = 1.25, 2.0
_CHANCE = 1.5  # even a wrong rival may predict a smooth error this many times better
_GLITCH = 100.0  # times the regressors' usual mean square
_QUICKER, _MOST_RETURNS = 4.0, 4  # each time that an ousted fit has come back, it is believed this much sooner


@inlined
def _largest_vote(fit: Record, seconds: float) -> float:
    return VOTE * (min(seconds / fit.longest_block_s, _LONGEST_BLOCK) if fit.longest_block_s else _UNDISTURBED)


@compiled
def judge_block(learner: Record, rank: int, noise: float) -> float:
    """Counts the open block's votes, and returns the weight that the fit gives it. Its errors follow Student's t."""
    fit = fit_at(learner.estimator)
    state, block = state_at(fit.fit_state), block_at(fit.open_block)
    copy_system(learner, fit.workspace, fit.posterior)
    surprise = min(merge(learner, fit.workspace, fit.span_rows, 1.0 / noise), 1e200)
    tails = _NORMAL_TAILS if block.impulses or 4 * state.impulse_power > state.white else TAILS
    weight, most = min(1.0, (tails + 3 * rank) / (surprise + 1e-300)), _largest_vote(fit, block.seconds)
    newest, is_glitch = rival_at(fit.rivals, 0), block.unknown > _GLITCH * block.rows * state.unknown_power
    newest.is_glitch |= is_glitch
    for level in range(LEVELS):
        rival = rival_at(fit.rivals, level)
        if rival.blocks > 0 and rival.score > -PROOF:
            theirs = _surprise(learner, offsets_of(learner, level), noise)
            vote = max(-2 * most, min((tails + rank) / 2 * math.log((tails + surprise) / (tails + theirs)), most))
            # A push mostly adds an offset. If the rival also predicts how the errors vary, it may win sooner.
            is_clear = level == 0 and vote > 0 and rival.jump > 1.0 and state.is_settled and not rival.is_glitch
            if is_clear and not learner.is_layer:
                vote = max(vote, _vote_on_course(learner, rank) * most / VOTE)
            rival.score, rival.votes = rival.score + vote, rival.votes + 1

    if rivals.is_losing(newest, newest.votes / 6):
        rivals.drop(newest)
    if newest.blocks:
        rivals.add_span(learner, 0, state.noise / noise)
    elif surprise > rank + 2 * (math.sqrt(2 * rank) + 1):  # by two stds of a chi-square
        rivals.start(learner, 0)
        rivals.add_span(learner, 0, state.noise / noise)
        newest.first_weight, newest.earlier_power = weight, max(state.error_power, state.recent_error_power)
        averaged = min(state.white, newest.earlier_power) * (1.0 - 1.0 / block.rows)  # the part that a block evens out
        newest.abrupt_power = ABRUPT * averaged + SWING * (newest.earlier_power - averaged)
        newest.is_glitch = is_glitch
    if 0 < newest.blocks <= 3:
        newest.jump = max(newest.jump, min(block.errors / block.rows / newest.abrupt_power, 1e9))

    for attempt in range(2 if weight < 1.0 else 0):
        copy_system(learner, fit.workspace, fit.posterior)
        left = min(merge(learner, fit.workspace, fit.span_rows, weight / noise), 1e200)
        if attempt or left < 2 * (tails + 3 * rank):
            break
        weight *= (tails + 3 * rank) / left  # an uncertain fit would still follow it, so it is lowered again
    return weight


@compiled
def _surprise(learner: Record, offset: Address, noise: float) -> float:
    """The block's squared error at `mean + offset`, over what the noise and the fit's uncertainty explain."""
    fit, (n, width) = fit_at(learner.estimator), shape_of(learner)
    point, total = doubles(fit.vector), 0.0
    for target in range(learner.targets):
        for i in range(n):
            point[i] = of_target(learner, fit.mean, target)[i] + of_target(learner, offset, target)[i]
        move, squares = correction(learner, point, target, 1.0 / noise), 0.0
        for i in range(n):
            point[i] += move[i]
        for index in range(n):
            error = row_of(fit.span_rows, width, index)[n + target] - product(fit.span_rows, n, width, index, point)
            squares += error * error / noise + product(fit.posterior, n, width, index, move) ** 2
        total += target_weight(learner, target) * squares
        pause_if_slow(learner)
    return total if total < 1e200 else 1e200


@compiled
def _vote_on_course(learner: Record, rank: int) -> float:
    """A vote that ignores offsets. It can decide alone only if the fit's errors are not mostly an offset."""
    fit = fit_at(learner.estimator)
    ours = theirs = offset = targets = 0.0
    for index in range(learner.channels):
        sums, weight = sums_at(fit.channel_sums, index), channel_at(fit.channels, index).root_weight ** 2
        if sums.rows:
            targets += weight * (sums.target_squares - sums.targets**2 / sums.rows)
            offset += weight * sums.errors**2 / sums.rows
            ours += weight * (sums.squares - sums.errors**2 / sums.rows)
            theirs += weight * (sums.rival_squares - sums.rival_errors**2 / sums.rows)
    if 100 * targets < ours:  # a target that stands still is the start of a rest
        return 0.0
    vote = (TAILS + rank) / 2 * math.log(max(ours, 1e-100) / max(_CHANCE * theirs, 1e-100))
    return min(vote, PROOF + 0.1 if 4 * offset < ours else PROOF / 2 + 0.1)


@compiled
def vote_on_ousted(fit: Record, ours: float, theirs: float, seconds: float) -> None:
    """Takes one row's errors under the fit and the ousted fit. Neither needs fitting, so single rows can vote."""
    state, ousted = state_at(fit.fit_state), ousted_at(fit.ousted)
    usual = min(state.error_power, max(ousted.error_power, state.white))
    largest, noise = USUAL * usual, usual * max(state.noise / state.error_power, 1.0)
    # Our error is capped, so that the ousted fit wins only by being right, and not by being less wrong.
    vote = (min(ours * ours, largest) - theirs * theirs) / (2 * noise)
    if ours * ours < SWING * (usual - state.white):  # a misfit would favour each fit in turn
        vote = min(vote, 0.0)
    quicker = _QUICKER ** min(ousted.returns, _MOST_RETURNS)
    most = min(_largest_vote(fit, seconds) * quicker, VOTE, largest / (2 * noise))
    ousted.score = max(0.0, ousted.score + max(-most, min(vote, most)) - most / 10)
