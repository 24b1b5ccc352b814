"""Turns values frames into what a controller reads: their age, their version, and no jump after a gap."""

import math
from typing import Any

import numpy as np

from adaptd.client.clock import DaemonClock, RoundTrip
from adaptd.client.layout_map import LayoutMap, Vector
from adaptd.client.link import Frame
from adaptd.client.ramp import Ramp
from adaptd.client.values import NO_BASIS, Basis, Values, lagging_basis
from adaptd.protocol.frames import MODE_NAMES

_STALE_PERIODS, _STALE_AT_LEAST = 10, 100_000_000
_GAP_PERIODS = 3  # more than this between two frames, beyond the caller's own pause, is a gap
_NEVER = -math.inf


class Reader:
    """Times are nanoseconds on this process's clock, stamps on the daemon's. The two need not agree."""

    def __init__(self, now: int, fallback: Vector | None = None) -> None:
        self._opened_at = now
        # Of the link.
        self._map: Any = None
        self._clock: Any = None
        self._map_checked_at = now
        # Of the newest frame.
        self.basis: Basis = NO_BASIS
        self.stale_at: float = _NEVER
        self.period = 0
        self._newest: Any = fallback
        self._state: tuple[str, float, float] = ("fallback", _NEVER, _NEVER)  # mode, sent at, stepped at
        self._jumped = 0  # the bits of parameters that an immediate command has moved since the last read
        # Of the last read: its vector, version, basis and time.
        self._shown: tuple[Any, int, Basis, int] = (fallback, 0, NO_BASIS, now)
        self._version_shift = 0
        self.ramp: Ramp | None = None  # while what is shown differs from the newest frame

    def follow(self, layout_map: LayoutMap, trip: RoundTrip) -> None:
        """`layout_map` still described the daemon's set when `trip` began."""
        if self._map is None or layout_map.set_id != self._map.set_id:
            self._clock, self.stale_at = DaemonClock(trip), _NEVER
        self._clock.check(trip)
        self._map, self._map_checked_at = layout_map, trip.asked_at

    def lose_link(self) -> None:
        self.stale_at = _NEVER

    def take(self, header: tuple, frame: Frame, now: int) -> None:
        _, _, _, _, set_id, _, mode, _, version, stamp, stepped_at, jumped_at, period, jumped = header
        layout_map, (last_set_id, last_version, last_stamp) = self._map, self.basis
        is_first = set_id != last_set_id
        if set_id != layout_map.set_id or (stamp <= last_stamp and not is_first):
            return
        offset, mode, old = self._clock.offset(stamp, now), MODE_NAMES[mode], self._newest
        if is_first or version != last_version:
            self._newest = layout_map.vector(frame)
        if is_first:
            self._start_ramp(stamp)
            is_news = jumped_at and jumped_at + offset > max(self._state[1], self._opened_at)
            self._jumped = jumped if is_news else 0
        elif layout_map.envelope:
            if jumped_at > last_stamp:
                self._jumped |= jumped
            if self.ramp is None and stamp - last_stamp > now - self._shown[3] + _GAP_PERIODS * period:
                self._start_ramp(last_stamp)
            if self.ramp:
                self.ramp.note_new_goal(self._newest[1], old[1], last_stamp)
                if mode == "frozen" and self._state[0] != "frozen":
                    self.ramp.froze_at = now
        patience = _STALE_PERIODS * period
        self.stale_at = stamp + offset + (patience if patience > _STALE_AT_LEAST else _STALE_AT_LEAST)
        self._state = mode, stamp + offset, stepped_at + offset if stepped_at else _NEVER
        self.basis, self.period = (set_id, version, stamp), period

    def read(self, now: int) -> Values:
        if self.ramp is None:
            vector, basis = self._newest, self.basis
            version, self._jumped = basis[1] + self._version_shift, 0
        else:
            vector, version, basis = self._catch_up(self.ramp, now)
        self._shown = vector, version, basis, now
        layout, everything, flat = vector
        mode, sent_at, stepped_at = self._state
        age, since_step = (now - sent_at) * 1e-9, (now - stepped_at) * 1e-9
        return Values(layout, everything, flat, version, age, now > self.stale_at, mode, since_step, basis)

    def _start_ramp(self, stamp: int) -> None:
        if shown := self._shown[0]:
            self.ramp = Ramp(shown[1], shown[0], self._map.layout, stamp)

    def _catch_up(self, ramp: Ramp, now: int) -> tuple[Vector, int, Basis]:
        shown, version, basis, read_at = self._shown
        if now > self.stale_at:
            return shown, version, basis
        layout, goal, _ = self._newest
        values, lag = goal, 0.0
        if envelope := self._map.envelope:
            # A frame does not say whether a command or the guard froze the set, and the guard's values must arrive.
            is_paused = ramp.froze_at > self._map_checked_at
            values, lag = ramp.advance(goal, envelope, (now - read_at) * 1e-9, self._jumped, is_paused)
        self._jumped = 0
        same_names = not shown[0].fields or list(shown[0].fields) == list(layout.fields)
        version += not (same_names and np.array_equal(values, shown[1]))
        if values is goal:
            self.ramp, self._version_shift = None, version - self.basis[1]
        if lag:
            ramp.lagged_at = now
        basis = lagging_basis(self.basis, lag * 1e9, self.stale_at - self._state[1]) if lag else self.basis
        return (layout, values, values[: self._map.opened_size]), version, basis
