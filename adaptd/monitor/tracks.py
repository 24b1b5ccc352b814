"""The recent telemetry of every set as time series, in bounded memory. The dashboard and `top` both draw from it."""

import itertools
import math
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from adaptd.client.telemetry import Message

PARAM_BUDGET = 128 * 2**20  # bytes, for the parameters of all sets together
SEPARATE_LINES = 8  # a parameter with more elements is drawn as its minimum, median and maximum
SUMMARY = ("min", "median", "max")
# The columns of a set's track, and the groups of columns of a parameter's. static/plots.js relies on their order.
SET_KEYS = ("loss", "candidate_loss", "gradient_norm", "step_norm", "p50", "p99")
PARAM_KEYS = ("value", "effective_lr", "min", "max", "std", "candidate")

_LATENESS_KEYS = SET_KEYS[-2:]
_GAP_SECONDS = 2.0  # a set that is this much overdue gets a gap in its lines


def lines(elements: Any) -> list[float]:
    """One number for each line that is drawn of a parameter: its elements, or their SUMMARY if there are many."""
    if isinstance(elements, dict):
        return [elements[key] for key in SUMMARY]
    if not isinstance(elements, list):
        return [elements]
    if len(elements) <= SEPARATE_LINES:
        return elements
    ordered = sorted(elements)
    return [ordered[0], ordered[(len(ordered) - 1) // 2], ordered[-1]]


def is_summarised(param: Message) -> bool:
    return isinstance(param["value"], dict) or math.prod(param["shape"]) > SEPARATE_LINES


class Track:
    """A ring of rows, each a time and then numbers. A row of NaN stands for a gap."""

    def __init__(self, length: int, columns: int, labelling: object = None) -> None:
        self.id, self.columns, self.labelling = secrets.token_hex(8), columns, labelling
        self.viewed_at = self.added_at = -math.inf
        self.interrupted = False  # put a gap before the next row, however soon that comes
        self._rows, self._count = np.empty((length, 1 + columns)), 0

    def add(self, time: float, interval: float, numbers: Sequence[float | None]) -> None:
        """`interval` is how long after the last row this one was to be expected."""
        if self._count and (self.interrupted or time - self.added_at > interval + _GAP_SECONDS):
            # The gap is dated at its end, because an open page asks only for rows newer than its last request.
            self._append([math.nextafter(time, 0), *[None] * self.columns])
        self._append([time, *numbers])
        self.added_at, self.interrupted = time, False

    def newest(self) -> list[float]:
        known = self._count and not self.interrupted
        return self._rows[(self._count - 1) % len(self._rows), 1:].tolist() if known else [math.nan] * self.columns

    def rows(self, after: float = -math.inf) -> np.ndarray:
        """Oldest first."""
        kept = self._rows[: self._count]
        rows = kept[kept[:, 0] > after]
        return rows[np.argsort(rows[:, 0])]

    def _append(self, row: list[float | None]) -> None:
        self._rows[self._count % len(self._rows)] = row  # None becomes NaN
        self._count += 1


def _param_row(param: Message) -> list[float]:
    absent = [math.nan] * len(lines(param["value"]))
    return [number for key in PARAM_KEYS for number in (lines(param[key]) if key in param else absent)]


def _worse(first: float | None, second: float | None) -> float | None:
    return second if first is None else first if second is None else max(first, second)


def _labelling(param: Message) -> object:
    """When this changes the track starts afresh, since its old numbers would be drawn under the wrong labels."""
    return param["unit"], param["shape"], is_summarised(param)


class Tracks:
    """One track for each set, and one for each parameter as far as `budget` goes.

    Each set's `first_params` are tracked from the start, and the others once somebody has looked at them.
    """

    def __init__(self, seconds: int, rows_per_second: int, first_params: int, budget: int = PARAM_BUDGET) -> None:
        self._length, self._rows_per_second = seconds * rows_per_second, rows_per_second
        self._first_params, self._bytes_left = first_params, budget
        self._sets: dict[str, Track] = {}
        self._params: dict[str, dict[str, Track]] = {}
        self._worst: dict[str, list[float | None]] = {}  # of SET_KEYS since the last row, so that no spike is skipped
        self._run: str | None = None

    def note(self, message: Message, now: float) -> None:
        if message["run"] != self._run:
            self._run = message["run"]
            self._interrupt()
        for name in self._sets.keys() - message["names"]:
            self._drop_set(name)
        for name, entry in message["sets"].items():
            self._add(name, entry, now)

    def of_set(self, name: str) -> Track:
        return self._sets[name]

    def of_param(self, name: str, param: str, state: Message, now: float) -> Track:
        """Starts a track if there is none, if need be in place of those that nobody has looked at for longest."""
        if param in self._params[name] and self._params[name][param].labelling != _labelling(state):
            self._drop_param(name, param)
        while not (track := self._params[name].get(param) or self._new_track(name, param, state)):
            held = ((kept.viewed_at, s, p) for s, tracks in self._params.items() for p, kept in tracks.items())
            self._drop_param(*min(held)[1:])
        track.viewed_at = now
        return track

    def _add(self, name: str, entry: Message, now: float) -> None:
        row = [(entry["lateness"] if key in _LATENESS_KEYS else entry)[key] for key in SET_KEYS]
        if earlier := self._worst.pop(name, None):
            row = [_worse(*pair) for pair in zip(earlier, row, strict=True)]
        if name not in self._sets:
            self._sets[name], self._params[name] = Track(self._length, len(SET_KEYS)), {}
        elif int(now * self._rows_per_second) == int(self._sets[name].added_at * self._rows_per_second):
            self._worst[name] = row
            return
        if row[-1] is None:  # a slow set has not published since the last row, and lone points draw no line
            row[-len(_LATENESS_KEYS) :] = self._sets[name].newest()[-len(_LATENESS_KEYS) :]
        self._sets[name].add(now, entry["interval"], row)
        params, tracks = entry["params"], self._params[name]
        for param in {**dict.fromkeys(itertools.islice(params, self._first_params)), **tracks}:
            if param in tracks and (param not in params or tracks[param].labelling != _labelling(params[param])):
                self._drop_param(name, param)
            if param in params and (track := tracks.get(param) or self._new_track(name, param, params[param])):
                track.add(now, entry["interval"], _param_row(params[param]))

    def _interrupt(self) -> None:
        """No line may join two runs of the daemon."""
        self._worst.clear()
        for name, own in self._sets.items():
            for track in (own, *self._params[name].values()):
                track.interrupted = True

    def _bytes_for(self, columns: int) -> int:
        return self._length * (1 + columns) * 8

    def _new_track(self, name: str, param: str, state: Message) -> Track | None:
        """None if the budget is spent."""
        columns = len(PARAM_KEYS) * len(lines(state["value"]))
        if self._bytes_for(columns) > self._bytes_left:
            return None
        self._bytes_left -= self._bytes_for(columns)
        self._params[name][param] = Track(self._length, columns, _labelling(state))
        return self._params[name][param]

    def _drop_param(self, name: str, param: str) -> None:
        self._bytes_left += self._bytes_for(self._params[name].pop(param).columns)

    def _drop_set(self, name: str) -> None:
        for param in list(self._params[name]):
            self._drop_param(name, param)
        del self._sets[name], self._params[name]
        self._worst.pop(name, None)
