"""The guard: it watches the smoothed loss, remembers values that were good, and goes back to them."""

import math
from enum import IntEnum

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, call, copy_bytes, location, record_view
from adaptd.optim.envelope import bounds_of, counted_seconds, scale_of
from adaptd.optim.moves import count_frozen, differ, overwrite, relearn_from, set_goal
from adaptd.optim.records import (
    ADDRESS,
    FLOAT,
    INTEGER,
    element,
    flags,
    param_at,
    progress_at,
    record,
    stamps_at,
)
from adaptd.optim.state.parts import Part, Per
from adaptd.optim.state.stage import Scratch, Stage
from adaptd.optim.trial import Ending, go_back, trial_at
from adaptd.schema.sets import SetSpec

_WARM_UP = 3.0  # smoothing times before the good level means anything
_PROBATION = 2.0  # smoothing times that values must outlast, since the smoothed loss lags them
_LEVEL_RISE = 30.0  # the good level rises this many times slower than the guard reacts
_CALM = 1.5  # values count as good only while the loss is within this multiple of the calm level
_STEADY = 0.85  # a good level is steady if this share of it is left after one smoothing time
_REST = 2.0  # a loss this many times below a steady level is a rest, unless the values have moved far
_QUIET = 5.0  # a loss that suddenly drops by this factor is a rest too
_FAR_MOVE = 0.05  # of an element's range
_SPIKE = 10.0  # a brief loss counts as this multiple of the limit at most


class Trip(IntEnum):
    NONE = 0
    MAX_LOSS = 1
    RATIO = 2
    NOT_FINITE = 3


GUARD = record(
    max_loss=FLOAT,
    ratio=FLOAT,  # 0 for none
    smooth_s=FLOAT,
    for_s=FLOAT,
    see_loss=ADDRESS,  # a kernel
    levels=ADDRESS,
    trial_levels=ADDRESS,  # a copy, which takes a trial's losses
    good=ADDRESS,
    on_probation=ADDRESS,  # the values that become the good ones if they last
    unfrozen=ADDRESS,
)
LEVELS = record(
    watched_s=FLOAT,
    smoothed_loss=FLOAT,
    good_level=FLOAT,
    calm_level=FLOAT,  # as good_level, but raised by a disturbance; values count as good near it
    bad_s=FLOAT,
    spike_s=FLOAT,  # recent time with losses that were cut down
    probation_s=FLOAT,  # -1 where the values on probation have failed it
    # Telling a rest from progress.
    working_level=FLOAT,  # the good level when it was last steady; 0 while learning lowers it
    checked_level=FLOAT,
    checked_s=FLOAT,
    falling_checks=INTEGER,
    quiet_from=FLOAT,  # the smoothed loss when every loss began to lie far below it
    rest_s=FLOAT,  # for which the loss still shows a rest
)
TRIP = record(cause=INTEGER, loss=FLOAT, limit=FLOAT, good_level=FLOAT)
TRIP_PART = Part(TRIP, Per.SET, is_counter=True)  # every set has one, since a trip outlasts its guard
guard_at, levels_at, trip_at = record_view(GUARD), record_view(LEVELS), record_view(TRIP)
_LEVELS_BYTES, _TRIP_BYTES = LEVELS.itemsize, TRIP.itemsize


def stage(spec: SetSpec, see_loss: object) -> Stage | None:
    if not (guard := spec.guard):
        return None
    max_loss = math.inf if guard.max_loss is None else guard.max_loss
    values = Part(spec.numpy_dtype, Per.ELEMENT, is_values=True)
    levels = Part(LEVELS, Per.LAYOUT, basis=guard, is_counter=True)
    return Stage(
        GUARD,
        {**dict(guard), "max_loss": max_loss, "ratio": guard.ratio or 0, "see_loss": see_loss},
        {"levels": levels, "trial_levels": levels, "good": values, "on_probation": values},
        {"unfrozen": Scratch(spec.layout.size, np.uint8)},
    )


