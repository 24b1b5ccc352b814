"""`rls` without `forgetting`: it finds each row's noise and each element's memory, and notices changes."""

import math

from adaptd.native.jit import Kernel, compiled
from adaptd.native.memory import Address, Record, copy_bytes, record_view
from adaptd.optim.estimators.interface import Notice
from adaptd.optim.estimators.least_squares import challenger, fit, restarts, reweighting
from adaptd.optim.estimators.least_squares.challenger import Winner, challenge_at, score_at
from adaptd.optim.estimators.least_squares.covariance import LeastSquares
from adaptd.optim.estimators.least_squares.memory import (
    MEMORY,
    USUAL_S,
    expect_change_every,
    follow_jump,
    forget,
    memory_at,
    restart_trend,
)
from adaptd.optim.estimators.least_squares.noise import noise_at, row_variance
from adaptd.optim.estimators.least_squares.triangular import fade, loosen, system_bytes, unexplained
from adaptd.optim.records import ADDRESS, Hindsight, doubles, flags, learner_at, prior_at, progress_at, record, step_at
from adaptd.optim.rows import CHANNELS, Verdict, any_passed, is_informative, row_at
from adaptd.optim.state.parts import Part, Per
from adaptd.optim.state.stage import Stage
from adaptd.schema.sets import SetSpec

# How long a solution must have been in use to be kept as `ousted`, and to replace any that is kept already. A younger
# one may fit only a single stroke, and would return at each such stroke.
_TRIED_S, _PROVEN_S = 5.0, 10.0
_MOST_KEPT = 0.1  # the share of the old information that may outlast a change of many elements
_FAR = 2.0  # a changed element that is this many prior stds from its prior's centre gets a new centre

SELF_TUNING = record(
    **fit.FIT_FIELDS, **challenger.CHALLENGER_FIELDS, **reweighting.REWEIGHTING_FIELDS, memories=ADDRESS
)
own_at = record_view(SELF_TUNING)


class SelfTuning(LeastSquares):
    notices_changes = True

    def stage(self, spec: SetSpec) -> Stage:
        parts = {
            **challenger.parts(spec.layout.size),
            **reweighting.PARTS,
            "memories": Part(MEMORY, Per.ELEMENT, resets=True),
        }
        return fit.fit_stage(spec, Stage(SELF_TUNING, {"absorb": _ABSORB, "notify": _NOTIFY}, parts, {}), "self-tuning")


def _absorb(address: Address, step_address: Address, rows: Address, count: int, first: int) -> int:
    learner, step = learner_at(address), step_at(step_address)
    own, informative, passed = own_at(learner.estimator), False, any_passed(rows, count)
    if step.hindsight == Hindsight.RETRACT.value:
        restarts.retract(learner)
        challenge_at(own.challenge).groups = 0
        return 1
    if step.hindsight == Hindsight.WOKE.value:
        restarts.restart_noise_estimates(own)
        challenge_at(own.challenge).reign_s = 0.0  # a rest proves no solution
    fit.load_unknowns(learner)
    for channel in range(count):
        if is_informative(row_at(rows, channel)):
            fit.linearise(learner, step, row_at(rows, channel), 0xFF)
            informative = True
    if passed:
        fit.learn_noises(learner, step, rows, count)
        _learn(learner, step, rows, count)
    winner = Winner.NONE
    if informative:
        winner = challenger.challenge(learner, own, step, rows, count, fit.rows_per_error(own))
    if winner != Winner.NONE:
        _hand_over(learner, winner)
    elif not passed:
        return 1 if fit.is_behind(learner) else 0
    fit.solve(learner, step)
    if winner != Winner.NONE:
        _after_hand_over(learner)
    else:
        forget(learner, own.memories, step)
    return 1


