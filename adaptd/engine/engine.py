"""One engine as Python sees it: a thread, its memory and a mailbox for jobs."""

import os
import select
import selectors
import threading
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager, ExitStack
from typing import Any, NamedTuple

import numpy as np
import zmq

from adaptd.engine.loop import JOBS, PAUSE, SERVE
from adaptd.engine.records import ENGINE, EPOLL_EVENT, JOB, MAX_EPOLL_EVENTS, SET, SLOT_MASK, JobKind
from adaptd.native.foreign import libc
from adaptd.native.memory import Address, address_of, zeroed
from adaptd.native.system import NEVER
from adaptd.protocol.errors import AdaptdError
from adaptd.protocol.limits import MAX_CHANNELS, MAX_SETS

# Opens the ROUTER and the XPUB socket. It runs in the engine's thread, the only one that ever touches them.
SocketOpener = Callable[[], AbstractContextManager[tuple[zmq.Socket, zmq.Socket]]]

_LONG_QUEUE = 1000  # answers for each peer; see `messages.address`
_LONGEST_JOB = 2.0  # seconds


class Job(NamedTuple):
    """A JOB record, field for field."""

    kind: JobKind
    set_id: int = 0
    learner: Address = 0
    command: Address = 0
    channel: Address = 0
    ring: Address = 0
    buffer: Address = 0
    buffer_bytes: int = 0
    reply: Address = 0
    content: Address = 0
    content_bytes: int = 0
    result: int = 0


