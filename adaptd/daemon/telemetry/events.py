"""The newest history entries, which the stream sends as its "events"."""

import threading
import time
from collections import Counter
from typing import Any

from adaptd.daemon.store.history import HistoryEntry

_KEPT = 256
_REPEAT_SECONDS = 3.0  # each is sent for this long, so that a subscriber that loses a message misses none


class RecentEvents:
    """Any thread may call it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._kept: list[tuple[float, dict[str, Any]]] = []
        self._by_action: Counter[str] = Counter()
        self._count = self._sent = 0

    def add(self, event: HistoryEntry) -> None:
        with self._lock:
            self._count += 1
            self._kept.append((time.monotonic(), {"id": self._count, **event._asdict()}))
            self._by_action[event.action] += 1
            if len(self._kept) > _KEPT:
                # The oldest of the commonest action goes, so that a script's assigns cannot push out a freeze.
                commonest = self._by_action.most_common(1)[0][0]
                self._by_action[commonest] -= 1
                del self._kept[next(at for at, (_, old) in enumerate(self._kept) if old["action"] == commonest)]

    def to_send(self, everything: bool) -> list[dict[str, Any]]:
        since = time.monotonic() - _REPEAT_SECONDS
        with self._lock:
            sent, self._sent = self._sent, self._count
            return [event for added, event in self._kept if everything or added >= since or event["id"] > sent]
