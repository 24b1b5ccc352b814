"""A link over ZeroMQ."""

import math
import threading
from contextlib import ExitStack
from typing import Any

import zmq

from adaptd.client.clock import RoundTrip
from adaptd.client.dialer import Dialer
from adaptd.client.link import LINGER, REASON, SEQUENCE, Frame, Link, queue_length
from adaptd.client.subscription import Drainer, Subscription
from adaptd.protocol.endpoints import engine_ports
from adaptd.protocol.errors import Unavailable
from adaptd.protocol.frames import OUTPUT_BYTES, OUTPUT_HEADER, WITH_SECTIONS, topic

_PUSHES_BETWEEN_DRAINS = 64
_DONT_WAIT, _READABLE = int(zmq.DONTWAIT), int(zmq.POLLIN)

# pyzmq's public methods wrap these in Python, which costs a microsecond a round trip.
_backend: Any = zmq.backend.Socket
_join: Any = b"".join
_send, _receive, _option = _backend.send, _backend.recv, _backend.get


class SocketLink(Link):
    def __init__(self, dialer: Dialer, drainer: Drainer, description: dict[str, Any], timeout: float) -> None:
        super().__init__(description)
        self._large: bool = description["large"]
        self._refused = self._reason = self._pushes = 0
        self._timeout = 0.0
        # Only `close` ever waits for this lock. Closing a socket while another thread uses it aborts the process.
        self._in_use, self._open = threading.RLock(), True
        inputs, outputs = engine_ports(self._large)
        lengths = OUTPUT_BYTES + description["size"] * self.dtype.itemsize, description["max_frame_bytes"]
        with ExitStack() as undo:
            self._values = Subscription(dialer, drainer, outputs, topic(self.set_id, WITH_SECTIONS), *lengths)
            undo.callback(self._values.close)
            # Without IMMEDIATE, gradients would queue while the daemon is away and arrive as a backlog.
            # The queue of answers needs no limit, as each input has at most one, and a limit would lose some.
            self._inputs = dialer.socket(zmq.DEALER, immediate=1, sndhwm=queue_length(self._large), rcvhwm=0)
            undo.callback(self._inputs.close)
            if self.may_send:
                self._inputs.connect(dialer.endpoint.address(inputs))
            patience = _milliseconds(timeout)
            if not self._values.wait(patience) or (self.may_send and not self._inputs.poll(patience, zmq.POLLOUT)):
                dialer.require_descriptors()
                addresses = " and ".join(dialer.endpoint.address(port) for port in (inputs, outputs))
                raise Unavailable(f"the daemon answers, but not at {addresses}; is a firewall in the way?")
            undo.pop_all()
        self.newest = self._values.newest

    def note_round_trip(self, trip: RoundTrip) -> None:
        self._values.trip = trip

    def wait(self, timeout: float) -> Frame | None:
        return self._values.newest() if self._values.wait(_milliseconds(timeout)) else None

    def push(self, header: bytes, payload: Frame) -> bool:
        self._pushes += 1
        if not self._pushes % _PUSHES_BETWEEN_DRAINS:
            self.refusals()  # reads the daemon's refusals, which would otherwise pile up
        with self._in_use:
            if not self._open:
                return False
            try:
                _send(self._inputs, _join((header, payload)), _DONT_WAIT, not self._large)
            except zmq.Again:
                return False
        return True

    def ask(self, header: bytes, payload: Frame, sequence: int, timeout: float) -> tuple[Any, Frame] | None:
        socket = self._inputs
        with self._in_use:
            if not self._open:
                return None
            if timeout != self._timeout:
                self._timeout = timeout
                socket.sndtimeo = socket.rcvtimeo = _milliseconds(timeout)
            try:
                _send(socket, _join((header, payload)), 0, not self._large)
                while True:
                    frame = self._take(socket, 0) if self._large else _receive(socket)
                    answer = OUTPUT_HEADER.unpack_from(frame)
                    if answer[REASON]:
                        self._refused, self._reason = self._refused + 1, answer[REASON]
                    if answer[SEQUENCE] == sequence:
                        return answer, frame
            except zmq.Again:
                return None

    def refusals(self) -> tuple[int, int]:
        with self._in_use:
            while not self._inputs.closed and _option(self._inputs, zmq.EVENTS) & _READABLE:
                if reason := OUTPUT_HEADER.unpack_from(self._take(self._inputs, 0))[REASON]:
                    self._refused, self._reason = self._refused + 1, reason
        return self._refused, self._reason

    def close(self, wait: bool) -> bool:
        self._open = False  # first, or a busy loop could keep the lock
        if not self._in_use.acquire(wait):
            return False
        try:
            self.refusals()
            self._values.close()
            self._inputs.close(linger=_milliseconds(LINGER))
        finally:
            self._in_use.release()
        return True

    def _take(self, socket: zmq.Socket, flags: int) -> Any:
        return _receive(socket, flags, False).buffer.toreadonly() if self._large else _receive(socket, flags)


def _milliseconds(seconds: float) -> int:
    return math.ceil(min(max(seconds, 0.0) * 1000, 2**31 - 1))
