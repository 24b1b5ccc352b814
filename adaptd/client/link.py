"""An opened set's connection to the engine, for as long as the set keeps its id. This one is over ZeroMQ."""

import math
import threading
from abc import ABC, abstractmethod
from typing import Any

import numpy as np
import zmq

from adaptd.client.dialer import Dialer
from adaptd.protocol.endpoints import engine_ports
from adaptd.protocol.errors import Unavailable
from adaptd.protocol.frames import OUTPUT_HEADER, OUTPUT_RECORD, max_input_bytes, topic

Frame = bytes | memoryview

SEQUENCE, REASON = (list(OUTPUT_RECORD.fields or ()).index(name) for name in ("sequence", "reason"))
_PUSHES_BETWEEN_DRAINS = 64
_DONT_WAIT, _READABLE = int(zmq.DONTWAIT), int(zmq.POLLIN)

# pyzmq's public methods wrap these in Python, which costs a microsecond a round trip.
_backend: Any = zmq.backend.Socket
_join: Any = b"".join
_send, _receive, _option = _backend.send, _backend.recv, _backend.get


class Link(ABC):
    """For one thread at a time, but any may close it. Only the calls with a timeout block."""

    def __init__(self, description: dict[str, Any]) -> None:
        self.set_id: int = description["set_id"]
        self.may_send: bool = description["may_send"]
        self.dtype = np.dtype(description["dtype"])
        self.max_bytes = max_input_bytes(description["size"], self.dtype.itemsize)

    @abstractmethod
    def newest(self) -> Frame | None:
        """The newest publication, unless it has been returned before."""

    @abstractmethod
    def wait(self, timeout: float) -> Frame | None:
        """As `newest`, but waits for one."""

    @abstractmethod
    def push(self, header: bytes, payload: np.ndarray) -> bool: ...

    @abstractmethod
    def ask(self, header: bytes, payload: np.ndarray, sequence: int, timeout: float) -> tuple[Any, Frame] | None:
        """Sends a frame, and returns the header and the frame of its answer."""

    @abstractmethod
    def refusals(self) -> tuple[int, int]:
        """How many inputs the daemon has refused, and the last reason."""

    @abstractmethod
    def close(self) -> None: ...


class SocketLink(Link):
    def __init__(self, dialer: Dialer, description: dict[str, Any], timeout: float) -> None:
        super().__init__(description)
        self._large: bool = description["large"]
        self._refused = self._reason = self._pushes = 0
        self._timeout = 0.0
        # Only `close` ever contends for it. Closing a socket that another thread is in aborts the process.
        self._in_use, self._open = threading.RLock(), True
        inputs, outputs = engine_ports(self._large)
        self._values = dialer.dial(zmq.SUB, outputs, conflate=1, subscribe=topic(self.set_id))
        # Without IMMEDIATE, gradients would queue while the daemon is away and arrive as a backlog.
        self._inputs = dialer.socket(zmq.DEALER, immediate=1, sndhwm=4 if self._large else 1000)
        if self.may_send:
            self._inputs.connect(dialer.endpoint.address(inputs))
        milliseconds = _milliseconds(timeout)
        if not self._values.poll(milliseconds) or (self.may_send and not self._inputs.poll(milliseconds, zmq.POLLOUT)):
            self.close()
            addresses = " and ".join(dialer.endpoint.address(port) for port in (inputs, outputs))
            raise Unavailable(f"the daemon answers, but not at {addresses}; is a firewall in the way?")

    def newest(self) -> Frame | None:
        with self._in_use:
            try:
                return self._take(self._values, _DONT_WAIT) if self._open else None
            except zmq.Again:
                return None

    def wait(self, timeout: float) -> Frame | None:
        with self._in_use:
            ready = self._open and self._values.poll(_milliseconds(timeout))
        return self.newest() if ready else None

    def push(self, header: bytes, payload: np.ndarray) -> bool:
        self._pushes += 1
        if not self._pushes % _PUSHES_BETWEEN_DRAINS:
            self.refusals()  # or they would overflow their queue and go uncounted
        with self._in_use:
            if not self._open:
                return False
            try:
                _send(self._inputs, _join((header, payload)), _DONT_WAIT, not self._large)
            except zmq.Again:
                return False
        return True

    def ask(self, header: bytes, payload: np.ndarray, sequence: int, timeout: float) -> tuple[Any, Frame] | None:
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
            while self._open and _option(self._inputs, zmq.EVENTS) & _READABLE:
                if reason := OUTPUT_HEADER.unpack_from(self._take(self._inputs, 0))[REASON]:
                    self._refused, self._reason = self._refused + 1, reason
        return self._refused, self._reason

    def close(self) -> None:
        self._open = False
        with self._in_use:
            self._values.close()
            self._inputs.close(linger=LAST_WORDS_MS)

    def _take(self, socket: zmq.Socket, flags: int) -> Any:
        return _receive(socket, flags, False).buffer.toreadonly() if self._large else _receive(socket, flags)


LAST_WORDS_MS = 200  # for gradients that `push` accepted just before the client closed


def _milliseconds(seconds: float) -> int:
    return math.ceil(min(max(seconds, 0.0) * 1000, 2**31 - 1))
