"""Turns values frames into what a controller reads: their age, their version, and no jump after a gap.

Times are nanoseconds on this process's clock, and stamps on the daemon's. The two need not agree.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from adaptd.client.basis import NO_BASIS, Basis, lagging
from adaptd.client.clock import DaemonClock, RoundTrip
from adaptd.client.layout_map import LayoutMap
from adaptd.client.link import Frame
from adaptd.client.ramp import Ramp
from adaptd.client.values import Sections, Values, Vector
from adaptd.protocol.frames import MODE_NAMES
from adaptd.protocol.sections import TRUSTED, SectionKind, find_section

_STALE_PERIODS, _STALE_AT_LEAST = 10, 100_000_000
# Frames count as lost if the time between two of them exceeds that between the caller's reads by this many periods.
_GAP_PERIODS = 3
_NEVER = -math.inf
_OWN_VALUES = int(SectionKind.OWN_VALUES)  # the first section of a frame that shows a trial
_blank = object.__new__


@dataclass(slots=True)
class Source:
    """The daemon's set that is being followed."""

    layout_map: LayoutMap
    clock: DaemonClock
    checked_at: int  # when the daemon last confirmed the map, with its bounds and freezes


@dataclass(slots=True)
class ShownTrial:
    """All that the client needs to end a trial without the daemon."""

    layout_map: LayoutMap
    own: Vector  # the values to go back to
    ends_at: float  # when its time is up, or infinite if it is on its way back
    left_at: float | None = None  # set once `own` has replaced the newest frame's values


@dataclass(slots=True)
class Newest:
    """What the newest frame said. Before the first, it stands for the fallback."""

    vector: Any
    basis: Basis = NO_BASIS
    mode: str = "fallback"
    period: int = 0
    stale_after: int = 0  # nanoseconds of silence
    sent_at: float = _NEVER
    stepped_at: float = _NEVER
    stale_at: float = _NEVER
    sections: Sections | None = None


