"""The last minutes of every set, in bounded memory."""

import base64
import itertools
import math
import secrets
from collections.abc import Sequence
from typing import Any

import numpy as np

from adaptd.client.telemetry import Message

SECONDS = 600
ROWS_PER_SECOND = 5
PARAM_BUDGET = 128 * 2**20  # bytes, for the parameters of all sets together
UNASKED_PARAMS = 12  # of each set are kept before anyone looks at them
SEPARATE_LINES = 8  # a parameter with more elements is drawn as its minimum, median and maximum
SUMMARY = ("min", "median", "max")
PARAM_KEYS = ("value", "effective_lr", "min", "max", "std", "candidate")

_ROWS = SECONDS * ROWS_PER_SECOND
_GAP_SECONDS = 2.0


class Track:
    """A ring of rows, each a time and then numbers. A row of NaN stands for a gap."""

    def __init__(self, columns: int, meaning: object = None) -> None:
        self.id, self.columns, self.meaning = secrets.token_hex(8), columns, meaning
        self.viewed = -math.inf
        self.interrupted = False  # a gap comes before the next row, however soon that is
        self._rows = np.empty((_ROWS, 1 + columns))
        self._count, self._newest = 0, -math.inf

    @staticmethod
    def bytes_for(columns: int) -> int:
        return _ROWS * (1 + columns) * 8

    def due(self, time: float) -> bool:
        return time * ROWS_PER_SECOND >= self._newest * ROWS_PER_SECOND // 1 + 1 or not self._count

    def add(self, time: float, interval: float, numbers: Sequence[float | None]) -> None:
        if self._count and (self.interrupted or time - self._newest > interval + _GAP_SECONDS):
            # At the gap's end: a page that was open all along asks only for newer rows.
            self._append([math.nextafter(time, 0), *[None] * self.columns])
        self._append([time, *numbers])
        self._newest, self.interrupted = time, False

    def newest(self) -> list[float]:
        known = self._count and not self.interrupted
        return self._rows[(self._count - 1) % _ROWS, 1:].tolist() if known else [math.nan] * self.columns

    def after(self, time: float) -> dict[str, Any]:
        """The newer rows, as little-endian doubles in base64: JSON has no NaN or infinity."""
        kept = self._rows[: min(self._count, _ROWS)]
        rows = kept[kept[:, 0] > time]
        data = rows[np.argsort(rows[:, 0])].astype("<f8").tobytes()
        return {"id": self.id, "columns": self.columns, "rows": base64.b64encode(data).decode()}

    def _append(self, row: list[float | None]) -> None:
        self._rows[self._count % _ROWS] = row  # None becomes NaN
        self._count += 1


def lines(elements: Any) -> list[float]:
    """What is drawn of a key that has one number for each element."""
    if isinstance(elements, dict):
        return [elements[key] for key in SUMMARY]
    if not isinstance(elements, list):
        return [elements]
    if len(elements) <= SEPARATE_LINES:
        return elements
    ordered = sorted(elements)
    return [ordered[0], ordered[(len(ordered) - 1) // 2], ordered[-1]]


def _param_row(param: Message) -> list[float]:
    absent = [math.nan] * len(lines(param["value"]))
    return [number for key in PARAM_KEYS for number in (lines(param[key]) if key in param else absent)]


def _meaning(param: Message) -> object:
    """Where this changes, the old numbers must not be drawn under the new labels."""
    return param["unit"], param["shape"], isinstance(param["value"], dict)


class Tracks:
    """static/plots.js knows the order of the columns."""

    def __init__(self, budget: int = PARAM_BUDGET) -> None:
        self._room = budget
        self._sets: dict[str, Track] = {}
        self._params: dict[str, dict[str, Track]] = {}
        self._worst: dict[str, list[float | None]] = {}  # lateness since the last row: no spike may fall between two

    def add(self, name: str, entry: Message, time: float) -> None:
        lateness = [entry["lateness"][key] for key in ("p50", "p99")]
        if earlier := self._worst.pop(name, None):
            lateness = [max(pair, key=lambda late: late or 0) for pair in zip(earlier, lateness, strict=True)]
        if name not in self._sets:
            self._sets[name], self._params[name] = Track(6), {}
        if not self._sets[name].due(time):
            self._worst[name] = lateness
            return
        if lateness[0] is None:  # a slow set has not published since; lone points would draw no line
            lateness = self._sets[name].newest()[-len(lateness) :]
        row = [entry["loss"], entry["candidate_loss"], entry["gradient_norm"], entry["step_norm"], *lateness]
        self._sets[name].add(time, entry["interval"], row)
        params, tracks = entry["params"], self._params[name]
        for param in {**dict.fromkeys(itertools.islice(params, UNASKED_PARAMS)), **tracks}:
            if param in tracks and (param not in params or tracks[param].meaning != _meaning(params[param])):
                self._drop(name, param)
            if param in params and (track := tracks.get(param) or self._admit(name, param, params[param])):
                track.add(time, entry["interval"], _param_row(params[param]))

    def interrupt(self) -> None:
        """No line may join two runs of the daemon."""
        self._worst.clear()
        for name, own in self._sets.items():
            for track in (own, *self._params[name].values()):
                track.interrupted = True

    def keep_only(self, names: Sequence[str]) -> None:
        for name in self._sets.keys() - names:
            for param in list(self._params[name]):
                self._drop(name, param)
            del self._sets[name], self._params[name]
            self._worst.pop(name, None)

    def of_set(self, name: str) -> Track:
        return self._sets[name]

    def of_param(self, name: str, param: str, state: Message, now: float) -> Track:
        """One that is not kept yet takes the place of those that nobody has looked at for longest."""
        if param in self._params[name] and self._params[name][param].meaning != _meaning(state):
            self._drop(name, param)
        while not (track := self._params[name].get(param) or self._admit(name, param, state)):
            held = ((kept.viewed, s, p) for s, tracks in self._params.items() for p, kept in tracks.items())
            self._drop(*min(held)[1:])
        track.viewed = now
        return track

    def _admit(self, name: str, param: str, state: Message) -> Track | None:
        columns = len(_param_row(state))
        if Track.bytes_for(columns) > self._room:
            return None
        self._room -= Track.bytes_for(columns)
        self._params[name][param] = Track(columns, _meaning(state))
        return self._params[name][param]

    def _drop(self, name: str, param: str) -> None:
        self._room += Track.bytes_for(self._params[name].pop(param).columns)
