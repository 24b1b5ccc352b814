"""Picks the sets to look at next, and takes their captures without holding up commands."""

import time
from collections.abc import Iterable, Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import ExitStack
from itertools import accumulate, groupby
from typing import NamedTuple

from adaptd.daemon.hosting.hosted import Capture, capture_sets
from adaptd.daemon.telemetry.set_telemetry import SetTelemetry

_QUIET_PAUSE = 0.47  # seconds between looks at a set while nobody subscribes: five rounds
_SET_SHARE = 0.05  # of a core for one set, so that a heavy set slows only itself
_BATCH = 8  # sets in one exchange with an engine, which a command may have to wait for
_LONGEST_ROUND = 0.08  # seconds, so that messages keep their pace on a busy machine
_PATIENCE = 0.01  # seconds to wait for the large engine, whose step can outlast a round
_LONGEST_REST = 1.0


class Turn(NamedTuple):
    telemetry: SetTelemetry
    capture: Capture
    now: float


class Turns:
    def __init__(self, helper: Executor) -> None:
        """`helper` does the waiting for the large engine."""
        self._helper = helper
        self._awaited: Future[list[Turn]] | None = None
        self._large_rests_until = 0.0

    def take(self, sets: Iterable[SetTelemetry], streaming: bool, cpu_limit: float) -> Iterator[Turn]:
        """Captures the sets that have waited longest, until this thread's CPU time reaches the limit."""
        yield from self._collect()
        now, pause = time.monotonic(), 0.0 if streaming else _QUIET_PAUSE
        rested = [
            one for one in sets if now - one.looked_at >= max(one.cost / _SET_SHARE, 0.0 if one.hurried else pause)
        ]
        rested.sort(key=lambda telemetry: telemetry.looked_at)
        for (large, arrays), alike in groupby(rested, lambda telemetry: (telemetry.is_large, telemetry.copies_arrays)):
            waiting = list(alike)
            while waiting:
                left = cpu_limit - time.thread_time()
                if left <= 0 or time.monotonic() > now + _LONGEST_ROUND:
                    return
                size = 1 + sum(cost < left for cost in accumulate(one.cost or left for one in waiting[: _BATCH - 1]))
                batch, waiting = waiting[:size], waiting[size:]
                if not large:
                    yield from _capture(batch, arrays)
                elif self._awaited is None and now >= self._large_rests_until:
                    self._awaited = self._helper.submit(self._capture_large, batch, arrays)
                    wait([self._awaited], _PATIENCE)
                    yield from self._collect()

    def _collect(self) -> list[Turn]:
        if self._awaited is None or not self._awaited.done():
            return []
        done, self._awaited = self._awaited, None
        return done.result()

    def _capture_large(self, batch: list[SetTelemetry], arrays: bool) -> list[Turn]:
        """Commands to the large engine queue behind a capture, so a slow one is followed by a pause."""
        started = time.monotonic()
        turns = _capture(batch, arrays)
        if (waited := time.monotonic() - started) > _PATIENCE:
            self._large_rests_until = time.monotonic() + min(10 * waited, _LONGEST_REST)
        return turns


def _capture(batch: list[SetTelemetry], arrays: bool) -> list[Turn]:
    """Leaves out a set that a command or a save has locked."""
    with ExitStack() as locks:
        free = {
            telemetry.hosted.name: telemetry for telemetry in batch if telemetry.hosted.lock.acquire(blocking=False)
        }
        for telemetry in free.values():
            locks.callback(telemetry.hosted.lock.release)
        captures = capture_sets([telemetry.hosted for telemetry in free.values()], arrays, drain=True)
    return [Turn(free[capture.name], capture, time.monotonic()) for capture in captures]
