"""Operator actions and guard trips on their way to the stream."""

import threading
import time
from collections import deque
from typing import Any

from adaptd.daemon.store.saver import Event

_KEPT = 256
_REPEAT_SECONDS = 3.0  # so that a subscriber that loses a few messages loses no event


class Events:
    """Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: deque[tuple[float, dict[str, Any]]] = deque(maxlen=_KEPT)
        self._count = self._sent = 0

    def add(self, event: Event) -> None:
        with self._lock:
            self._count += 1
            self._kept.append((time.monotonic(), {"id": self._count, **event._asdict()}))

    def to_send(self, everything: bool) -> list[dict[str, Any]]:
        since = time.monotonic() - _REPEAT_SECONDS
        with self._lock:
            sent, self._sent = self._sent, self._count
            return [event for added, event in self._kept if everything or added >= since or event["id"] > sent]