@compiled
def _multiple(level: float, ratio: float) -> float:
    """`ratio * level`, but above the level for a negative loss too."""
    return level + (ratio - 1.0) * abs(level)


@compiled
def _share(seconds: float, time_constant: float) -> float:
    return -math.expm1(-seconds / time_constant) if time_constant > 0.0 else 1.0


@compiled
def restart_levels(learner: Record, now: int) -> None:
    for index in range(_LEVELS_BYTES):
        flags(guard_at(learner.guard).levels)[index] = 0
    forget_bad_time(learner)
    stamps_at(learner.stamps).watched_at = now


@compiled
def forget_bad_time(learner: Record) -> None:
    guard = guard_at(learner.guard)
    levels_at(guard.levels).bad_s = levels_at(guard.trial_levels).bad_s = 0.0


@compiled
def watch_trial(learner: Record) -> None:
    """A trial is judged by the set's own levels. Bad time adds up over trials with no good loss between them."""
    guard = guard_at(learner.guard)
    bad_s = levels_at(guard.trial_levels).bad_s
    copy_bytes(guard.trial_levels, guard.levels, _LEVELS_BYTES)
    levels_at(guard.trial_levels).bad_s = bad_s


@compiled
def _levels(learner: Record) -> Record:
    guard = guard_at(learner.guard)
    return levels_at(guard.trial_levels if trial_at(learner.trial).running else guard.levels)


@compiled
def take_as_good(learner: Record, values: Address, chosen: Address, now: int) -> None:
    guard = guard_at(learner.guard)
    overwrite(learner, guard.good, values, chosen)
    copy_bytes(guard.on_probation, guard.good, learner.size * learner.itemsize)
    restart_levels(learner, now)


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
        return False  # a loss at rest says nothing of the values

    warming_up = levels.watched_s <= _WARM_UP * guard.smooth_s
    levels.watched_s += seconds
    # A plain mean at first, so that the first loss does not outweigh the next ones.
    share = max(_share(seconds, guard.smooth_s), seconds / levels.watched_s)
    limit = guard.max_loss if warming_up else _limit(guard, levels)
    if not levels.quiet_from or _QUIET * loss > levels.quiet_from:
        levels.quiet_from = levels.smoothed_loss if 2.0 * _QUIET * loss < levels.smoothed_loss else 0.0
    levels.smoothed_loss += share * (_without_spike(guard, levels, loss, limit, seconds) - levels.smoothed_loss)
    smoothed, resting = levels.smoothed_loss, _is_resting(learner, seconds)
    if not resting:
        levels.good_level = smoothed if warming_up else min(smoothed, levels.good_level)
        levels.calm_level = smoothed if warming_up else min(smoothed, levels.calm_level)

    limit = _limit(guard, levels)
    if smoothed <= limit:
        forget_bad_time(learner)
        if not (resting or trial_at(learner.trial).running):
            _remember(learner, seconds, now)
        return False
    # If the loss recovers, the machine has changed. New values must then count as good before it is all the way down.
    levels.calm_level = max(levels.calm_level, limit - 0.75 * abs(limit - levels.good_level))
    cause = Trip.MAX_LOSS if limit == guard.max_loss else Trip.RATIO
    return _worsen(learner, cause, limit, seconds, loss > limit, now)


@compiled
def _limit(guard: Record, levels: Record) -> float:
    return min(guard.max_loss, _multiple(levels.good_level, guard.ratio)) if guard.ratio else guard.max_loss


@compiled
def _without_spike(guard: Record, levels: Record, loss: float, limit: float, seconds: float) -> float:
    """Cuts a huge loss down, or it would hold the smoothed one up for long. Lasting or frequent ones count in full."""
    if not guard.for_s:
        return loss
    allowed = _SPIKE ** min(1.0 + 2.0 * levels.spike_s / guard.for_s, 100.0)
    most = limit + (allowed - 1.0) * max(abs(limit), abs(limit - levels.good_level))
    levels.spike_s = max(0.0, levels.spike_s + (seconds if loss > most else -0.01 * seconds))
    return min(loss, most) if most > limit else loss


