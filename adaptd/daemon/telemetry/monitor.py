"""The telemetry thread: it looks at each set in turn, within a share of one core."""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from itertools import accumulate, groupby
from typing import Any

import numpy as np
import zmq

from adaptd.daemon.hosted import Capture, HostedSet, capture_sets
from adaptd.daemon.registry import Registry
from adaptd.daemon.store.saver import Saver
from adaptd.daemon.telemetry.events import Events
from adaptd.daemon.telemetry.health import DaemonHealth
from adaptd.daemon.telemetry.publisher import Publisher
from adaptd.daemon.telemetry.watched import WatchedSet
from adaptd.protocol import wire

log = logging.getLogger("adaptd")

ROUND = 0.1  # seconds between messages
_QUIET_PAUSE = 0.47  # between looks at a set while nobody subscribes: five rounds
_SHARE, _QUIET_SHARE = 0.25, 0.05  # of a core, for all sets
_SET_SHARE = 0.05  # for one, so that a heavy set slows only itself
_BATCH = 8  # sets in one exchange with an engine, which a command may have to wait for


class Monitor:
    def __init__(self, socket: zmq.Socket, registry: Registry, saver: Saver) -> None:
        self._registry, events = registry, Events()
        saver.listeners.append(events.add)
        self._publisher = Publisher(socket, events)
        self.health = DaemonHealth(registry.engines, saver)
        self._watched = {hosted.set_id: WatchedSet(hosted, time.monotonic(), False) for hosted in registry.all()}
        self._stopping = threading.Event()
        self._complained = False

    def findings(self, hosted: HostedSet, capture: Capture) -> list[dict[str, Any]]:
        """Any thread may call it."""
        watched = self._watched.get(hosted.set_id)
        return watched.diagnosis.findings(capture) if watched and watched.diagnosis else []

    def run(self, describe_daemon: Callable[[], dict[str, Any]]) -> None:
        due = time.monotonic()
        last, credit = due - ROUND, 0.0  # the seconds of CPU that it may still use
        while not self._stopping.wait(max(0.0, due - time.monotonic())):
            now, started = time.monotonic(), time.thread_time()
            due = due + ROUND if now < due + ROUND else now + ROUND
            self._publisher.read_subscriptions()
            share = _SHARE if self._publisher.has_subscribers else _QUIET_SHARE
            credit = min(credit + (now - last) * share, ROUND * share)
            try:
                self._round(describe_daemon, last, started + credit)
            except Exception:
                # Robots depend on the daemon, and not on being watched.
                if not self._complained:
                    log.exception("telemetry failed, and will be tried again")
                self._complained = True
            last, credit = now, credit - (time.thread_time() - started)

    def stop(self) -> None:
        self._stopping.set()

    def _round(self, describe_daemon: Callable[[], dict[str, Any]], last_round: float, cpu_limit: float) -> None:
        sets, known, streaming = self._registry.all(), self._watched, self._publisher.has_subscribers
        self._watched = {
            hosted.set_id: known.get(hosted.set_id) or WatchedSet(hosted, last_round, True) for hosted in sets
        }
        self.health.update(time.monotonic())
        entries = {}
        for watched, capture, now in self._captures(streaming, cpu_limit):
            started = time.thread_time()
            with np.errstate(all="ignore"):
                if entry := watched.look(capture, now, streaming):
                    entries[capture.name] = wire.pack({**entry, "time": time.time()})
            watched.cost += (time.thread_time() - started - watched.cost) / 4
            time.sleep(0)  # hands the GIL to a command that waits for it
        if streaming:
            self._publisher.send(describe_daemon(), [hosted.name for hosted in sets], entries)

    def _captures(self, streaming: bool, cpu_limit: float) -> Iterator[tuple[WatchedSet, Capture, float]]:
        """Of the sets that have waited longest, until the round's share is spent."""
        now = time.monotonic()
        rested = [
            watched
            for watched in self._watched.values()
            if now - watched.looked_at
            >= max(watched.cost / _SET_SHARE, 0 if streaming or watched.hurried else _QUIET_PAUSE)
        ]
        rested.sort(key=lambda watched: watched.looked_at)
        for (_, arrays), alike in groupby(rested, lambda watched: (watched.hosted.engine, watched.copies_arrays)):
            waiting = list(alike)
            while waiting:
                if (left := cpu_limit - time.thread_time()) <= 0:
                    return
                size = 1 + sum(
                    cost < left for cost in accumulate(watched.cost or left for watched in waiting[: _BATCH - 1])
                )
                batch, waiting = {watched.hosted.name: watched for watched in waiting[:size]}, waiting[size:]
                captures, now = _capture_free(list(batch.values()), arrays), time.monotonic()
                yield from ((batch[capture.name], capture, now) for capture in captures)


def _capture_free(batch: list[WatchedSet], arrays: bool) -> list[Capture]:
    """Leaves out a set that a command or a save has locked, rather than keep the others waiting."""
    with ExitStack() as locks:
        free = [watched.hosted for watched in batch if watched.hosted.lock.acquire(blocking=False)]
        for hosted in free:
            locks.callback(hosted.lock.release)
        return capture_sets(free, arrays, drain=True)
