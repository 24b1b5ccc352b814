"""The guard's state, and the trip: freezing the set and going back to the last good values."""

import math
from enum import IntEnum

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, call, copy_bytes, location, record_view
from adaptd.optim import screen
from adaptd.optim.estimators.batch import drop_batch
from adaptd.optim.estimators.interface import Notice, notify
from adaptd.optim.output.moves import count_frozen, overwrite, set_goal
from adaptd.optim.output.trial import Ending, go_back, trial_at
from adaptd.optim.state.parts import Part, Per, Scratch, Stage
from adaptd.optim.state.records import ADDRESS, FLOAT, INTEGER, flags, record, stamps_at
from adaptd.schema.sets import SetSpec

WARM_UP = 3.0  # times `smooth_s`: how long the smoothed loss takes to settle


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
    trial_levels=ADDRESS,  # a copy for a trial, so that its losses leave no trace
    good=ADDRESS,
    on_probation=ADDRESS,  # earlier values, which replace `good` if the loss stays good
    unfrozen=ADDRESS,  # flags for the elements that a trip takes back
)
LEVELS = record(
    watched_s=FLOAT,
    smoothed_loss=FLOAT,
    good_level=FLOAT,  # the recent best of the smoothed loss, which `ratio` multiplies
    calm_level=FLOAT,  # the same, but raised by a bad stretch; values pass probation only while the loss is near it
    bad_s=FLOAT,
    spike_s=FLOAT,  # recent time with losses that were capped as outliers
    probation_s=FLOAT,  # -1 where the values on probation have failed it
    # For rests.py.
    working_level=FLOAT,  # the good level when it was last steady; 0 while learning lowers it
    checked_level=FLOAT,  # the good level and `watched_s` at the last check for steadiness
    checked_s=FLOAT,
    falling_checks=INTEGER,
    quiet_from=FLOAT,  # the smoothed loss before a sudden drop that still lasts; otherwise 0
    rest_s=FLOAT,  # counts down after a rest, while the smoothed loss climbs back
)
TRIP = record(cause=INTEGER, loss=FLOAT, limit=FLOAT, good_level=FLOAT)
TRIP_PART = Part(TRIP, Per.SET, is_counter=True)  # in every set: removing the guard must not clear a trip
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
    """Starts a trial on a copy of the levels. Bad time carries over, so a run of short, bad trials still trips."""
    guard = guard_at(learner.guard)
    bad_s = levels_at(guard.trial_levels).bad_s
    copy_bytes(guard.trial_levels, guard.levels, _LEVELS_BYTES)
    levels_at(guard.trial_levels).bad_s = bad_s


@compiled
def take_as_good(learner: Record, values: Address, chosen: Address, now: int) -> None:
    guard = guard_at(learner.guard)
    overwrite(learner, guard.good, values, chosen)
    copy_bytes(guard.on_probation, guard.good, learner.size * learner.itemsize)
    restart_levels(learner, now)


@compiled
def freeze_and_roll_back(learner: Record, now: int) -> None:
    guard = guard_at(learner.guard)
    call(learner.end_ramp, (location(learner), now))
    for i in range(learner.size):
        flags(guard.unfrozen)[i], flags(learner.frozen)[i] = not flags(learner.frozen)[i], 1
    count_frozen(learner)
    if trial_at(learner.trial).running:
        go_back(learner, Ending.GUARD.value, now)
    else:
        _roll_back(learner, guard.good, guard.unfrozen, False, now)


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


@compiled
def relearn_from(learner: Record, values: Address, chosen: Address, knowledge: Address) -> None:
    """After `set_goal`, moves the estimate to the same values. `knowledge` says how sure they are, or is 0."""
    overwrite(learner, learner.estimate, values, chosen)
    drop_batch(learner)
    screen.expect_other_errors(learner)
    notify(learner, Notice.MOVED, chosen, knowledge)
