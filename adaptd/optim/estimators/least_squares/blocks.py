"""Closes a block of rows: judges it, adds it to the fit, measures the noise with it, and makes the fit anew."""

import math
from enum import IntEnum

from numba import types

from adaptd.native.jit import Kernel, compiled
from adaptd.native.memory import Address, Record, call
from adaptd.optim.estimators.least_squares import channels, contest, drift, errors, hindsight, noise, rivals
from adaptd.optim.estimators.least_squares.mixture import mix
from adaptd.optim.estimators.least_squares.model import BRANCHES, LEVELS, USUAL
from adaptd.optim.estimators.least_squares.posterior import learn_prior, refresh
from adaptd.optim.estimators.least_squares.state import (
    BLOCK,
    CHANNEL_SUMS,
    block_at,
    fit_at,
    level_of,
    rival_at,
    span_at,
    state_at,
)
from adaptd.optim.estimators.least_squares.systems import (
    add_waiting_equations,
    clear_system,
    copy_system,
    fade,
    freedom_of,
    loosen,
    merge,
)
from adaptd.optim.estimators.least_squares.triangular import clear
from adaptd.optim.state.records import doubles, learner_at

FIRST_GUESS = 0.1  # the share of the first squared errors that is taken for noise until that has been measured
# If the very first regressors have this many times the mean square of the next block's, they were a glitch.
_FIRST_ROWS, _FIRST_GLITCH = 64, 1e4
_PRIOR_ROUNDS = 2
_BLOCK_WORDS, _SUMS_WORDS = BLOCK.itemsize // 8, CHANNEL_SUMS.itemsize // 8


class Ending(IntEnum):
    WHOLE = 0
    SHORT = 1  # one of the very first: it joins the fit unjudged
    RETURN = 2  # the values from before the last change fit again, and the block is dropped
    NONE = 3  # the block goes on, and only the fit is made anew
    CUT = 4  # by a command or a sudden step: it is judged, since it may be a push, but no rival takes over
    SUDDEN = 5  # it is the first row after a step that is beyond doubt


def _close_block(address: Address, ending: int) -> int:
    learner = learner_at(address)
    fit = fit_at(learner.estimator)
    add_waiting_equations(learner)
    if ending == Ending.RETURN.value:
        rivals.bring_back(learner)
    elif ending == Ending.SUDDEN.value:
        rivals.take_sudden_step(learner)
    elif ending != Ending.NONE.value:
        _learn_from_block(learner, ending == Ending.WHOLE.value, ending == Ending.CUT.value)
    for _ in range(_PRIOR_ROUNDS):
        refresh(learner)
        if not (fit.learns_prior and ending in (Ending.WHOLE.value, Ending.SHORT.value) and learn_prior(learner)):
            break
    if fit.rivals and rival_at(fit.rivals, 0).is_due:
        rivals.refit(learner, 0)
    mix(learner)
    call(fit.appraise, (address,))
    if ending != Ending.NONE.value:
        clear(doubles(fit.open_block), _BLOCK_WORDS)
        clear(doubles(fit.channel_sums), learner.channels * _SUMS_WORDS)
        rivals.clear_span(learner, 0)
    return 0


