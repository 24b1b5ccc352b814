"""The store's thread: saves what has changed, and runs whatever else needs the database."""

import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from adaptd.daemon.control.replies import Answer, Reply, TimeLimit
from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.store.database import Database, StoreFailed
from adaptd.daemon.store.history import History, HistoryEntry
from adaptd.daemon.store.save_tracker import SaveTracker
from adaptd.daemon.store.snapshots import Snapshots
from adaptd.daemon.store.trip_notes import TripNotes
from adaptd.protocol.errors import AdaptdError, Refused, quoted

log = logging.getLogger("adaptd")

DISK_PATIENCE = 3.0  # seconds that a reply waits for the disk, well within a client's timeout
_SHORT_PATIENCE = 0.015  # for a freeze whose save has to wait for other work
_INTERVAL = 1.0  # seconds between two rounds of saving what has changed
_STUCK_AFTER = 10.0  # seconds in one write
_MOST_TASKS = 4096
_DETAIL_LENGTH = 1000
_SLOW = {"saved": False, "warning": "it is not on disk yet: the store is slow"}
_BEHIND = {"saved": False, "warning": "it is not on disk yet: its save waits behind slower work"}
_NO_SET = ""  # the key in `_failures` for writes that belong to no set: the history, and snapshots


class Saver:
    def __init__(self, database: Database, registry: Registry, machine: str | None) -> None:
        self._database, self._registry, self.machine = database, registry, machine
        self.snapshots, self.history = Snapshots(database, machine), History(database)
        self.tracker = SaveTracker(database, registry, self.snapshots, self.history, machine)
        self.trip_notes = TripNotes(database.path.parent, machine) if database.path else None
        self.saved_at: float | None = None
        self.listeners: list[Callable[[HistoryEntry], None]] = []  # called in whichever thread records an entry
        self._commanded: set[str] = set()  # sets that a command has changed, which are saved at once
        self._failures: dict[str, str] = {}  # why each of these sets is not on disk
        self._busy_since: float | None = None
        # Stays true once the large set is deleted, since erasing it or its snapshots is as slow as saving it.
        self._has_met_large_set = any(hosted.spec.is_large for hosted in registry.all())
        # Not a SimpleQueue, whose `get` can wait for ever when its timeout is near 0.
        self._tasks: queue.Queue[tuple[Future, Callable[[], Any]] | None] = queue.Queue()
        self._thread = threading.Thread(target=self._run, name="adaptd-store", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Saves everything once more, and raises if that fails."""
        self._tasks.put(None)
        self._thread.join()
        if lost := [why for name, why in self._failures.items() if name != _NO_SET]:
            raise StoreFailed(f"the last save failed, so what changed since the one before is lost: {lost[0]}")

    def record(
        self, set_name: str, who: str, action: str, detail: str, at: float | None = None, level: int = logging.INFO
    ) -> None:
        entry = HistoryEntry(at or time.time(), set_name, who, action, detail[:_DETAIL_LENGTH])
        log.log(level, "set %s: %s (%s)", quoted(set_name), f"{action} {entry.detail}".strip(), who)
        self.history.add(entry)
        for listener in self.listeners:
            listener(entry)

    def submit(self, work: Callable[[], Any]) -> "Future[Any]":
        if self._tasks.qsize() >= _MOST_TASKS:
            raise Refused("the store is too far behind for this now; nothing changed", "busy")
        future: Future[Any] = Future()
        self._tasks.put((future, work))
        return future

    def save_soon(self, name: str) -> "Future[Reply]":
        """Gives the "saved" part of a command's reply. Commands that arrive during one write share the next."""
        self._commanded.add(name)
        try:
            return self.submit(lambda: self._save_commanded(name))
        except Refused:
            future: Future[Reply] = Future()
            future.set_result(_SLOW)
            return future

    def once_saved(self, name: str, reply: Reply) -> TimeLimit:
        """The answer to a command that has taken effect."""
        return TimeLimit(self.save_soon(name), DISK_PATIENCE, lambda: _SLOW, reply)

    def once_saved_unless_behind(self, name: str, reply: Reply, is_locked: bool) -> TimeLimit:
        """As `once_saved`, but it waits neither for a large set's save nor for a request that has locked this set."""
        patient = self.once_saved(name, reply)

        def on_timeout() -> Answer:
            is_queued = not (patient.future.running() or patient.future.done())
            return _BEHIND if is_locked or (is_queued and self._has_met_large_set) else patient

        return TimeLimit(patient.future, _SHORT_PATIENCE, on_timeout, reply)

    def save_history(self) -> None:
        """Call it in the store's thread."""
        self._save([], final=False)

    @property
    def on_disk(self) -> bool:
        return self._database.path is not None

    @property
    def error(self) -> str | None:
        since = self._busy_since
        if since is not None and time.monotonic() - since > _STUCK_AFTER:
            return f"{self._database.name}: a write has taken more than {_STUCK_AFTER:.0f} s"
        return next(iter(self._failures.copy().values()), None)

    def status(self) -> Reply:
        path, error = self._database.name if self.on_disk else None, self.error
        return {"path": path, "ok": error is None, "error": error, "saved_at": self.saved_at}

    def _run(self) -> None:
        next_round = 0.0
        while True:
            if (start := time.monotonic()) >= next_round:
                self._save_changed(final=False)
                # However slow the disk, requests get a turn between two rounds.
                next_round = max(start + _INTERVAL, time.monotonic() + _INTERVAL / 4)
            try:
                task = self._tasks.get(timeout=max(0.0, next_round - time.monotonic()))
            except queue.Empty:
                continue
            if task is None:
                self._save_changed(final=True)
                return
            self._work(*task)
            del task  # it may hold a large array

    def _work(self, future: Future, work: Callable[[], Any]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except (sqlite3.Error, OSError) as error:
                future.set_exception(StoreFailed(f"the store failed: {self._failed([_NO_SET], error)}"))
            except Exception as error:
                future.set_exception(error)

    def _save_commanded(self, name: str) -> Reply:
        if name in self._commanded:
            # Each of the other large sets has a task of its own, and this reply must not wait for them.
            names = [other for other in self._commanded.copy() if other == name or not self._is_large(other)]
            self._commanded.difference_update(names)
            self._save(names, final=False)
        if why := self._failures.get(name):
            return {"saved": False, "warning": f"it is not on disk: {why}"}
        hosted = self._registry.find(name)
        return {"saved": self.on_disk and (hosted is None or hosted.spec.persist)}

    def _is_large(self, name: str) -> bool:
        hosted = self._registry.find(name)
        return hosted.spec.is_large if hosted else self._has_met_large_set  # a deleted set may have been large

    def _take_commanded(self) -> list[str]:
        return [self._commanded.pop() for _ in range(len(self._commanded))]

    def _save_changed(self, final: bool) -> None:
        changed = [hosted.name for hosted in self._registry.all() if self.tracker.has_changed(hosted, final)]
        due = [name for name in [*changed, *self._failures] if final or self.tracker.is_due(name)]
        self._save([*due, *self._take_commanded()], final)

    def _save(self, names: list[str], final: bool) -> None:
        """Small sets share a transaction. A large one has its own, so that its failure is not theirs."""
        small, large = [], []
        for name in dict.fromkeys(names):
            hosted = self._registry.find(name)
            if hosted and hosted.spec.is_large:
                large.append([name])
                self._has_met_large_set = True
            elif name != _NO_SET:
                small.append(name)
        first = [small] if small or _NO_SET in names or self.tracker.has_unsaved_metadata else []
        for group in [*first, *large]:
            self._busy_since = time.monotonic()
            try:
                self._write(group, final)
            except Exception as error:  # whatever it is, this thread must live to try again
                self._failed(group or [_NO_SET], error)
            else:
                self._succeeded([*group, _NO_SET])
            self._busy_since = None

    def _write(self, names: list[str], final: bool) -> None:
        notes = self.trip_notes.present(names) if self.trip_notes else {}
        self.tracker.write(names, final)
        if self.trip_notes:
            self.trip_notes.remove(notes)

    def _succeeded(self, names: list[str]) -> None:
        self.saved_at = time.time()
        if [name for name in names if self._failures.pop(name, None)] and not self._failures:
            log.warning("the store works again")

    def _failed(self, names: list[str], error: Exception) -> str:
        message = f"{self._database.name}: {str(error) or type(error).__name__}"
        if message not in self._failures.values():
            expected = isinstance(error, sqlite3.Error | OSError | MemoryError | AdaptdError)
            log.error("saving failed; sets are still served. %s", message, exc_info=None if expected else error)
        self._failures.update(dict.fromkeys(names, message))
        return message
