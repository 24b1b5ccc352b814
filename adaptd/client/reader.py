"""Turns values frames into what a controller reads: their age, their version, and no jump after a gap."""

import math
from time import monotonic_ns
from typing import Any

import numpy as np

from adaptd.client.arrangement import Arrangement
from adaptd.client.link import Frame
from adaptd.client.values import NO_BASIS, Basis, Values
from adaptd.protocol.frames import MODE_NAMES, OUTPUT_BYTES
from adaptd.protocol.layout import Layout

_STALE_PERIODS, _STALE_AT_LEAST = 10, 100_000_000
_GAP_PERIODS = 3  # more than this between two frames, beyond the caller's own pause, is a gap
_DRIFT_SHIFT = 10  # two clocks drift apart by less than 2^-10 of the time that passes
_LONG_AGO = -(2**62)


class Reader:
    """Times are nanoseconds on this process's clock, stamps on the daemon's. The two need not agree."""

    def __init__(self, layout: Layout | None = None, fallback: np.ndarray | None = None) -> None:
        self.layout: Any = layout
        self.basis: Basis = NO_BASIS  # of the newest frame
        self.stale_at = _LONG_AGO
        self._arrangement: Any = None
        self._newest: Any = None  # the newest frame's values
        self._shown: Any = fallback  # the values last returned, which lag the newest while a gap closes
        self._flat: Any = fallback
        self._shown_basis, self._shown_version = NO_BASIS, 0
        self._version = self._version_shift = 0
        self._mode = "fallback"
        self.period = self._set_id = self._offset = self._offset_at = 0
        self._stamp = self._sent_at = self._stepped_at = _LONG_AGO
        self._read_at = monotonic_ns()
        self._current_at = self._read_at  # an immediate command after this is news to the controller
        self._gap = False  # what is shown must be compared with the newest values, not just replaced
        self._ramping = False  # and may approach them only at max_rate
        self._exact: Any = None  # a ramp's position in float64, where float32 would round small moves away
        self._jumped = 0  # the bits of parameters that an immediate command has moved since the last read
        self._has_news = False
        if fallback is not None:
            fallback.flags.writeable = False

    def relink(self, arrangement: Arrangement, set_id: int, offset: int) -> None:
        """Frames of another set id follow. `offset` is at least this clock minus the daemon's."""
        self._arrangement = arrangement
        if set_id != self._set_id:
            self._set_id, self._stamp, self._gap = set_id, _LONG_AGO, self._shown is not None
            self._offset, self._offset_at = offset, monotonic_ns()

    def take(self, header: tuple, frame: Frame, now: int) -> None:
        _, _, _, _, set_id, _, mode, _, version, stamp, stepped_at, jumped_at, period, jumped = header
        if stamp <= self._stamp or set_id != self._set_id:
            return
        # The fastest delivery so far gives the clocks' offset, so time spent in a queue counts as age.
        offset = self._offset + ((now - self._offset_at) >> _DRIFT_SHIFT)
        self._offset, self._offset_at = offset, now
        if now - stamp < offset:
            self._offset = offset = now - stamp
        arrangement = self._arrangement
        if version != self._version or self._stamp == _LONG_AGO:
            values = np.frombuffer(frame, arrangement.dtype, -1, OUTPUT_BYTES)
            if arrangement.places is not None:
                values = values[arrangement.places]
                values.flags.writeable = False
            self._newest = values
        if arrangement.max_rate is not None and self._shown is not None:
            if jumped_at > self._stamp and jumped_at and jumped_at + offset > self._current_at:
                self._jumped |= jumped
            if stamp - self._stamp > now - self._read_at + _GAP_PERIODS * period:
                self._ramping = self._gap = True
        self._stamp, self._version, self._mode, self.period = stamp, version, MODE_NAMES[mode], period
        self._sent_at = self._current_at = stamp + offset
        self._stepped_at = stepped_at + offset if stepped_at else _LONG_AGO
        patience = _STALE_PERIODS * period
        self.stale_at = stamp + offset + (patience if patience > _STALE_AT_LEAST else _STALE_AT_LEAST)
        self.basis, self._has_news = (set_id, version, stamp), True

    def read(self, now: int) -> Values:
        if self._gap:
            self._close_gap(now)
        elif self._has_news:
            self._has_news, self._shown_basis, self._jumped = False, self.basis, 0
            if self._shown is not self._newest:
                self._show(self._newest, self._version + self._version_shift)
        self._read_at = now
        sent_at, stepped_at = self._sent_at, self._stepped_at
        return Values(
            self.layout,
            self._shown,
            self._flat,
            self._shown_version,
            (now - sent_at) * 1e-9 if sent_at != _LONG_AGO else math.inf,
            now > self.stale_at,
            self._mode,
            (now - stepped_at) * 1e-9 if stepped_at != _LONG_AGO else math.inf,
            self._shown_basis,
        )

    def _show(self, values: np.ndarray, version: int) -> None:
        arrangement = self._arrangement
        self.layout, self._shown, self._shown_version = arrangement.layout, values, version
        self._flat = values if arrangement.places is None else values[: arrangement.opened_size]

    def _close_gap(self, now: int) -> None:
        """Moves what is shown towards the newest values, within `max_rate` since the previous read."""
        if self._stamp == _LONG_AGO or (self._ramping and now > self.stale_at):
            return
        arrangement, goal = self._arrangement, self._newest
        shown, size = self._shown, self._shown.size
        if size != goal.size or self.layout.fields.keys() != arrangement.layout.fields.keys():
            size = arrangement.opened_size
        moved = goal
        if self._ramping and arrangement.max_rate is not None:
            reach = arrangement.max_rate[:size] * max((now - self._read_at) * 1e-9, 1e-9)
            if self._jumped:
                reach[(np.int64(self._jumped) >> arrangement.jump_bits[:size]) & 1 == 1] = math.inf
            start = shown[:size] if self._exact is None or self._exact.size < size else self._exact[:size]
            self._exact = np.clip(goal[:size], start - reach, start + reach)
            if not np.array_equal(self._exact, goal[:size]):
                moved = goal.copy()
                moved[:size] = self._exact
                moved.flags.writeable = False
                # They count as being as old as the time that they need to catch up. Far behind, their
                # gradients would wind the estimate up, and stamp 0 has those refused.
                lag = 1e9 * np.max(np.abs(goal[:size] - self._exact) / arrangement.max_rate[:size])
                near = lag <= self.stale_at - self._sent_at
                self._shown_basis = (self._set_id, -1, int(max(self._stamp - lag, 0)) if near else 0)
        self._jumped = 0
        version = self._shown_version + (not np.array_equal(moved, shown))
        if moved is goal:
            self._gap = self._ramping = self._has_news = False
            self._exact, self._shown_basis = None, self.basis
            self._version_shift = version - self._version
        self._show(moved, version)
