"""Starts the worker process, and hands it samples without ever waiting."""

import contextlib
import fcntl
import os
import pickle
import queue
import subprocess
import sys
import threading
from collections.abc import Callable
from importlib import import_module
from multiprocessing.connection import Pipe
from pathlib import Path
from time import monotonic, sleep

from adaptd.client.dialer import Dialer
from adaptd.client.tracking import worker
from adaptd.client.tracking.feeder import Report
from adaptd.client.tracking.model import Finding, Model
from adaptd.protocol.errors import AdaptdError, Invalid

_PROGRAM = f"import sys; sys.path[0] = sys.argv[3]; from {worker.__name__} import main; main()"


class Background:
    """Stands in for the `Feeder` in the worker process. `on_report` is called from a thread of its own."""

    def __init__(
        self, model: Model, name: str, dialer: Dialer, timeout: float, on_report: Callable[[Report], None]
    ) -> None:
        pickled = _pickled(model)
        self._on_report, self._owner = on_report, os.getpid()
        self._batch: list[worker.Item] = []
        self._next_write, self._skipped, self._unwritten, self._is_closed = 0.0, 0, b"", False
        self._answers: queue.SimpleQueue[AdaptdError | None] = queue.SimpleQueue()
        self._connection, theirs = Pipe()
        reading, self._samples = os.pipe2(os.O_NONBLOCK | os.O_CLOEXEC)
        with contextlib.suppress(OSError):  # the default size holds less, but works
            fcntl.fcntl(self._samples, fcntl.F_SETPIPE_SZ, worker.PIPE_BYTES)
        # This end stays open here too, so that a write cannot raise SIGPIPE if the worker dies.
        self._reading, descriptors = reading, (reading, theirs.fileno())
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *map(str, descriptors), str(Path(__file__).parents[3])],
                stdin=subprocess.DEVNULL,
                pass_fds=descriptors,
                env={**os.environ, "OPENBLAS_NUM_THREADS": "1"},
            )
        self._listener = threading.Thread(target=self._listen, name="adaptd-tracker", daemon=True)
        self._listener.start()
        try:
            self._request(sys.path, pickled, name, str(dialer.endpoint), dialer.key, timeout)
            self._await_answer()
        except BaseException:
            self.close()
            raise

    def start(self, inputs: bytes, outputs: bytes) -> None:
        self._batch.append(("start", inputs, outputs))

    def add(self, sample: bytes) -> None:
        """Samples are written in batches, since a system call would cost more than all the rest of `Tracker.add`."""
        self._batch.append(sample)
        if monotonic() > self._next_write:
            self._write_batch()

    def expect_change(self, *names: str) -> None:
        self._batch.append(("expect_change", *names))
        self._write_batch()

    def flush(self) -> None:
        self._drain()
        self._write_batch()
        self._drain()
        self._request("flush")
        self._await_answer()

    def close(self) -> None:
        if not self._is_closed and os.getpid() == self._owner:
            self._is_closed = True
            self._process.kill()  # it holds nothing that is worth waiting for, and a model may hang
            self._process.wait()
            os.close(self._samples)
            os.close(self._reading)

    def _write_batch(self) -> None:
        """While the pipe is full, samples are counted and dropped, and other calls are kept for the next batch."""
        now = monotonic()
        self._next_write = now + worker.BATCH_S
        if self._unwritten and not self._write():
            self._skipped += sum(type(item) is bytes for item in self._batch)
            self._batch = list(dict.fromkeys(item for item in self._batch if type(item) is not bytes))
            return
        pickled = pickle.dumps(self._batch)
        self._unwritten = worker.HEADER.pack(len(pickled), self._skipped, now) + pickled
        self._batch, self._skipped = [], 0
        self._write()

    def _write(self) -> bool:
        """Returns whether the pipe has taken everything."""
        with contextlib.suppress(BlockingIOError):
            self._unwritten = self._unwritten[os.write(self._samples, self._unwritten) :]
        return not self._unwritten

    def _drain(self) -> None:
        while not self._write() and self._process.poll() is None:
            sleep(0.001)

    def _request(self, *request: object) -> None:
        with contextlib.suppress(OSError):  # if the worker has died, `_listen` reports it
            self._connection.send(request)

    def _await_answer(self) -> None:
        if error := self._answers.get():
            self._answers.put(error)  # for the next caller
            raise error

    def _listen(self) -> None:
        report = Report({}, [])
        with contextlib.suppress(EOFError, OSError):
            while True:
                is_answer, sent = self._connection.recv()
                if isinstance(sent, AdaptdError):
                    self._answers.put(sent)
                    continue
                self._on_report(report := sent)
                if is_answer:
                    self._answers.put(None)
        message = f"the tracker's process has ended with status {self._process.wait()}; call track again"
        if not self._is_closed:
            self._on_report(Report(report.counters, [Finding("stopped", message, 0.0)]))
        self._answers.put(AdaptdError(message))


def _pickled(model: Model) -> bytes:
    # cloudpickle can copy lambdas and a script's own functions. Numba's copy of it is imported by name, since the
    # compile cache would otherwise count this file, and all that it imports, among the engine's sources.
    cloudpickle = import_module("numba.cloudpickle")
    try:
        return cloudpickle.dumps(model)
    except Exception as error:
        raise Invalid(
            f"the model cannot be copied to the tracker's process: {error}; "
            "its functions may use numbers, arrays and other functions, but no open file, socket or lock"
        ) from error
