"""A subscriber to a daemon's telemetry. docs/protocol.md describes the messages."""

import math
import os
import time
from collections.abc import Iterator
from typing import Any, Literal

import zmq
from typing_extensions import Self

from adaptd.client.control import Control
from adaptd.client.dialer import Dialer
from adaptd.protocol import wire
from adaptd.protocol.endpoints import Port
from adaptd.protocol.errors import AdaptdError, Refused, Unavailable
from adaptd.protocol.keys import Key

Message = dict[str, Any]

FORMAT = 1
SILENCE = 2.0  # seconds without a message before the daemon counts as gone
_QUEUE = 16
_PROBE_SECONDS = 0.5


class Telemetry:
    """For one thread at a time. It reconnects by itself, and the daemon need not be up yet.

    state: "connecting", "live", "gone" or "refused"; `receive` brings it up to date
    problem: in words, why it is not live
    daemon, sets: the newest that is known of the daemon, and of each set that it has
    """

    def __init__(self, endpoint: str | None = None, key: str | os.PathLike | Key | None = None) -> None:
        self._dialer = Dialer(endpoint, key)
        self.endpoint = str(self._dialer.endpoint)
        self.state: Literal["connecting", "live", "gone", "refused"] = "connecting"
        self.problem: str | None = f"connecting to {self.endpoint}"
        self.daemon: Message = {}
        self.sets: dict[str, Message] = {}
        self._socket = self._dial()
        self._run, self._last_event = None, 0
        self._probe_at = time.monotonic() + SILENCE / 2
        self._least_delay = math.inf  # the least of our clock minus a message's uptime, on this connection

    def receive(self, timeout: float = 0.0) -> Message | None:
        """The next message, or None if none comes within `timeout` seconds. Each event is given once.

        While the daemon is silent, a call now and then takes a little longer, to find out why.
        """
        deadline = time.monotonic() + timeout
        while not self._socket.poll(math.ceil(max(0.0, min(deadline, self._probe_at) - time.monotonic()) * 1000)):
            if time.monotonic() >= self._probe_at:
                self._explain_silence()
            if time.monotonic() >= deadline:
                return None
        return self._take(wire.unpack(self._socket.recv()))

    def __iter__(self) -> Iterator[Message]:
        """Every message, for ever. It waits for a daemon that is gone, and raises `Refused` for a wrong key."""
        while True:
            if message := self.receive(SILENCE / 4):
                yield message
            elif self.state == "refused":
                raise Refused(self.problem or "", "key")

    def close(self) -> None:
        self._dialer.context.destroy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _dial(self) -> zmq.Socket:
        return self._dialer.dial(zmq.SUB, Port.TELEMETRY, rcvhwm=_QUEUE, rcvbuf=2**17, subscribe=b"")

    def _redial(self) -> None:
        self._socket.close()
        self._socket, self._least_delay = self._dial(), math.inf

    def _take(self, message: Any) -> Message:
        if not isinstance(message, dict) or message.get("format") != FORMAT:
            raise AdaptdError(
                f"the daemon at {self.endpoint} sends another telemetry format; use its version of adaptd"
            )
        if message["run"] != self._run:
            self._run, self._last_event, self.sets, self._least_delay = message["run"], 0, {}, math.inf
        delay = time.monotonic() - message["daemon"]["uptime"]
        self._least_delay = min(self._least_delay, delay)
        if delay - self._least_delay > SILENCE:
            self._redial()  # a full queue keeps its old messages and drops the new ones
        message["events"] = [event for event in message["events"] if event["id"] > self._last_event]
        self._last_event = max([self._last_event, *(event["id"] for event in message["events"])])
        known = self.sets | message["sets"]
        self.daemon, self.sets = message["daemon"], {name: known[name] for name in message["names"] if name in known}
        self.state, self.problem = "live", None
        self._probe_at = time.monotonic() + SILENCE
        return message

    def _explain_silence(self) -> None:
        control = Control(self._dialer)
        try:
            control.request("hello", _PROBE_SECONDS)
            self.state, self.problem = "gone", f"the daemon at {self.endpoint} answers, but sends no telemetry"
        except Refused as error:
            self.state, self.problem = "refused", str(error)
        except Unavailable as error:
            self.state, self.problem = "gone", str(error).partition("; the request")[0]
        finally:
            control.close()
        if not self._socket.poll(0):
            self._redial()  # a socket that was turned away never tries again
        self._probe_at = time.monotonic() + SILENCE
