"""Runs rollouts on workers that may crash or hang."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping
from queue import SimpleQueue
from typing import NamedTuple, Protocol

from typing_extensions import Self

from adaptd.protocol import wire
from adaptd.protocol.errors import AdaptdError, Invalid
from adaptd.tuning.results import RolloutResult

ATTEMPTS = 3  # for a rollout whose worker dies or hangs, and for starting a worker
_LEAST_SECONDS, _TIMES_SLOWEST = 60.0, 20.0  # the default time limit is the larger of these two
# With more threads, workers would fight over the cores, and a sum's rounding would depend on their number.
ONE_THREAD = dict.fromkeys(("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"), "1")


class WorkerLost(Exception):
    """It died, or did not answer in time."""


class Worker(Protocol):
    def call(self, request: bytes, timeout: float | None) -> bytes:
        """Returns what `RolloutRunner.answer` does, or raises `WorkerLost`."""

    def kill(self) -> None:
        """Any thread may call it, any number of times."""


class _Task(NamedTuple):
    number: int
    request: bytes
    attempts: int = 0


class Pool:
    """One thread looks after each worker, and replaces it when it is lost.

    A lost rollout is run again with the same values and seed, so losing a worker does not change the result.
    """

    def __init__(self, start_worker: Callable[[], Worker], size: int, timeout: float | None = None) -> None:
        self._start_worker, self._timeout, self._slowest = start_worker, timeout, 0.0
        self._tasks: SimpleQueue[_Task | None] = SimpleQueue()
        self._results: SimpleQueue[tuple[int, RolloutResult] | Exception] = SimpleQueue()
        self._threads = [threading.Thread(target=self._supervise_worker, daemon=True) for _ in range(size)]
        self._workers: set[Worker] = set()
        self._lock, self._closed, self._ready = threading.Lock(), False, threading.Event()
        self._source: str | None = None
        self.lost = 0

    def __enter__(self) -> Self:
        for thread in self._threads:
            thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._closed = True
            for worker in self._workers:
                worker.kill()
        for _thread in self._threads:
            self._tasks.put(None)
        for thread in self._threads:
            thread.join(1.0)

    def source(self) -> str:
        """Waits for the first worker, and returns the digest of the rollout's file."""
        self._ready.wait()
        if self._source is None:
            self._next()
        return str(self._source)

    def run(self, requests: Mapping[int, bytes]) -> Iterator[tuple[int, RolloutResult]]:
        """Each request's number and result, as they finish."""
        for number, request in requests.items():
            self._tasks.put(_Task(number, request))
        for _ in requests:
            yield self._next()

    def _next(self) -> tuple[int, RolloutResult]:
        if isinstance(result := self._results.get(), Exception):
            raise result
        return result

    def _supervise_worker(self) -> None:
        try:
            failed_starts = 0
            while worker := self._new_worker():
                try:
                    self._load(worker)
                    failed_starts = 0
                    self._feed(worker)
                except WorkerLost as why:
                    failed_starts += 1
                    if failed_starts == ATTEMPTS:
                        raise AdaptdError(f"a worker cannot load the rollout function, as {why}") from None
                with self._lock:
                    self._workers.remove(worker)
                    if not self._closed:
                        self.lost += 1
                        worker.kill()
        except Exception as error:
            self._results.put(error)
            self._ready.set()

    def _new_worker(self) -> Worker | None:
        with self._lock:
            if self._closed:
                return None
            self._workers.add(worker := self._start_worker())
            return worker

    def _load(self, worker: Worker) -> None:
        reply = wire.unpack(worker.call(b"", None))
        if "error" in reply:
            raise Invalid(reply["error"])
        with self._lock:
            self._source = self._source or reply["source"]
        if reply["source"] != self._source:
            raise AdaptdError("two workers have different versions of the rollout's file; was it edited meanwhile?")
        self._ready.set()

    def _feed(self, worker: Worker) -> None:
        """Returns when the worker is lost, or the pool closes."""
        while task := self._tasks.get():
            counts = not task.attempts
            try:
                # Before a retry, check that this worker is alive. If a whole Ray node was lost, its idle workers
                # would otherwise use up the rollout's attempts.
                if not counts:
                    worker.call(b"", self._time_limit())
                counts, started = True, time.monotonic()
                reply = worker.call(task.request, self._time_limit())
            except WorkerLost as why:
                if task.attempts + counts < ATTEMPTS:
                    self._tasks.put(task._replace(attempts=task.attempts + counts))
                else:
                    self._results.put((task.number, RolloutResult(error=str(why), crashed=True)))
                return
            self._slowest = max(self._slowest, time.monotonic() - started)
            self._results.put((task.number, RolloutResult(*wire.unpack(reply))))

    def _time_limit(self) -> float | None:
        return self._timeout or (max(_LEAST_SECONDS, _TIMES_SLOWEST * self._slowest) if self._slowest else None)
