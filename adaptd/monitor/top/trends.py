"""What `adaptd top` remembers of the telemetry: the series for its sparklines, and the last few events."""

import time
from collections import deque

from adaptd.client.telemetry import Message
from adaptd.monitor.top.rows import Row
from adaptd.monitor.tracks import PARAM_KEYS, SET_KEYS, Tracks


class Trends:
    def __init__(self) -> None:
        self._tracks = Tracks(seconds=30, rows_per_second=2, first_params=64)
        self.events: deque[Message] = deque(maxlen=3)  # repeats of one action are one entry, with a count

    def note(self, message: Message) -> None:
        self._tracks.note(message, time.monotonic())
        for event in message["events"]:
            repeats = self.events and all(self.events[-1][key] == event[key] for key in ("set", "action"))
            self.events.append({**event, "count": self.events.pop()["count"] + 1 if repeats else 1})

    def losses(self, set_name: str) -> list[float]:
        return self._tracks.of_set(set_name).rows()[:, 1 + SET_KEYS.index("loss")].tolist()

    def of_row(self, set_name: str, row: Row, key: str) -> list[float]:
        """`key` is one of PARAM_KEYS."""
        track = self._tracks.of_param(set_name, row.name, row.param, time.monotonic())
        lines = track.columns // len(PARAM_KEYS)
        return track.rows()[:, 1 + PARAM_KEYS.index(key) * lines + row.line].tolist()
