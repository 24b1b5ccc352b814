"""Smooths the loss, remembers the values at which it was good, and decides when to trip."""

import math

from adaptd.native.jit import compiled
from adaptd.native.memory import Record, call, copy_bytes, location
from adaptd.optim.envelope.limits import counted_seconds
from adaptd.optim.guard.rests import is_resting, note_sudden_drop
from adaptd.optim.guard.trips import (
    WARM_UP,
    Trip,
    forget_bad_time,
    freeze_and_roll_back,
    guard_at,
    levels_at,
    trip_at,
)
from adaptd.optim.output.moves import differ
from adaptd.optim.output.trial import trial_at
from adaptd.optim.state.records import progress_at, stamps_at

_PROBATION = 2.0  # times `smooth_s`: how long the loss must stay good before values count as good, since it lags them
_LEVEL_RISE = 30.0  # the good level rises this many times slower than the guard reacts
_CALM = 1.5  # values count as good only while the loss is within this multiple of the calm level
_SPIKE = 10.0  # a brief loss counts as this multiple of the limit at most


@compiled
def _multiple(level: float, ratio: float) -> float:
    """`ratio * level`, but above the level for a negative loss too."""
    return level + (ratio - 1.0) * abs(level)


@compiled
def _share(seconds: float, time_constant: float) -> float:
    return -math.expm1(-seconds / time_constant) if time_constant > 0.0 else 1.0


@compiled
def _levels(learner: Record) -> Record:
    guard = guard_at(learner.guard)
    return levels_at(guard.trial_levels if trial_at(learner.trial).running else guard.levels)


@compiled
def see_loss(learner: Record, loss: float, now: int) -> bool:
    """Takes in an input's loss, or NaN for an input that was refused as not finite. True if that tripped the guard."""
    guard, stamps = guard_at(learner.guard), stamps_at(learner.stamps)
    levels = _levels(learner)
    elapsed = learner.period if learner.steps_clock else (now - stamps.watched_at) * 1e-9
    stamps.watched_at = now
    # One outlier after a pause must not count as a long bad stretch.
    seconds = max(min(counted_seconds(learner, elapsed), max(learner.period, (guard.smooth_s + guard.for_s) / 4)), 1e-9)
    if math.isnan(loss):
        return _worsen(learner, Trip.NOT_FINITE, 0.0, seconds, True, now)
    if progress_at(learner.progress).still and loss <= guard.max_loss:
        return False  # the screen sees no motion, so the loss does not show whether the values are good

    warming_up = levels.watched_s <= WARM_UP * guard.smooth_s
    levels.watched_s += seconds
    # A plain mean at first, so that the first loss does not outweigh the next ones.
    share = max(_share(seconds, guard.smooth_s), seconds / levels.watched_s)
    limit = guard.max_loss if warming_up else _limit(guard, levels)
    note_sudden_drop(levels, loss)
    levels.smoothed_loss += share * (_without_spike(guard, levels, loss, limit, seconds) - levels.smoothed_loss)
    smoothed, resting = levels.smoothed_loss, is_resting(learner, levels, seconds)
    if not resting:
        levels.good_level = smoothed if warming_up else min(smoothed, levels.good_level)
        levels.calm_level = smoothed if warming_up else min(smoothed, levels.calm_level)

    limit = _limit(guard, levels)
    if smoothed <= limit:
        forget_bad_time(learner)
        if not (resting or trial_at(learner.trial).running):
            _remember(learner, seconds, now)
        return False
    # If the loss recovers by itself, the machine has changed and the values have followed. They must soon count as
    # good, or a later trip would go back to those of the old machine. So the bar for that is raised.
    levels.calm_level = max(levels.calm_level, limit - 0.75 * abs(limit - levels.good_level))
    cause = Trip.MAX_LOSS if limit == guard.max_loss else Trip.RATIO
    return _worsen(learner, cause, limit, seconds, loss > limit, now)


@compiled
def _limit(guard: Record, levels: Record) -> float:
    return min(guard.max_loss, _multiple(levels.good_level, guard.ratio)) if guard.ratio else guard.max_loss


@compiled
def _without_spike(guard: Record, levels: Record, loss: float, limit: float, seconds: float) -> float:
    """Caps an outlier, which would keep the smoothed loss high for long. The cap rises while outliers keep coming."""
    if not guard.for_s:
        return loss
    allowed = _SPIKE ** min(1.0 + 2.0 * levels.spike_s / guard.for_s, 100.0) if levels.spike_s else _SPIKE
    most = limit + (allowed - 1.0) * max(abs(limit), abs(limit - levels.good_level))
    levels.spike_s = max(0.0, levels.spike_s + (seconds if loss > most else -0.01 * seconds))
    return min(loss, most) if most > limit else loss


@compiled
def _remember(learner: Record, seconds: float, now: int) -> None:
    """After a good loss, values that have passed probation become the good ones, and the output goes on probation."""
    guard, size = guard_at(learner.guard), learner.size * learner.itemsize
    levels = levels_at(guard.levels)
    loss, reaction = levels.smoothed_loss, max(guard.smooth_s + guard.for_s, learner.period)
    rise = _share(seconds, _LEVEL_RISE * reaction)
    levels.good_level += rise * (loss - levels.good_level)
    levels.calm_level += rise * (loss - levels.calm_level)
    if levels.probation_s >= 0.0:
        levels.probation_s += seconds
        if levels.probation_s < _PROBATION * guard.smooth_s or loss > _multiple(levels.calm_level, _CALM):
            return
        copy_bytes(guard.good, guard.on_probation, size)
    call(learner.follow, (location(learner), now))
    copy_bytes(guard.on_probation, learner.output, size)
    levels.probation_s = 0.0


@compiled
def _worsen(learner: Record, cause: Trip, limit: float, seconds: float, still_bad: bool, now: int) -> bool:
    """Counts bad time, and trips once there is enough. The input itself must be bad, since the smoothed loss lags."""
    guard, trip = guard_at(learner.guard), trip_at(learner.trip)
    levels, on_trial = _levels(learner), trial_at(learner.trial).running
    levels.bad_s += seconds
    levels.probation_s = -1.0
    if levels.bad_s < guard.for_s or not still_bad:
        return False
    if learner.shadow and not (on_trial or differ(learner, learner.goal, guard.good)):
        # The output has not moved, so the machine must have changed. The present loss becomes the one to beat.
        levels.good_level = levels.calm_level = levels.smoothed_loss
        levels.bad_s = levels.working_level = 0.0
        return False
    trip.cause, trip.loss, trip.limit, trip.good_level = cause.value, levels.smoothed_loss, limit, levels.good_level
    freeze_and_roll_back(learner, now)
    return True
