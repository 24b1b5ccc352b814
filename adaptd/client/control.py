"""Requests to the control socket, and plain words for why one got no answer."""

import getpass
import math
import os
import pwd  # noqa: F401  # or `getpass` would load it in the reconnecting thread, and stall the loop
import socket as sockets
import sys
import time
from contextlib import ExitStack, suppress
from functools import cache
from typing import Any

import zmq

from adaptd.client.dialer import Dialer, closed
from adaptd.protocol import long_messages, wire
from adaptd.protocol.endpoints import Port
from adaptd.protocol.errors import AdaptdError, Invalid, Refused, Unavailable
from adaptd.protocol.limits import MAX_MESSAGE_BYTES
from adaptd.protocol.starting import is_starting

_TURNED_AWAY = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_ENDED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_CLOSED | zmq.EVENT_DISCONNECTED
_EVENTS = zmq.EVENT_CONNECTED | zmq.EVENT_HANDSHAKE_SUCCEEDED | _TURNED_AWAY | _ENDED
_MISTAKES = ("invalid", "unknown_param", "out_of_bounds")
_RETRY = 0.05
_MOST_IDLE = 2  # connections that are kept for later requests
_SLICE = 0.1  # seconds of waiting, between looks at whether the client was closed
_HANG_UPS = 3  # failed handshakes before the key is blamed; a single one may only be a daemon that is stopping


@cache
def _caller() -> str:
    """Who gave a command, for the set's history. The daemon cannot check this, unlike the name of a key."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"{user}@{sockets.gethostname()}"


def _event(monitor: zmq.Socket) -> int:
    """The next event of a connection. pyzmq's function for this imports asyncio, which is slow."""
    return int.from_bytes(monitor.recv_multipart()[0][:2], sys.byteorder)


class _Line:
    """One connection to the control socket. It never reconnects: unread events of retries would stall ZeroMQ."""

    def __init__(self, dialer: Dialer) -> None:
        dialer.require_descriptors()
        dialer.look_up_host()
        self._dialer = dialer
        with ExitStack() as undo:
            self.socket = undo.enter_context(dialer.socket(zmq.DEALER, reconnect_ivl=-1))
            self.monitor = self.socket.get_monitor_socket(_EVENTS, f"inproc://events-{os.urandom(8).hex()}")
            undo.enter_context(self.monitor)
            undo.callback(self.socket.disable_monitor)
            self.socket.connect(dialer.endpoint.address(Port.CONTROL))
            self.close = undo.pop_all().close

    def wait(self, deadline: float) -> int:
        """Returns the connection's next event, or 0 if an answer or the deadline comes first."""
        items = [(self.monitor, zmq.POLLIN), (self.socket, zmq.POLLIN)]
        while (left := deadline - time.monotonic()) > 0:
            if ready := dict(zmq.zmq_poll(items, math.ceil(min(left, _SLICE) * 1000))):
                return 0 if self.socket in ready else _event(self.monitor)
            if self._dialer.is_closed:
                break
        return 0


class Control:
    """Each request has a connection to itself. So none waits for another, in a thread or under a signal handler."""

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._idle: list[_Line] = []

    def request(self, op: str, timeout: float, reach_timeout: float | None = None, /, **body: Any) -> dict[str, Any]:
        """With `reach_timeout`, it gives up that soon if nothing is listening."""
        message = long_messages.pack({"op": op, "by": _caller(), **body})
        if len(message) > MAX_MESSAGE_BYTES:
            raise Invalid(f"the request is {len(message):,} bytes, past the limit of {MAX_MESSAGE_BYTES:,}")
        with self._dialer.in_use():
            line = self._idle_line() or self._connect(timeout, timeout if reach_timeout is None else reach_timeout)
            try:
                reply = wire.unpack(self._exchange(line, message, timeout))
            except BaseException:
                line.close()  # a late answer must not pass for the next request's, nor a queued request act later
                raise
            self._idle.append(line) if len(self._idle) < _MOST_IDLE else line.close()
        if not reply.pop("ok"):
            raise (Invalid if reply["reason"] in _MISTAKES else Refused)(reply["error"], reply["reason"])
        return reply

    def close(self) -> None:
        """Call it only once no request is under way."""
        while self._idle:
            self._idle.pop().close()

    def _idle_line(self) -> _Line | None:
        with suppress(IndexError):
            while (line := self._idle.pop()).monitor.poll(0):
                line.close()
            return line
        return None

    def _exchange(self, line: _Line, message: bytes | memoryview, timeout: float) -> bytes:
        with suppress(zmq.Again):
            line.socket.send(message, zmq.DONTWAIT, copy=False)
            line.wait(time.monotonic() + timeout)
            return line.socket.recv(zmq.DONTWAIT)
        raise Unavailable(f"the daemon at {self._dialer.endpoint} did not answer; the request may still take effect")

    def _connect(self, timeout: float, reach_timeout: float) -> _Line:
        start, hang_ups = time.monotonic(), 0
        while True:
            with ExitStack() as undo:
                try:
                    line = _Line(self._dialer)
                except AdaptdError as error:
                    failure = error
                else:
                    undo.callback(line.close)
                    is_listening = (event := line.wait(start + timeout)) == zmq.EVENT_CONNECTED
                    event = line.wait(start + timeout) if is_listening else event
                    if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                        undo.pop_all()
                        return line
                    hang_ups += event == zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
                    if event & _TURNED_AWAY or hang_ups >= _HANG_UPS:
                        raise Refused(self._why_turned_away(event), "key")
                    failure = Unavailable(self._why_silent() if is_listening and not event else self._why_absent())
            if self._dialer.is_closed:
                raise closed()
            if time.monotonic() + _RETRY >= start + reach_timeout:
                raise failure
            time.sleep(_RETRY)

    def _why_silent(self) -> str:
        return f"no daemon answers at {self._dialer.endpoint}, though something listens; is it paused? Nothing was sent"

    def _why_absent(self) -> str:
        endpoint = self._dialer.endpoint
        if endpoint.folder and os.path.isdir(endpoint.folder) and not os.access(endpoint.folder, os.X_OK):
            return f'this user may not enter {endpoint.folder}; "adaptd serve --group" shares a daemon'
        if endpoint.folder and is_starting(endpoint.folder):
            why = "its first start on a machine compiles for about half a minute"
            return f"the daemon at {endpoint} is still starting ({why}); try again once it says that it is serving"
        return f'no daemon answers at {endpoint}; start one with "adaptd serve"'

    def _why_turned_away(self, event: int) -> str:
        daemon = f"the daemon at {self._dialer.endpoint}"
        if self._dialer.key is None:
            return f'{daemon} needs a key; pass one from "adaptd keys new" as key=, --key or ADAPTD_KEY'
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return f'{daemon} has not granted this key; "adaptd keys list" on its machine shows those it has'
        return f"{daemon} rejected this key: it was made for another daemon, or this one runs without keys"
