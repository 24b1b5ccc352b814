"""The newest of a set's publications over ZeroMQ.

ZMQ_CONFLATE would keep only the newest, but in libzmq 4.3.5 it leaks a message whenever a read meets a write. So each
read drains an ordinary queue, and a thread drains those that nobody is reading. libzmq is called directly, since
pyzmq gives up the GIL for every message: beside a busy thread, that is too slow to keep up.
"""

import ctypes
import struct
import threading
from functools import partial
from time import monotonic_ns
from typing import Any

import zmq
import zmq.backend.cython._zmq as pyzmq_extension

from adaptd.client.clock import RoundTrip
from adaptd.client.dialer import Dialer
from adaptd.protocol.endpoints import Port

_DRAIN_INTERVAL = 0.025  # seconds
_QUEUE_BYTES = 2**26  # how much libzmq may queue while no Python thread gets to run
_BATCH_BYTES = 2**13  # libzmq reads into blocks of this size, and even a short frame keeps one alive
_LONGEST_COPIED = 2**14
_SHORT_PERIOD = 2_000_000  # nanoseconds; `_is_current` can miss the extra publication after a command, by one period
_TRIP_LASTS = 500_000_000  # nanoseconds for which a round trip is trusted to tell the daemon's time
_stamp_and_period = struct.Struct("<32xq16xq").unpack_from
_DONT_WAIT = int(zmq.DONTWAIT)

_libzmq = ctypes.PyDLL(pyzmq_extension.__file__)
_libzmq.zmq_msg_data.restype = ctypes.c_void_p


class _Message(ctypes.Structure):
    _fields_ = (("opaque", ctypes.c_int64 * 8),)  # zmq_msg_t

    def __init__(self) -> None:
        _libzmq.zmq_msg_init(ctypes.byref(self))

    def __del__(self, close: Any = _libzmq.zmq_msg_close, byref: Any = ctypes.byref) -> None:
        close(byref(self))  # bound as defaults, since the module's globals may be gone at exit


class Subscription:
    """Any thread may call it."""

    def __init__(
        self, dialer: Dialer, drainer: "Drainer", port: Port, topic: bytes, frame_bytes: int, max_frame_bytes: int
    ) -> None:
        """The two lengths are those of a frame with no section, and with all."""
        queued = max(4, _QUEUE_BYTES // max(frame_bytes, _BATCH_BYTES))
        self._socket = dialer.dial(zmq.SUB, port, rcvhwm=queued, subscribe=topic)
        self._handle, self._frame_bytes = ctypes.c_void_p(self._socket.underlying), frame_bytes
        self._buffer: Any = ctypes.create_string_buffer(max_frame_bytes if frame_bytes <= _LONGEST_COPIED else 0)
        self._copy_next = partial(
            _libzmq.zmq_recv, self._handle, self._buffer, ctypes.c_size_t(len(self._buffer)), _DONT_WAIT
        )
        self._unread: Any = None  # the length of the frame in the buffer, or a view of a long message
        self._lock, self._is_open, self._was_read = threading.RLock(), True, False
        self.trip = RoundTrip(-_TRIP_LASTS, 0, 0)  # the newest round trip to the daemon
        self._drainer = drainer
        drainer.add(self)

    def newest(self) -> bytes | memoryview | None:
        """The newest frame, unless it has been returned before."""
        with self._lock:
            self._drain()
            unread, self._unread, self._was_read = self._unread, None, True
            return self._buffer[:unread] if type(unread) is int else unread

    def wait(self, milliseconds: int) -> bool:
        """Whether there is a frame for `newest`."""
        with self._lock:
            return self._unread is not None or (self._is_open and bool(self._socket.poll(milliseconds)))

    def drain_if_idle(self) -> None:
        if not self._was_read and self._lock.acquire(blocking=False):
            try:
                self._drain()
            finally:
                self._lock.release()
        self._was_read = False

    def close(self) -> None:
        self._drainer.discard(self)
        with self._lock:
            self._is_open, self._unread = False, None
            self._socket.close()

    def _is_current(self) -> bool:
        """Whether the buffer has the last publication that was due, so that the queue need not be read again.

        That is worth knowing, since a read that finds the queue empty makes system calls.
        """
        (stamp, period), (asked_at, trip_stamp, _), now = _stamp_and_period(self._buffer), self.trip, monotonic_ns()
        daemons_time = trip_stamp + now - asked_at  # an upper bound
        return period <= _SHORT_PERIOD and now - asked_at < _TRIP_LASTS and stamp // period == daemons_time // period

    def _drain(self) -> None:
        if not self._is_open:
            return
        if self._frame_bytes <= _LONGEST_COPIED:
            if (length := self._copy_next()) >= 0:
                self._unread = length
                if not self._is_current():
                    while (length := self._copy_next()) >= 0:
                        self._unread = length
            return
        while (length := _libzmq.zmq_msg_recv(ctypes.byref(message := _Message()), self._handle, _DONT_WAIT)) >= 0:
            frame: Any = (ctypes.c_ubyte * length).from_address(_libzmq.zmq_msg_data(ctypes.byref(message)))
            frame.owner = message
            self._unread = memoryview(frame).cast("B").toreadonly()


class Drainer:
    """A full queue keeps its old frames and drops the new ones, so this empties those of readers that pause."""

    def __init__(self) -> None:
        self._subscriptions: set[Subscription] = set()
        self._closing, self._unstarted = threading.Event(), threading.Lock()

    def add(self, subscription: Subscription) -> None:
        self._subscriptions.add(subscription)
        if self._unstarted.acquire(blocking=False):
            threading.Thread(target=self._run, name="adaptd-drain", daemon=True).start()

    def discard(self, subscription: Subscription) -> None:
        self._subscriptions.discard(subscription)

    def close(self) -> None:
        self._closing.set()

    def _run(self) -> None:
        while not self._closing.wait(_DRAIN_INTERVAL):
            for subscription in self._subscriptions.copy():
                subscription.drain_if_idle()
