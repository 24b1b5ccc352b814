"""The store's thread: saves what has changed, and runs whatever else needs the database."""

import logging
import queue
import sqlite3
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from adaptd.daemon.control.server import Later, Reply
from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.store.database import Database, StoreFailed
from adaptd.daemon.store.history import History, HistoryEntry
from adaptd.daemon.store.save_tracker import SaveTracker
from adaptd.daemon.store.snapshots import Snapshots
from adaptd.protocol.errors import AdaptdError, Refused, quoted

__all__ = ["DISK_PATIENCE", "HistoryEntry", "Saver"]

log = logging.getLogger("adaptd")

DISK_PATIENCE = 3.0  # seconds that a reply waits for the disk, well within a client's timeout
_SHORT_PATIENCE = 0.015
_INTERVAL = 1.0
_STUCK_AFTER = 10.0  # seconds in one write
_MOST_TASKS = 4096
_DETAIL_LENGTH = 1000
_SLOW = {"saved": False, "warning": "it is not on disk yet: the store is slow"}
_BEHIND = {"saved": False, "warning": "it is not on disk yet: its save waits behind slower work"}
_NO_SET = ""  # stands for the history and the snapshots among the failures


class Saver:
    def __init__(self, database: Database, registry: Registry) -> None:
        self._database, self._registry = database, registry
        self.snapshots, self.history = Snapshots(database), History(database)
        self.tracker = SaveTracker(database, registry, self.snapshots, self.history)
        self.saved_at: float | None = None
        self.listeners: list[Callable[[HistoryEntry], None]] = []  # told of each event, in whichever thread records it
        self._commanded: set[str] = set()  # names whose save must not wait its turn
        self._failures: dict[str, str] = {}  # why each of these sets is not on disk
        self._busy_since: float | None = None
        self._is_waiting = False  # for a task
        # It stays true, since erasing one, or its snapshots, is as slow as saving it.
        self._has_met_large_set = any(hosted.spec.is_large for hosted in registry.all())
        # A SimpleQueue can wait for ever when its timeout is near 0.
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

    def record(self, set_name: str, who: str, action: str, detail: str) -> None:
        event = HistoryEntry(time.time(), set_name, who, action, detail[:_DETAIL_LENGTH])
        log.info("set %s: %s (%s)", quoted(set_name), f"{action} {event.detail}".strip(), who)
        self.history.add(event)
        for listener in self.listeners:
            listener(event)

    def submit(self, work: Callable[[], Any]) -> "Future[Any]":
        if self._tasks.qsize() >= _MOST_TASKS:
            raise Refused("the store is too far behind for this now; nothing changed", "busy")
        future: Future[Any] = Future()
        self._tasks.put((future, work))
        return future

    def save_soon(self, name: str, reply: Reply) -> "Future[Reply]":
        """Commands that arrive during one write share the next."""
        self._commanded.add(name)
        try:
            return self.submit(lambda: {**reply, **self._save_commanded(name)})
        except Refused:
            future: Future[Reply] = Future()
            future.set_result({**reply, **_SLOW})
            return future

    def once_saved(self, name: str, reply: Reply) -> Later:
        """The reply to a command that has taken effect."""
        return Later(self.save_soon(name, {}), _SLOW, DISK_PATIENCE, reply)

    def once_saved_or_soon(self, name: str, reply: Reply, is_locked: bool) -> Later:
        """As `once_saved`, but it waits neither behind a large set nor for a request that has locked this one."""
        is_behind = is_locked or (self._has_met_large_set and not (self._is_waiting and self._tasks.empty()))
        later = self.once_saved(name, reply)
        return later._replace(otherwise=_BEHIND, patience=_SHORT_PATIENCE) if is_behind else later

    def save_history(self) -> None:
        """In the store's thread."""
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
            self._is_waiting = True
            try:
                task = self._tasks.get(timeout=max(0.0, next_round - time.monotonic()))
            except queue.Empty:
                continue
            finally:
                self._is_waiting = False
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
            self._save(self._take_commanded(), final=False)
        if why := self._failures.get(name):
            return {"saved": False, "warning": f"it is not on disk: {why}"}
        hosted = self._registry.find(name)
        return {"saved": self.on_disk and (hosted is None or hosted.spec.persist)}

    def _take_commanded(self) -> list[str]:
        return [self._commanded.pop() for _ in range(len(self._commanded))]

    def _save_changed(self, final: bool) -> None:
        changed = [hosted.name for hosted in self._registry.all() if self.tracker.has_changed(hosted, final)]
        behind = [name for name in [*changed, *self._failures] if final or self.tracker.has_rested(name)]
        self._save([*behind, *self._take_commanded()], final)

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
                self.tracker.write(group, final)
            except Exception as error:  # whatever it is, this thread must live to try again
                self._failed(group or [_NO_SET], error)
            else:
                self._succeeded([*group, _NO_SET])
            self._busy_since = None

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
