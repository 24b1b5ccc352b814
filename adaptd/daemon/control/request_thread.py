"""The one thread that changes the daemon's sets. It runs requests in their order of arrival."""

from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
from itertools import count
from queue import PriorityQueue
from typing import Any

_STOP, _CHORE, _REQUEST = range(3)  # the lowest goes first


class RequestThread:
    def __init__(self) -> None:
        self._queue: PriorityQueue[tuple[int, int, Future, Callable[[], Any]]] = PriorityQueue()
        self._numbers = count()
        self._unfinished: set[Future] = set()  # of requests

    @property
    def is_idle(self) -> bool:
        """Whether no request is waiting or running."""
        return not self._unfinished

    def submit(self, work: Callable[[], Any]) -> "Future[Any]":
        return self._put(_REQUEST, work)

    def submit_chore(self, work: Callable[[], Any]) -> "Future[Any]":
        """It goes ahead of the waiting requests, so that a flood of them cannot hold up a revocation."""
        return self._put(_CHORE, work)

    def stop(self) -> None:
        """Requests that have not begun are dropped."""
        self._put(_STOP, lambda: None)

    def run(self) -> None:
        while self._run_next():
            pass

    def _put(self, priority: int, work: Callable[[], Any]) -> "Future[Any]":
        future: Future[Any] = Future()
        if priority == _REQUEST:
            self._unfinished.add(future)
        self._queue.put((priority, next(self._numbers), future, work))
        return future

    def _run_next(self) -> bool:
        priority, _, future, work = self._queue.get()
        try:
            settle = partial(future.set_result, work())
        except Exception as error:
            settle = partial(future.set_exception, error)
        self._unfinished.discard(future)  # first, so that the client's next request finds the thread idle
        settle()
        return priority != _STOP
