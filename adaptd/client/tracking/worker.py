"""The process that does a tracker's work on the wall clock.

A thread would not do. While it ran a Python model, the control loop would wait 5 ms at a time for the GIL.

Samples come through a pipe, as records of float64: a count, the time of `add`, the stamp, the inputs and the outputs.
The model and the requests come through a connection, on which the reports go back.
"""

import contextlib
import os
import pickle
import signal
import struct
import sys
import time
from multiprocessing.connection import Connection

import numpy as np

from adaptd.client.client import Client
from adaptd.client.dialer import Dialer
from adaptd.client.opened import OpenedSet
from adaptd.client.tracking.feeder import Feeder
from adaptd.client.tracking.model import Model
from adaptd.protocol.errors import AdaptdError, Invalid

COUNT, ADDED_AT, STAMP = range(3)
HEADER = struct.Struct("dd")  # what comes before the stamp
PIPE_BYTES = 2**20
_LATEST_S = 2.0  # a sample that has waited for longer is skipped
_NAP_S = 0.02  # it polls, since waking it for each sample would cost the control loop time
_NICENESS = 5


class Worker:
    def __init__(self, samples: int, parent: Connection, model: Model, opened: OpenedSet) -> None:
        self._samples, self._parent = samples, parent
        opened.timeout = min(opened.timeout, _LATEST_S / 2)  # or a daemon that has gone would look like slow work
        self._feeder = Feeder(model, opened)
        self._record_bytes, self._unread, self._count = 0, b"", 0

    def run(self) -> None:
        """Until the parent closes the connection, or dies."""
        self._report(is_answer=True)
        while True:
            request, *arguments = self._parent.recv() if self._parent.poll(_NAP_S) else (None,)
            if request == "start":
                self._feeder.start(*arguments)
                self._record_bytes = 8 * (STAMP + 1 + arguments[0].size + arguments[1].size)
            if self._record_bytes:
                self._read()
            if request == "flush":
                self._skip_to(arguments[0])
                self._feeder.flush()
                self._report(is_answer=True)

    def _report(self, is_answer: bool = False) -> None:
        self._parent.send((is_answer, self._feeder.report()))

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._unread += os.read(self._samples, PIPE_BYTES)
        whole = len(self._unread) - len(self._unread) % self._record_bytes
        records = np.frombuffer(self._unread[:whole]).reshape(-1, self._record_bytes // 8)
        self._unread = self._unread[whole:]
        for record in records:
            if time.monotonic() - record[ADDED_AT] > _LATEST_S:
                return  # the next record's count shows how many were left out
            self._skip_to(int(record[COUNT]))
            self._count += 1
            if self._feeder.add(record[STAMP:]):
                self._report()

    def _skip_to(self, count: int) -> None:
        if count > self._count:
            self._feeder.skip(count - self._count)
            self._count = count
            self._report()


def _give_way() -> None:
    """The parent may have a real-time priority, which this process has inherited."""
    with contextlib.suppress(OSError):
        os.sched_setscheduler(0, os.SCHED_BATCH, os.sched_param(0))
        os.nice(_NICENESS)


def main() -> None:
    _give_way()
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # Ctrl-C is for the parent, which may still want to flush
    parent = Connection(int(sys.argv[2]))
    with contextlib.suppress(EOFError, ConnectionError):
        sys.path[:], pickled, name, endpoint, key, timeout = parent.recv()
        with Client(Dialer(endpoint, key), timeout, None) as client:
            try:
                worker = Worker(int(sys.argv[1]), parent, pickle.loads(pickled), client.open(name))
            except Exception as error:
                unloaded = Invalid(f"the model cannot be loaded in the tracker's process: {error!r}")
                parent.send((True, error if isinstance(error, AdaptdError) else unloaded))
            else:
                worker.run()