class Reader:
    """It is in one of two states.

    In step: `ramp` is None, and a read shows the newest frame.
    Catching up: after a fallback, a restart or lost frames, `ramp` moves what is shown towards the newest frame.

    If the newest frame shows a trial, and goes stale or the trial's time is up, the set's own values take the place of
    that frame's until the next one. So a controller leaves a trial without the daemon.
    """

    def __init__(self, now: int, fallback: Vector | None = None) -> None:
        self._opened_at = now
        self._source: Any = None
        self.newest = Newest(fallback)
        self.ramp: Ramp | None = None
        self._jumped = 0  # a bit for each parameter that an immediate command has moved since the last read
        self._version_shift = 0  # the shown version minus the daemon's; they differ since a ramp adds versions
        self._shown: Any = None  # the last read
        self._trial: ShownTrial | None = None  # if the newest frame shows one
        if fallback:
            self.read(now)

    def follow(self, layout_map: LayoutMap, trip: RoundTrip) -> None:
        """`layout_map` still described the daemon's set when `trip` began."""
        if self._source and self._source.layout_map.set_id == layout_map.set_id:
            clock = self._source.clock
        else:
            clock, self.newest.stale_at = DaemonClock(trip), _NEVER
        clock.check(trip)
        self._source = Source(layout_map, clock, trip.asked_at)

    def lose_link(self) -> None:
        self.newest.stale_at = _NEVER

    def take(self, header: tuple, frame: Frame, now: int) -> None:
        """Ignores a frame of another set, or one that is older than the newest."""
        _, _, _, _, set_id, _, mode, _, version, stamp, stepped_at, jumped_at, period, jumped = header
        source, newest = self._source, self.newest
        layout_map, (last_set_id, last_version, last_stamp) = source.layout_map, newest.basis
        is_first, interval = set_id != last_set_id, stamp - last_stamp
        if set_id != layout_map.set_id or (interval <= 0 and not is_first):
            return
        offset = source.clock.offset(stamp, now)
        has_new_values = is_first or version != last_version
        if self._trial is not None:
            if self._trial.left_at is not None:
                has_new_values = True
                if self.ramp is None:
                    self._start_ramp(last_stamp, layout_map)
            self._trial = None
        vector = layout_map.vector(frame) if has_new_values else newest.vector
        if is_first:
            self._start_ramp(stamp, layout_map)
            is_news = jumped_at and jumped_at + offset > max(newest.sent_at, self._opened_at)
            self._jumped = jumped if is_news else 0
        elif layout_map.envelope:
            if jumped_at > last_stamp:
                self._jumped |= jumped
            if interval > period and (lost := interval - _GAP_PERIODS * period) > 0:
                self._ramp_if_gap(lost, last_stamp, now)
            if self.ramp:
                self.ramp.note_new_goal(vector[1], newest.vector[1], last_stamp)
                if MODE_NAMES[mode] == "frozen" and newest.mode != "frozen":
                    self.ramp.froze_at = now
        if period != newest.period:
            newest.period, newest.stale_after = period, max(_STALE_PERIODS * period, _STALE_AT_LEAST)
        newest.vector, newest.basis, newest.mode = vector, (set_id, version, stamp), MODE_NAMES[mode]
        newest.sent_at = sent_at = stamp + offset
        newest.stale_at = sent_at + newest.stale_after
        newest.stepped_at = stepped_at + offset if stepped_at else _NEVER
        if len(frame) <= layout_map.sections_start:
            newest.sections = None
        else:
            newest.sections = layout_map, frame, TRUSTED
            if frame[layout_map.sections_start] == _OWN_VALUES:
                self._note_trial(layout_map, frame, offset)

    def read(self, now: int) -> Values:
        values, newest = _blank(Values), self.newest  # filled in here, since a constructor would double its cost
        values.sections = newest.sections
        if self._trial is not None:
            self._leave_trial_if_due(self._trial, now)
        if self.ramp is None:
            vector, basis = newest.vector, newest.basis
            values.version, self._jumped = basis[1] + self._version_shift, 0
        else:
            vector, values.version, basis = self._catch_up(self.ramp, now)
            if self.ramp and newest.sections:  # the daemon trusts its own values, not those on the way to them
                values.sections = *newest.sections[:2], 0
        values.vector, values.values, values.basis = vector, vector[2], basis
        values.mode, values.stale = newest.mode, now > newest.stale_at
        values.read_at, values.sent_at, values.stepped_at = now, newest.sent_at, newest.stepped_at
        self._shown = values
        return values

    def _ramp_if_gap(self, lost: int, last_stamp: int, now: int) -> None:
        """No ramp is needed if the caller was not reading either: it expects the values to have moved meanwhile."""
        if self.ramp is None and self._shown is not None and lost > now - self._shown.read_at:
            self._start_ramp(last_stamp, self._source.layout_map)

    def _note_trial(self, layout_map: LayoutMap, frame: Frame, clock_offset: int) -> None:
        if section := find_section(frame, layout_map.sections_start, _OWN_VALUES):
            deadline, content = section
            ends_at = deadline + clock_offset if deadline else math.inf
            self._trial = ShownTrial(layout_map, layout_map.vector(frame, content), ends_at)

    def _leave_trial_if_due(self, trial: ShownTrial, now: int) -> None:
        if trial.left_at is None and now > (due := min(self.newest.stale_at, trial.ends_at)):
            trial.left_at, self.newest.vector = due, trial.own
            if self.ramp is None:
                self._start_ramp(self.newest.basis[2], trial.layout_map)

    def _start_ramp(self, stamp: int, layout_map: LayoutMap) -> None:
        if self._shown is not None:
            layout, everything, _ = self._shown.vector
            self.ramp = Ramp(everything, layout, layout_map.layout, stamp)

    def _catch_up(self, ramp: Ramp, now: int) -> tuple[Vector, int, Basis]:
        """Advances the ramp, and ends it once it has arrived. Returns the vector, version and basis to show."""
        shown, newest, layout_map, left_at = self._shown, self.newest, self._source.layout_map, None
        if self._trial and self._trial.left_at is not None:
            layout_map, left_at = self._trial.layout_map, self._trial.left_at
        if now > newest.stale_at and left_at is None:
            return shown.vector, shown.version, shown.basis
        (layout, goal, _), (old_layout, old_values, _) = newest.vector, shown.vector
        values, lag = goal, 0.0
        if layout_map.envelope and left_at is not None:
            values = ramp.go_straight(goal, layout_map.envelope, (now - max(shown.read_at, left_at)) * 1e-9)
        elif layout_map.envelope:
            # A frame does not say whether a command or the guard froze the set. Only a command's freeze stops the
            # ramp for good, so it pauses until the daemon has been asked.
            is_paused = ramp.froze_at > self._source.checked_at
            values, lag = ramp.advance(goal, layout_map.envelope, (now - shown.read_at) * 1e-9, self._jumped, is_paused)
        self._jumped = 0
        same_names = not old_layout.fields or list(old_layout.fields) == list(layout.fields)
        version = shown.version + (not (same_names and np.array_equal(values, old_values)))
        if values is goal:
            self.ramp, self._version_shift = None, version - newest.basis[1]
        if lag:
            ramp.lagged_at = now
        basis = lagging(newest.basis, lag * 1e9, newest.stale_after) if lag else newest.basis
        return (layout, values, values[: layout_map.opened_size]), version, basis
