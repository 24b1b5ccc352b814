"""The telemetry thread: it looks at each set in turn, within a share of one core."""

import threading
import time
from collections.abc import Callable
from concurrent.futures import Executor
from typing import Any

import numpy as np
import zmq

from adaptd.daemon.control.chores import FirstFailureLog
from adaptd.daemon.hosting.hosted import Capture, HostedSet
from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.store.history import NOTICED_CHANGE
from adaptd.daemon.store.saver import Saver
from adaptd.daemon.telemetry.diagnosis import verdict
from adaptd.daemon.telemetry.events import RecentEvents
from adaptd.daemon.telemetry.health import DaemonHealth
from adaptd.daemon.telemetry.publisher import Publisher
from adaptd.daemon.telemetry.recent_means import RecentMeans
from adaptd.daemon.telemetry.set_telemetry import SetTelemetry
from adaptd.daemon.telemetry.traffic import Traffic
from adaptd.daemon.telemetry.turns import Turns

ROUND = 0.1  # seconds between messages
_SHARE, _QUIET_SHARE = 0.25, 0.05  # of a core for all sets, with and without subscribers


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
