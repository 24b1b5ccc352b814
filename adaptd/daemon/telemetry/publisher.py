"""The telemetry socket: who listens, and one message a round."""

import secrets
import time
from collections.abc import Mapping
from typing import Any

import zmq

from adaptd.daemon.telemetry.events import RecentEvents
from adaptd.protocol.limits import SUBSCRIPTION_BYTES
from adaptd.protocol.long_messages import pack_with_map

FORMAT = 1
SOCKET_OPTIONS = {"maxmsgsize": SUBSCRIPTION_BYTES, "sndhwm": 16, "sndbuf": 2**17, "xpub_verbose": 1}
_EVERYTHING, _NOTHING_MORE = b"\x01", b"\x00"  # XPUB's messages for a subscriber to all, and for the last leaving
_SUBSCRIPTIONS_A_ROUND = 1024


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
