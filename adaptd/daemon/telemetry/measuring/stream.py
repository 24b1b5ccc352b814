"""The telemetry socket: who subscribes, the newest history entries, and one message a round."""

import secrets
import threading
import time
from collections import Counter
from collections.abc import Mapping
from typing import Any

import zmq

from adaptd.daemon.store.history import HistoryEntry
from adaptd.protocol.limits import SUBSCRIPTION_BYTES
from adaptd.protocol.long_messages import pack_with_map

_KEPT = 256
_REPEAT_SECONDS = 3.0  # each is sent for this long, so that a subscriber that loses a message misses none

FORMAT = 1
SOCKET_OPTIONS = {"maxmsgsize": SUBSCRIPTION_BYTES, "sndhwm": 16, "sndbuf": 2**17, "xpub_verbose": 1}
_EVERYTHING, _NOTHING_MORE = b"\x01", b"\x00"  # XPUB's messages for a subscriber to all, and for the last leaving
_SUBSCRIPTIONS_A_ROUND = 1024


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


class Publisher:
    def __init__(self, socket: zmq.Socket, events: RecentEvents) -> None:
        self.socket, self._events = socket, events
        self.has_subscribers = False
        self._newcomer = False
        self._run, self._sequence = secrets.token_hex(8), 0

    def read_subscriptions(self) -> None:
        for _ in range(_SUBSCRIPTIONS_A_ROUND):
            if not self.socket.poll(0):
                return
            request = self.socket.recv()
            if request in (_EVERYTHING, _NOTHING_MORE):
                self.has_subscribers = self._newcomer = request == _EVERYTHING

    def send(self, daemon: dict[str, Any], names: list[str], sets: Mapping[str, bytes]) -> None:
        self._sequence += 1
        head = {
            "format": FORMAT,
            "run": self._run,
            "sequence": self._sequence,
            "time": time.time(),
            "daemon": daemon,
            "events": self._events.to_send(self._newcomer),
            "names": names,
        }
        self._newcomer = False
        self.socket.send(pack_with_map(head, "sets", len(sets), sets.items()))
