"""Requests to the control socket, and plain words for why one got no answer."""

import getpass
import math
import os
import socket as sockets
import threading
import time
from functools import cache
from typing import Any

import zmq
from zmq.utils.monitor import recv_monitor_message

from adaptd.client.dialer import Dialer
from adaptd.protocol import wire
from adaptd.protocol.endpoints import Port
from adaptd.protocol.errors import AdaptdError, Invalid, Refused, Unavailable
from adaptd.protocol.limits import MAX_MESSAGE_BYTES

_HANDSHAKE_FAILED = (
    zmq.EVENT_HANDSHAKE_FAILED_AUTH | zmq.EVENT_HANDSHAKE_FAILED_PROTOCOL | zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
)
_MISTAKES = ("invalid", "unknown_param", "out_of_bounds")
_SLICE_MS = 100  # of waiting, between looks at whether the client was closed
_HANG_UPS = 3  # a daemon that is just stopping also hangs up, but only once


@cache
def _caller() -> str:
    """For the daemon's history. It is the client's own word; a key's name is the daemon's."""
    try:
        user = getpass.getuser()
    except (KeyError, OSError):
        user = str(os.getuid())
    return f"{user}@{sockets.gethostname()}"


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
        endpoint = self._dialer.endpoint
        if self._closed:
            raise AdaptdError("this client is closed")
        if self._sockets is None:
            socket = self._dialer.socket(zmq.DEALER, immediate=1)
            events = _HANDSHAKE_FAILED | zmq.EVENT_HANDSHAKE_SUCCEEDED | zmq.EVENT_DISCONNECTED
            self._sockets = socket, socket.get_monitor_socket(events, f"inproc://watch-{os.urandom(8).hex()}")
            socket.connect(endpoint.address(Port.CONTROL))
        socket, deadline = self._sockets[0], time.monotonic() + timeout
        if not self._await(zmq.POLLOUT, deadline):
            raise Unavailable(self._why_absent())
        socket.send(message, zmq.DONTWAIT, copy=False)
        if not self._await(zmq.POLLIN, time.monotonic() + timeout):
            raise Unavailable(f"the daemon at {endpoint} did not answer; the request may still take effect")
        return socket.recv()

    def _await(self, event: int, deadline: float) -> bool:
        assert self._sockets
        socket, monitor = self._sockets
        poller, hang_ups = zmq.Poller(), 0
        poller.register(socket, event)
        poller.register(monitor, zmq.POLLIN)
        while not self._closed:
            left = deadline - time.monotonic()
            ready = dict(poller.poll(math.ceil(max(0, min(left * 1000, _SLICE_MS)))))
            if socket in ready and (event == zmq.POLLIN or monitor not in ready):
                return True
            if monitor in ready:
                happened = recv_monitor_message(monitor)["event"]
                hang_ups += happened == zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL
                if happened & _HANDSHAKE_FAILED and (
                    happened != zmq.EVENT_HANDSHAKE_FAILED_NO_DETAIL or hang_ups >= _HANG_UPS
                ):
                    raise Refused(self._why_turned_away(happened), "key")
                if happened == zmq.EVENT_DISCONNECTED and event == zmq.POLLIN:
                    return bool(socket.poll(0))
            elif left <= 0:
                break
        return False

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
