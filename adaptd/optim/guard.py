"""The guard: it watches the smoothed loss, remembers values that were good, and goes back to them."""

import math

from adaptd.native.jit import compiled
from adaptd.native.memory import Real, Record, copy_bytes
from adaptd.optim.envelope import credited
from adaptd.optim.moves import finish_move, move_param
from adaptd.optim.records import Trip, param_state_at, progress_at

_WARM_UP = 3.0  # smoothing times before the good level means anything
_PROBATION = 2.0  # smoothing times that values must outlast, since the smoothed loss lags them
_LEVEL_RISE = 30.0  # the good level rises this many times slower than the guard reacts
_CALM = 1.5  # values count as good only while the loss is within this multiple of the calm level


@compiled
def _multiple(level: float, ratio: float) -> float:
    """`ratio * level`, but above the level for a negative loss too."""
    return level + (ratio - 1.0) * abs(level)


@compiled
def _share(seconds: float, time_constant: float) -> float:
    return -math.expm1(-seconds / time_constant) if time_constant > 0.0 else 1.0


@compiled
def restart_watch(progress: Record) -> None:
    progress.watched_s = progress.bad_s = progress.candidate_s = progress.since_input = 0.0


@compiled
def watch(learner: Record, now: int, real: Real) -> bool:
    """Takes in the loss of the input just accepted. True if that tripped the guard."""
    progress = progress_at(learner.progress)
    # One outlier after a pause must not count as a long bad stretch.
    longest = max(learner.period, (learner.smooth_s + learner.for_s) / 4)
    seconds = max(min(credited(learner, progress.since_input), longest), 1e-9)
    progress.since_input = 0.0
    progress.watched_s += seconds
    # A plain mean at first, so that the first loss does not outweigh the next ones.
    share = max(_share(seconds, learner.smooth_s), seconds / progress.watched_s)
    progress.smoothed_loss += share * (progress.loss - progress.smoothed_loss)
    loss = progress.smoothed_loss
    warming_up = progress.watched_s - seconds <= _WARM_UP * learner.smooth_s
    progress.good_level = loss if warming_up else min(loss, progress.good_level)
    progress.calm_level = loss if warming_up else min(loss, progress.calm_level)

    cause, limit = Trip.MAX_LOSS, learner.max_loss
    if learner.ratio and _multiple(progress.good_level, learner.ratio) < limit:
        cause, limit = Trip.RATIO, _multiple(progress.good_level, learner.ratio)
    if loss <= limit:
        _remember(learner, seconds)
        return False
    progress.bad_s += seconds
    progress.candidate_s = -1.0  # it led here, so it is dropped
    # If it recovers, the machine has changed, and new values must count as good before the loss is all the way down.
    progress.calm_level = max(progress.calm_level, limit - 0.75 * abs(limit - progress.good_level))
    if progress.bad_s < learner.for_s:
        return False
    progress.tripped, progress.trip_loss, progress.trip_limit = cause.value, loss, limit
    _fall_back(learner, now, real)
    return True


@compiled
def _remember(learner: Record, seconds: float) -> None:
    progress, size = progress_at(learner.progress), learner.size * learner.itemsize
    loss, reaction = progress.smoothed_loss, max(learner.smooth_s + learner.for_s, learner.period)
    progress.bad_s = 0.0
    rise = _share(seconds, _LEVEL_RISE * reaction)
    progress.good_level += rise * (loss - progress.good_level)
    progress.calm_level += rise * (loss - progress.calm_level)
    if progress.candidate_s >= 0.0:
        progress.candidate_s += seconds
        if progress.candidate_s < _PROBATION * learner.smooth_s or loss > _multiple(progress.calm_level, _CALM):
            return
        copy_bytes(learner.good, learner.candidate, size)
    copy_bytes(learner.candidate, learner.output, size)
    progress.candidate_s = 0.0


@compiled
def _fall_back(learner: Record, now: int, real: Real) -> None:
    changed = False
    for index in range(learner.param_count):
        state = param_state_at(learner.param_states, index)
        if not state.frozen:
            changed |= move_param(learner, index, learner.good, False, real)
        state.frozen = True
    progress_at(learner.progress).frozen = True
    finish_move(learner, changed, False, now, real)
    copy_bytes(learner.candidate, learner.good, learner.size * learner.itemsize)