@compiled
def _learn(learner: Record, step: Record, rows: Address, count: int) -> None:
    own = own_at(learner.estimator)
    state = fit.fit_state_at(own.fit_state)
    reweighting.weigh_again(learner, own, step, rows, count)
    for channel in range(count):
        row = row_at(rows, channel)
        if row.verdict == Verdict.PASSED.value:
            variance = row_variance(noise_at(own.noises, channel)) * fit.rows_per_error(own)
            fit.add_row(learner, own.factor, row, step.clip * row.error, variance)
            state.rate_factor = step.rows / 2 / variance
    state.known_share *= 1.0 - step.sample_seconds / USUAL_S if state.known_share > 1e-30 else 0.0


@compiled
def _hand_over(learner: Record, winner: Winner) -> None:
    """Replaces the long memory with the winner's, and keeps the old one as `ousted`."""
    own, n = own_at(learner.estimator), learner.size
    state, size = challenge_at(own.challenge), system_bytes(n)
    copy_bytes(own.workspace, own.ousted_factor, size)
    reign_s = state.ousted_reign_s if winner == Winner.OUSTED else 0.0
    if winner == Winner.OUSTED or state.reign_s >= max(_TRIED_S, min(_PROVEN_S, state.ousted_reign_s)):
        copy_bytes(own.ousted_factor, own.factor, size)
        copy_bytes(own.ousted, own.unknowns, 8 * n)
        state.ousted_reign_s = state.reign_s
    copy_bytes(own.lagged, own.unknowns, 8 * n)  # kept so that `_after_hand_over` can measure each element's jump
    if winner == Winner.SINGLE:
        expect_change_every(memory_at(own.memories, state.single_element), state.reign_s)
        loosen(own.factor, n, state.single_element, 0.0, doubles(own.equation))
        fit.merge(learner, own.rival, 1.0, 0, 0.0)
    elif winner == Winner.WHOLE:
        # The old information is weakened until it allows the change. It still decides what the new rows do not.
        surprise = 0.0
        for index in range(n):
            surprise += unexplained(own.factor, n, index, doubles(own.claim), index) ** 2
        fade(own.factor, n, math.sqrt(min(_MOST_KEPT, n / surprise)))
        fit.merge(learner, own.rival, 1.0, 0, 0.0)
    else:
        copy_bytes(own.factor, own.workspace, size)
    state.reign_s = reign_s


@compiled
def _after_hand_over(learner: Record) -> None:
    """Undoes what the change itself did to the noise estimates and the trends, and starts the next challenge."""
    own = own_at(learner.estimator)
    state = challenge_at(own.challenge)
    for channel in range(CHANNELS):
        noise, score = noise_at(own.noises, channel), score_at(own.scores, channel)
        if 0.0 < score.variance < noise.variance:
            noise.variance = noise.recent_variance = score.variance
    for i in range(learner.size):
        follow_jump(memory_at(own.memories, i), doubles(own.unknowns)[i] - doubles(own.lagged)[i])
        if abs(doubles(own.unknowns)[i] - doubles(own.anchor)[i]) > _FAR * prior_at(learner.priors, i).std:
            doubles(own.anchor)[i] = doubles(own.unknowns)[i]
    restarts.restart_lag(learner)
    reweighting.restart_youth(own)
    fit.fit_state_at(own.fit_state).known_share = 0.0
    state.groups, state.alarmed, state.recent, state.quiet_s = 0, False, 0.0, 1.0
    progress_at(learner.progress).changes += 1


def _notify(address: Address, notice: int, chosen: Address, knowledge: Address) -> int:
    learner = learner_at(address)
    own = own_at(learner.estimator)
    anew, state = restarts.follow_command(learner, notice, chosen, knowledge), challenge_at(own.challenge)
    if anew or notice != Notice.ADOPTED.value:
        state.groups, state.alarmed, state.ousted_reign_s = 0, False, 0.0
    if anew and not knowledge:
        reweighting.restart_youth(own)
    for i in range(learner.size if anew else 0):
        if flags(chosen)[i]:
            restart_trend(memory_at(own.memories, i))
    return 0


_ABSORB = Kernel("self_tuning_absorb", fit.ABSORB_SIGNATURE, _absorb)
_NOTIFY = Kernel("self_tuning_notify", fit.NOTIFY_SIGNATURE, _notify)