@compiled
def _is_resting(learner: Record, seconds: float) -> bool:
    """Whether the robot has stopped: the loss dropped suddenly or from a steady level, and the values hardly moved."""
    guard = guard_at(learner.guard)
    levels = _levels(learner)
    fall = min(_REST, guard.ratio) if guard.ratio else _REST
    if not levels.working_level and levels.smoothed_loss * fall < levels.quiet_from:  # it was still falling
        levels.working_level, levels.quiet_from = levels.quiet_from, 0.0
    if levels.working_level > 0.0 and levels.smoothed_loss * fall <= levels.working_level:
        if levels.rest_s <= 0.0 and _has_moved_far(learner):
            levels.working_level = 0.0
            return False
        levels.good_level = levels.working_level
        levels.calm_level = max(levels.calm_level, levels.working_level)
        levels.rest_s, levels.probation_s = _WARM_UP * guard.smooth_s + seconds, -1.0
        return True
    levels.rest_s = max(0.0, levels.rest_s - seconds)
    if levels.rest_s > 0.0:
        return True
    if levels.watched_s - levels.checked_s >= guard.smooth_s:
        steady = levels.checked_level > 0.0 and levels.good_level >= _STEADY * levels.checked_level
        levels.falling_checks = 0 if steady else levels.falling_checks + 1
        # One falling check may be the start of a rest, which has not yet halved the smoothed loss.
        if steady or levels.falling_checks > 1:
            levels.working_level = levels.good_level if steady else 0.0
        levels.checked_level, levels.checked_s = levels.good_level, levels.watched_s
    return False


@compiled
def _has_moved_far(learner: Record) -> bool:
    for index in range(learner.param_count):
        param = param_at(learner.params, index)
        for i in range(param.start, param.stop):
            low, high = bounds_of(learner, param, i)
            good = element(learner, guard_at(learner.guard).good, i)
            yardstick = high - low if high - low < 1e30 else max(abs(good), scale_of(learner, param, i))
            if abs(element(learner, learner.goal, i) - good) > _FAR_MOVE * yardstick:
                return True
    return False


@compiled
def _remember(learner: Record, seconds: float, now: int) -> None:
    """After a good loss. Values that lasted their probation become the good ones, and the output is next."""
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
        # There is nothing to undo: the machine has changed, and a candidate must be judged by the loss as it is now.
        levels.good_level = levels.calm_level = levels.smoothed_loss
        levels.bad_s = levels.working_level = 0.0
        return False
    trip.cause, trip.loss, trip.limit, trip.good_level = cause.value, levels.smoothed_loss, limit, levels.good_level
    call(learner.end_ramp, (location(learner), now))
    for i in range(learner.size):
        flags(guard.unfrozen)[i], flags(learner.frozen)[i] = not flags(learner.frozen)[i], 1
    count_frozen(learner)
    if on_trial:
        go_back(learner, Ending.GUARD.value, now)
    else:
        _roll_back(learner, guard.good, guard.unfrozen, False, now)
    return True


@compiled
def restore_trip(learner: Record, trip: Address, values: Address, chosen: Address, now: int) -> None:
    """Freezes the set as that `trip` did, with the `chosen` elements at the `values` that it went back to."""
    copy_bytes(learner.trip, trip, _TRIP_BYTES)
    for i in range(learner.size):
        flags(learner.frozen)[i] = 1
    count_frozen(learner)
    _roll_back(learner, values, chosen, True, now)


@compiled
def _roll_back(learner: Record, good: Address, chosen: Address, immediate: bool, now: int) -> None:
    set_goal(learner, good, chosen, immediate, now)
    if not learner.shadow:
        relearn_from(learner, good, chosen, 0)
    if learner.guard:
        guard = guard_at(learner.guard)
        overwrite(learner, guard.good, good, chosen)
        copy_bytes(guard.on_probation, guard.good, learner.size * learner.itemsize)
