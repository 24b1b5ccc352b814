"""The telemetry thread: it looks at each set in turn, within a share of one core."""

import threading
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, wait
from contextlib import ExitStack
from itertools import accumulate, groupby
from typing import Any, NamedTuple

import numpy as np
import zmq

from adaptd.daemon.control.chores import FirstFailureLog
from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.hosting.jobs import Capture, capture_sets
from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.store.history import NOTICED_CHANGE
from adaptd.daemon.store.saver import Saver
from adaptd.daemon.telemetry.diagnosing.diagnosis import verdict
from adaptd.daemon.telemetry.diagnosing.traffic import DaemonHealth, Traffic
from adaptd.daemon.telemetry.measuring.stream import Publisher, RecentEvents
from adaptd.daemon.telemetry.measuring.tally import RecentMeans
from adaptd.daemon.telemetry.set_telemetry import SetTelemetry

ROUND = 0.1  # seconds between messages
_SHARE, _QUIET_SHARE = 0.25, 0.05  # of a core for all sets, with and without subscribers

_QUIET_PAUSE = 0.47  # seconds between looks at a set while nobody subscribes: five rounds
_SET_SHARE = 0.05  # of a core for one set, so that a heavy set slows only itself
_BATCH = 8  # sets in one exchange with an engine, which a command may have to wait for
_LONGEST_ROUND = 0.08  # seconds, so that messages keep their pace on a busy machine
_PATIENCE = 0.01  # seconds to wait for the large engine, whose step can outlast a round
_LONGEST_REST = 1.0


class TelemetryThread:
    def __init__(
        self, socket: zmq.Socket, registry: Registry, saver: Saver, events: RecentEvents, helper: Executor
    ) -> None:
        self._registry, self._saver = registry, saver
        self._publisher, self._turns = Publisher(socket, events), Turns(helper)
        self.health = DaemonHealth(registry.engines, saver)
        self._by_set = {hosted.set_id: SetTelemetry(hosted, time.monotonic(), False) for hosted in registry.all()}
        self._stopping = threading.Event()
        self._failures = FirstFailureLog("telemetry")

    def verdict(self, hosted: HostedSet, capture: Capture) -> dict[str, Any]:
        """The set's `activity` and `diagnosis`. Any thread may call it."""
        telemetry = self._by_set.get(hosted.set_id)
        if telemetry and telemetry.diagnosis:
            return telemetry.diagnosis.verdict(capture)
        return verdict(capture, Traffic(time.monotonic()).activity(capture), [])

    def recent_means(self, hosted: HostedSet) -> dict[str, Any]:
        """Any thread may call it."""
        telemetry = self._by_set.get(hosted.set_id)
        return (telemetry.recent if telemetry else RecentMeans()).means

    def run(self, describe_daemon: Callable[[], dict[str, Any]], tend_socket: Callable[[], None]) -> None:
        due = time.monotonic()
        last, credit = due - ROUND, 0.0  # the seconds of CPU that it may still use
        while not self._stopping.wait(max(0.0, due - time.monotonic())):
            now, started = time.monotonic(), time.thread_time()
            due = due + ROUND if now < due + ROUND else now + ROUND
            tend_socket()
            self._publisher.read_subscriptions()
            share = _SHARE if self._publisher.has_subscribers else _QUIET_SHARE
            credit = min(credit + (now - last) * share, ROUND * share)
            with self._failures:
                self._round(describe_daemon, last, started + credit)
            last, credit = now, credit - (time.thread_time() - started)
        for telemetry in self._by_set.values():
            self._record_changes(telemetry, is_last_call=True)

    def stop(self) -> None:
        self._stopping.set()

    def _round(self, describe_daemon: Callable[[], dict[str, Any]], last_round: float, cpu_limit: float) -> None:
        sets, known, streaming = self._registry.all(), self._by_set, self._publisher.has_subscribers
        self._by_set = {
            hosted.set_id: known.get(hosted.set_id) or SetTelemetry(hosted, last_round, True) for hosted in sets
        }
        for deleted in known.keys() - self._by_set.keys():
            self._record_changes(known[deleted], is_last_call=True)
        self.health.update(time.monotonic())
        entries = {}
        for telemetry, capture, now in self._turns.take(self._by_set.values(), streaming, cpu_limit):
            started = time.thread_time()
            with np.errstate(all="ignore"), self._failures:
                if entry := telemetry.look(capture, now, streaming):
                    entries[capture.name] = entry
                self._record_changes(telemetry)
            telemetry.cost += (time.thread_time() - started - telemetry.cost) / 4
            time.sleep(0)  # hands the GIL to a command that waits for it
        if streaming:
            self._publisher.send(describe_daemon(), [hosted.name for hosted in sets], entries)

    def _record_changes(self, telemetry: SetTelemetry, is_last_call: bool = False) -> None:
        for change in telemetry.take_changes(is_last_call):
            self._saver.record(telemetry.hosted.name, "learner", NOTICED_CHANGE, change.detail, change.time)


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
