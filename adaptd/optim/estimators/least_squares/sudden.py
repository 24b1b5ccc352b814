"""Notices a large step within a block.

A large set's blocks are longer than `disturbance_s` asks, to spread their n³ work over many rows. So each call also
votes on whether its errors are far larger than the noise and the fit's uncertainty explain, in a CUSUM test (Page,
1954). A run that proves this, and outlasts any disturbance, need not wait for the blocks' votes.
"""

import math

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Record
from adaptd.optim.check.inputs import dot
from adaptd.optim.check.rows import Verdict, row_at
from adaptd.optim.estimators.least_squares.model import ABRUPT, USUAL
from adaptd.optim.estimators.least_squares.solution import predicted, variance_of_prediction
from adaptd.optim.estimators.least_squares.state import block_at, channel_at, fit_at, of_target, ousted_at, state_at
from adaptd.optim.state.records import doubles

_VOTE, _PROOF = 5.0, 14.0  # log likelihood ratios; proof takes three calls, which is more than a lone spike
_NEUTRAL = math.log(USUAL) / (1.0 - 1.0 / USUAL)  # a squared error of this many variances votes for neither side
_WAITED_BLOCKS = 6.0  # in quarters of `disturbance_s`: as long as the blocks' votes would take, if blocks were short


@inlined
def _squared_error(fit: Record, row: Record, channel: int, error: float) -> float:
    """0 for a row that is no evidence. A spike may be the start of a step."""
    if row.verdict != Verdict.PASSED.value and row.verdict != Verdict.SPIKE.value:
        return 0.0
    return row.weight * (error * (channel_at(fit.channels, channel).root_weight or 1.0)) ** 2


@compiled
def is_proved(learner: Record, rows: Address, count: int, seconds: float) -> bool:
    """Counts the vote of a group of rows, which stands for so many `seconds`."""
    fit = fit_at(learner.estimator)
    state = state_at(fit.fit_state)
    calls, wait_s = fit.block_rows / count, _WAITED_BLOCKS * fit.longest_block_s
    if not (fit.rivals and state.blocks > 2 and calls * _VOTE > _PROOF and calls * seconds > wait_s):
        return False  # a block is over before there could be proof
    usual, surprise, voters = max(state.noise, state.error_power), 0.0, 0
    for index in range(count):
        squared = _squared_error(fit, row_at(rows, index), index, row_at(rows, index).error)
        surprise, voters = surprise + squared / usual, voters + (squared > 0.0)
    if surprise > _NEUTRAL * voters:  # only then is the fit's uncertainty worth its n² operations
        surprise = variance = 0.0
        for index in range(count):
            row = row_at(rows, index)
            squared = _squared_error(fit, row, index, row.error)
            if squared:
                if not (learner.is_layer and variance):
                    variance = variance_of_prediction(learner, row.regressor)
                gain = row.weight if learner.is_layer else _squared_error(fit, row, index, 1.0)
                surprise += squared / (usual + gain * variance)
    vote = (1.0 - 1.0 / USUAL) * (surprise - _NEUTRAL * voters) / 2
    state.sudden_score = min(max(0.0, state.sudden_score + min(vote, _VOTE)), _PROOF)
    state.sudden_s = state.sudden_s + seconds if state.sudden_score else 0.0
    return (
        state.sudden_score >= _PROOF and state.sudden_s > wait_s and block_at(fit.open_block).rows >= state.sudden_wait
    )


@compiled
def note_step(state: Record, count: int) -> None:
    """A step costs n³, so each further one before a block is whole waits twice as long as the last."""
    state.sudden_score, state.sudden_s, state.sudden_wait = 0.0, 0.0, 2 * (state.sudden_wait + count)


@compiled
def suits_ousted_fit(learner: Record, rows: Address, count: int) -> bool:
    fit, n, ours, theirs = fit_at(learner.estimator), learner.features, 0.0, 0.0
    for index in range(count if ousted_at(fit.ousted).is_kept else 0):
        row, target = row_at(rows, index), index if learner.is_layer else 0
        if row.verdict == Verdict.PASSED.value:
            error = row.error + predicted(learner, doubles(row.regressor), target)
            error -= dot(doubles(row.regressor), of_target(learner, fit.ousted_mean, target), n)
            ours += _squared_error(fit, row, index, row.error)
            theirs += _squared_error(fit, row, index, error)
    return ABRUPT * theirs < ours