class Engine:
    def __init__(self, name: str, open_sockets: SocketOpener, on_failure: Callable[[BaseException], None]) -> None:
        """Returns once it serves. `on_failure` is called if the thread ends without having been stopped."""
        self.name = name
        self._lock = threading.Lock()
        self._running = True
        self._interlude: tuple[Callable[[], None], threading.Event] | None = None
        self._epoll = select.epoll()
        self._descriptors = {
            "timer": libc.timerfd_create(time.CLOCK_MONOTONIC, os.O_CLOEXEC),
            "doorbell": os.eventfd(0),
            "done": os.eventfd(0),
        }
        self._tables = {
            "events": zeroed(MAX_EPOLL_EVENTS, EPOLL_EVENT),
            "sets": zeroed(MAX_SETS, SET),
            "deadlines": np.full(MAX_SETS, NEVER),
            "channels": zeroed(MAX_CHANNELS, np.int64),
            "jobs": zeroed(MAX_SETS, JOB),
            "noted_trip": zeroed(1, np.int64),
        }
        self._memory = zeroed(1, ENGINE)
        self._record: Any = self._memory[0]
        addresses = {key: address_of(table) for key, table in self._tables.items()}
        for key, value in {**self._descriptors, **addresses, "epoll": self._epoll.fileno()}.items():
            self._record[key] = value
        self._record["next_deadline"], self._record["pause"] = NEVER, PAUSE.address
        self.wake_on(self._descriptors["timer"])
        self.wake_on(self._descriptors["doorbell"])
        started: Future[None] = Future()
        self._thread = threading.Thread(
            target=self._run, args=(open_sockets, started, on_failure), name=f"adaptd-{name}", daemon=True
        )
        self._thread.start()
        if started.exception():
            self.stop()
            started.result()

    def wake_on(self, fd: int) -> None:
        """Makes each write to `fd` wake the engine."""
        self._epoll.register(fd, select.EPOLLIN | select.EPOLLET)

    def stop_waking_on(self, fd: int) -> None:
        self._epoll.unregister(fd)

    @property
    def strays(self) -> np.ndarray:
        """Counts by reason of the frames that named no set."""
        return self._record["strays"].copy()

    def answers(self, set_id: int) -> np.ndarray:
        """Counts by reason of one set's inputs. They only grow, so reading them needs no job."""
        return self._tables["sets"]["answers"][set_id & SLOT_MASK].copy()

    def ring_on_trips(self, eventfd: int) -> None:
        """From now on a guard's trip writes to `eventfd`, and waits a short while for `note_trips`."""
        self._record["trip_bell"] = eventfd

    def note_trips(self, note: Callable[[int], None]) -> None:
        """Calls `note` with the id of each set whose guard has tripped since the last call. For one thread."""
        newest, sets, noted = int(self._record["tripped_at"]), self._tables["sets"], self._tables["noted_trip"]
        if newest != noted[0]:
            for set_id in sets["set_id"][sets["tripped_at"] > noted[0]].tolist():
                note(set_id)
            noted[0] = newest

    def run(self, jobs: Sequence[Job]) -> list[int]:
        """Has the engine carry out the jobs, and returns their results. Any thread may call it.

        The two eventfds order memory between the threads. The wait is never given up, since the engine
        may be using memory that the caller would then free.
        """
        with self._lock:
            if self._running and jobs:
                posted = self._tables["jobs"][: len(jobs)]
                posted[:] = jobs
                self._record["job_count"] = len(jobs)
                self._ring_and_wait()
                if self._running or jobs[-1].kind == JobKind.STOP:
                    return posted["result"].tolist()
            if jobs:
                raise AdaptdError(f"the {self.name} engine has stopped")
            return []

    def interrupt_for(self, work: Callable[[], None]) -> None:
        """Has the engine's thread leave its loop for a moment, for `work` on its sockets, which must not raise."""
        done = threading.Event()
        self._interlude = work, done
        self.run([Job(JobKind.STOP)])
        while self._running and not done.wait(_LONGEST_JOB):
            pass

    def _ring_and_wait(self) -> None:
        done = self._descriptors["done"]
        try:
            os.eventfd_write(self._descriptors["doorbell"], 1)
            os.eventfd_read(done)
        except BaseException:
            # Ctrl-C in the main thread. Wait for the engine's signal, or the next caller would take it for its own.
            with selectors.PollSelector() as selector:
                selector.register(done, selectors.EVENT_READ)
                if selector.select(_LONGEST_JOB):
                    os.eventfd_read(done)
            raise

    def stop(self) -> None:
        if self._running:
            self.run([Job(JobKind.STOP)])
        self._thread.join()
        self._epoll.close()
        for fd in self._descriptors.values():
            os.close(fd)

    def _run(self, open_sockets: SocketOpener, started: Future, on_failure: Callable[[BaseException], None]) -> None:
        try:
            with ExitStack() as stack:
                serve, jobs = SERVE.function, JOBS.address
                inputs, outputs = stack.enter_context(open_sockets())
                self._record["short_queues"] = int(inputs.sndhwm) < _LONG_QUEUE
                for key, socket in (("inputs", inputs), ("outputs", outputs)):
                    self._record[key], self._record[f"{key}_fd"] = socket.underlying, socket.fileno()
                    self._record[f"{key}_ready"] = True
                    self.wake_on(socket.fileno())
                if len(os.sched_getaffinity(0)) == 1:  # polling would keep ZeroMQ's thread off the only core
                    self._record["may_poll_from"] = NEVER
                started.set_result(None)
                serve(address_of(self._memory), jobs)
                while self._interlude and self._record["stopping"]:
                    (work, done), self._interlude = self._interlude, None
                    work()
                    done.set()
                    self._record["stopping"] = self._record["closing"] = False
                    # The sockets' descriptors are edge-triggered, and `work` may have consumed an edge.
                    self._record["inputs_ready"] = self._record["outputs_ready"] = True
                    serve(address_of(self._memory), jobs)
                if not self._record["stopping"]:
                    raise AdaptdError("its loop returned")
        except BaseException as error:
            self._running = False
            (on_failure if started.done() else started.set_exception)(error)
        finally:
            self._running = False
            os.eventfd_write(self._descriptors["done"], 1)
