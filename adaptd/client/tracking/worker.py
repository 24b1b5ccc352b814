"""The process that does a tracker's work on the wall clock.

A thread would not do. While it ran a Python model, the control loop would wait 5 ms at a time for the GIL.

Samples and the calls between them come through a pipe that never blocks its writer, in batches: a `HEADER`, and then a
pickled list of `Item`s. The model and the requests to flush come through a connection, on which the reports go back.
"""

import contextlib
import os
import pickle
import signal
import struct
import sys
import time
from multiprocessing.connection import Connection

from adaptd.client.client import Client
from adaptd.client.dialer import Dialer
from adaptd.client.opened import OpenedSet
from adaptd.client.tracking.feeder import Feeder
from adaptd.client.tracking.model import Model
from adaptd.protocol.errors import AdaptdError, Invalid

Item = bytes | tuple  # a sample, or the name of a `Feeder`'s method and its arguments
HEADER = struct.Struct("qqd")  # the list's size in bytes, the samples that were dropped before it, and the time
PIPE_BYTES = 2**20
BATCH_S = 0.02  # between two writes, and two reads. The worker polls, since waking it would cost the control loop time
_LATEST_S = 2.0  # a sample that has waited for longer is skipped
_NICENESS = 5


class Worker:
    def __init__(self, samples: int, parent: Connection, model: Model, opened: OpenedSet) -> None:
        self._samples, self._parent = samples, parent
        opened.timeout = min(opened.timeout, _LATEST_S / 2)  # or waiting for a dead daemon would skip samples
        self._feeder = Feeder(model, opened, spare_s=_LATEST_S / 2)
        self._unread, self._skipped = bytearray(), 0

    def run(self) -> None:
        """Until the parent closes the connection, or dies."""
        self._report(is_answer=True)
        while True:
            must_flush = self._parent.poll(BATCH_S) and self._parent.recv()
            self._read()
            if must_flush:
                self._note_skipped()
                self._feeder.flush()
                self._report(is_answer=True)

    def _report(self, is_answer: bool = False) -> None:
        self._parent.send((is_answer, self._feeder.report()))

    def _read(self) -> None:
        with contextlib.suppress(BlockingIOError):
            self._unread += os.read(self._samples, PIPE_BYTES)
        while len(self._unread) >= HEADER.size:
            size, dropped, written_at = HEADER.unpack_from(self._unread)
            if len(self._unread) < (end := HEADER.size + size):
                return
            self._skipped += dropped
            for item in pickle.loads(self._unread[HEADER.size : end]):
                self._take(item, written_at)
            del self._unread[:end]

    def _take(self, item: Item, written_at: float) -> None:
        if isinstance(item, tuple):
            getattr(self._feeder, item[0])(*item[1:])
        elif time.monotonic() - written_at > _LATEST_S:
            self._skipped += 1
        else:
            self._note_skipped()
            if self._feeder.add(item, written_at):
                self._report()

    def _note_skipped(self) -> None:
        if self._skipped:
            self._feeder.skip(self._skipped)
            self._skipped = 0
            self._report()


def _give_way() -> None:
    """Lowers this process's priority, which may be a real-time one that it inherited from the control loop."""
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