@compiled
def _learn_from_block(learner: Record, is_whole: bool, is_cut: bool) -> None:
    fit = fit_at(learner.estimator)
    state, block = state_at(fit.fit_state), block_at(fit.open_block)
    if learner.row_screen and _had_false_start(state, block):
        _start_again(learner)
    rank, moving, weight = freedom_of(learner, fit.span_rows), 2 * block.moving >= block.rows, 1.0
    least = errors.least_noise(block.targets / block.rows, block.errors / block.rows, block.unknown / block.rows)
    state.least_noise = max(least, 0.99 * state.least_noise)
    state.blocks, state.age = state.blocks + 1, state.age + is_whole

    if fit.rivals:
        own_noise = max(state.noise, state.least_noise)
        if state.white and block.rows - rank >= 3 and not block.impulses:  # this block may be noisier than the others
            own_noise = max(own_noise, block.residual / (block.rows - rank) / 2)
        weight = state.noise / own_noise
        if state.white and (is_whole or (is_cut and state.age)):
            weight *= contest.judge_block(learner, rank, own_noise)
        merge(learner, fit.past, fit.span_rows, weight)
        if fit.side_fits:
            hindsight.add_block(learner, weight)
        if not is_cut:
            rivals.let_winner_take_over(learner, weight)
    noise.note_sample(fit, moving, 0, block.residual, block.rows - rank)
    if is_whole and freedom_of(learner, fit.span_rows):
        _join_spans(learner, max(weight, 1e-100), moving)

    errors.note_block(fit, learner.channels)
    earlier_noise = state.noise
    if noise.update_noise(fit, block.rows >= 4 * rank):
        # The earlier rows keep the small weight that they had.
        fade(learner, fit.past, min(state.noise / earlier_noise, 1.0))
        rivals.drop_all(learner)
    if not state.white:
        # A layer needs many rows to measure its noise. Until then, its errors are the most that the noise can be.
        guess = block.misses / block.rows if learner.is_layer else FIRST_GUESS * min(block.errors, block.unknown)
        state.noise = max(guess, state.least_noise)
    if fit.rivals or learner.is_layer:
        channels.update_weights(learner)
    drift.wander(learner, block.seconds)


@compiled
def _had_false_start(state: Record, block: Record) -> bool:
    """Whether the rows so far must go: the machine was parked and now moves, or the first regressors were a glitch."""
    if state.holds and state.blocks > 2:
        return block.errors > USUAL * block.rows * state.error_power
    return state.rows <= _FIRST_ROWS and _FIRST_GLITCH * block.unknown < block.rows * state.unknown_power


@compiled
def _start_again(learner: Record) -> None:
    fit = fit_at(learner.estimator)
    state = state_at(fit.fit_state)
    clear_system(learner, fit.past)
    noise.drop_samples(fit, -math.inf)
    state.white = state.white_peak = state.least_noise = 0.0
    state.rows, state.blocks, state.age = block_at(fit.open_block).rows, 0, 0
    if fit.forgetting:  # then `past` has the open block's rows already
        merge(learner, fit.past, fit.span_rows, 1.0)
    copy_system(learner, fit.workspace, fit.span_rows)
    rivals.drop_all(learner)
    copy_system(learner, fit.span_rows, fit.workspace)


@compiled
def _join_spans(learner: Record, weight: float, moving: bool) -> None:
    """Adds the block to the open span of level 1, and each span that this closes to the next level's."""
    fit, n, scale = fit_at(learner.estimator), learner.features, weight
    for level in range(1, LEVELS):
        span, rows = span_at(fit.spans, level), level_of(learner, fit.span_rows, level)
        part, seconds = level_of(learner, fit.span_rows, level - 1), block_at(fit.open_block).seconds
        for i in range(n):  # a declared `drift` must not be measured as noise
            doubles(fit.variances)[i] = drift.declared_variance(learner, i, seconds * BRANCHES ** (level - 1))
        loosen(learner, rows, fit.variances, 1.0 / state_at(fit.fit_state).noise)
        freedom = freedom_of(learner, rows) + freedom_of(learner, part)
        squares = merge(learner, rows, part, scale)
        span.moving |= moving
        if span.parts:
            # A block with a low weight adds little to `squares`, so the sample is scaled back up.
            unweighted = (span.parts / weight + span.parts / span.weight) / (span.parts + 1)
            noise.note_sample(fit, span.moving, level, squares * unweighted, freedom - freedom_of(learner, rows))
        span.parts, span.weight = span.parts + 1, span.weight + weight
        if level > 1:
            rivals.clear_span(learner, level - 1)
        if span.parts < BRANCHES:
            return
        if fit.rivals:
            rivals.end_span(learner, level)
        scale, weight, moving = 1.0, span.weight / BRANCHES, span.moving
    rivals.clear_span(learner, LEVELS - 1)


CLOSE_BLOCK = Kernel("rls_close_block", types.int64(types.int64, types.int64), _close_block)
