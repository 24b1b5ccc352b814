"""Requests to the control socket, and plain words for why one got no answer."""

import getpass
import math
import os
import socket as sockets
import sys
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any

import zmq

from adaptd.client.dialer import Dialer
from adaptd.protocol import wire
from adaptd.protocol.endpoints import Port
from adaptd.protocol.errors import AdaptdError, Invalid, Refused, Unavailable
from adaptd.protocol.limits import MAX_MESSAGE_BYTES

_TURNED_AWAY = zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL
_ENDED = zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL | zmq.EVENT_CLOSED | zmq.EVENT_DISCONNECTED
_EVENTS = zmq.EVENT_HANDSHAKE_SUCCEEDED | _TURNED_AWAY | _ENDED
_MISTAKES = ("invalid", "unknown_param", "out_of_bounds")
_RETRY = 0.05
_SLICE = 0.1  # seconds of waiting, between looks at whether the client was closed
_HANG_UPS = 3  # a daemon that is just stopping also hangs up, but only once


@cache
def _caller() -> str:
    """For the daemon's history. It is the client's own word; a key's name is the daemon's."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"{user}@{sockets.gethostname()}"


def _event(monitor: zmq.Socket) -> int:
    """pyzmq's own reader imports asyncio, which would slow every command's start."""
    return int.from_bytes(monitor.recv_multipart()[0][:2], sys.byteorder)


class Control:
    """One connection. Any thread may call `request`."""

    def __init__(self, dialer: Dialer) -> None:
        self._dialer = dialer
        self._lock = threading.Lock()
        self._sockets: tuple[zmq.Socket, zmq.Socket] | None = None
        self._closed = False

    def request(self, op: str, timeout: float, **body: Any) -> dict[str, Any]:
        message = wire.pack({"op": op, "by": _caller(), **body})
        if len(message) > MAX_MESSAGE_BYTES:
            raise Invalid(f"the request is {len(message):,} bytes, past the limit of {MAX_MESSAGE_BYTES:,}")
        with self._lock:
            try:
                reply = wire.unpack(self._exchange(message, timeout))
            except BaseException:
                # A late answer must not pass for the next request's, nor a queued request act later.
                self._hang_up()
                raise
        if not reply.pop("ok"):
            raise (Invalid if reply["reason"] in _MISTAKES else Refused)(reply["error"], reply["reason"])
        return reply

    def close(self) -> None:
        self._closed = True
        with self._lock:
            self._hang_up()

    def _exchange(self, message: bytes, timeout: float) -> bytes:
        if self._closed:
            raise AdaptdError("this client is closed")
        if self._sockets is None or self._sockets[1].poll(0):
            self._connect(time.monotonic() + timeout)
        assert self._sockets
        socket, deadline = self._sockets[0], time.monotonic() + timeout
        with suppress(zmq.Again):
            socket.send(message, zmq.DONTWAIT, copy=False)
            self._await(deadline, socket)
            return socket.recv(zmq.DONTWAIT)
        raise Unavailable(f"the daemon at {self._dialer.endpoint} did not answer; the request may still take effect")

    def _connect(self, deadline: float) -> None:
        """Each socket tries once. One that retried while idle would fill its monitor's queue and stall ZeroMQ."""
        hang_ups = 0
        while not self._closed:
            self._hang_up()
            socket = self._dialer.socket(zmq.DEALER, reconnect_ivl=-1)
            self._sockets = socket, socket.get_monitor_socket(_EVENTS, f"inproc://watch-{os.urandom(8).hex()}")
            socket.connect(self._dialer.endpoint.address(Port.CONTROL))
            event = self._await(deadline)
            if event == zmq.EVENT_HANDSHAKE_SUCCEEDED:
                return
            hang_ups += event == zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
            if event & _TURNED_AWAY or hang_ups >= _HANG_UPS:
                raise Refused(self._why_turned_away(event), "key")
            if time.monotonic() + _RETRY >= deadline:
                break
            time.sleep(_RETRY)
        raise Unavailable(self._why_absent())

    def _await(self, deadline: float, *readable: zmq.Socket) -> int:
        """Returns the connection's next event, or 0 if the deadline or a `readable` socket comes first."""
        assert self._sockets
        monitor = self._sockets[1]
        items = [(socket, zmq.POLLIN) for socket in (monitor, *readable)]
        while not self._closed and (left := deadline - time.monotonic()) > 0:
            if ready := dict(zmq.zmq_poll(items, math.ceil(min(left, _SLICE) * 1000))):
                return 0 if ready.keys() - {monitor} else _event(monitor)
        return 0

    def _why_absent(self) -> str:
        endpoint = self._dialer.endpoint
        if endpoint.folder and os.path.isdir(endpoint.folder) and not os.access(endpoint.folder, os.X_OK):
            return f'this user may not enter {endpoint.folder}; "adaptd serve --group" shares a daemon'
        return f'no daemon answers at {endpoint}; start one with "adaptd serve"'

    def _why_turned_away(self, event: int) -> str:
        daemon = f"the daemon at {self._dialer.endpoint}"
        if self._dialer.key is None:
            return f'{daemon} needs a key; pass one from "adaptd keys new" as key=, --key or ADAPTD_KEY'
        if event == zmq.EVENT_HANDSHAKE_FAILED_AUTH:
            return f'{daemon} has not granted this key; "adaptd keys list" on its machine shows those it has'
        return f"{daemon} rejected this key: it was made for another daemon, or this one runs without keys"

    def _hang_up(self) -> None:
        if self._sockets:
            self._sockets[0].disable_monitor()
            for socket in self._sockets:
                socket.close()
            self._sockets = None
