"""The one thread that changes the daemon's sets: requests in their order of arrival, with chores between them."""

import logging
import math
import os
import select
import time
import weakref
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass
from functools import partial
from typing import Any

log = logging.getLogger("adaptd")


@dataclass
class Chore:
    """Work for every `interval` seconds, and for whenever `descriptor` is readable."""

    work: Callable[[], None]
    interval: float
    descriptor: int | None = None
    due: float = 0.0
    has_failed: bool = False

    def do(self) -> None:
        self.due = time.monotonic() + self.interval
        try:
            self.work()
        except Exception:
            if not self.has_failed:
                log.exception("background work failed, and will be tried again")
            self.has_failed = True


class Doorbell:
    """Wakes a thread that polls `descriptor`."""

    def __init__(self) -> None:
        self.descriptor = os.eventfd(0, os.EFD_NONBLOCK | os.EFD_CLOEXEC)
        # Open for as long as another thread can still ring, or it would write to a reused number.
        weakref.finalize(self, os.close, self.descriptor).atexit = False

    def ring(self, _: object = None) -> None:
        os.eventfd_write(self.descriptor, 1)

    def clear(self) -> None:
        os.eventfd_read(self.descriptor)


def milliseconds_until(moment: float) -> int:
    return math.ceil(max(0.0, moment - time.monotonic()) * 1000)


class RequestThread:
    def __init__(self, chores: list[Chore]) -> None:
        self._chores, self._doorbell = chores, Doorbell()
        self._jobs: deque[tuple[Future, Callable[[], Any]]] = deque()  # the first stays while it runs
        self._stopping = False

    @property
    def is_idle(self) -> bool:
        return not self._jobs

    def submit(self, work: Callable[[], Any]) -> "Future[Any]":
        future: Future[Any] = Future()
        self._jobs.append((future, work))
        self._doorbell.ring()
        return future

    def run(self) -> None:
        poller = select.poll()
        for descriptor in filter(None, (self._doorbell.descriptor, *(chore.descriptor for chore in self._chores))):
            poller.register(descriptor, select.POLLIN)
        while not self._stopping:
            due = 0.0 if self._jobs else min(chore.due for chore in self._chores)
            ready = dict(poller.poll(milliseconds_until(due)))
            if self._doorbell.descriptor in ready:
                self._doorbell.clear()
            if self._jobs:
                self._do_first()
            for chore in self._chores:
                if time.monotonic() >= chore.due or chore.descriptor in ready:
                    chore.do()

    def stop(self) -> None:
        """Requests that have not begun are dropped."""
        self._stopping = True
        self._doorbell.ring()

    def _do_first(self) -> None:
        future, work = self._jobs[0]
        try:
            settle = partial(future.set_result, work())
        except Exception as error:
            settle = partial(future.set_exception, error)
        self._jobs.popleft()  # first, so that whoever hears the outcome finds the thread idle
        settle()
