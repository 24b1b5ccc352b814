"""The store's thread: saves what has changed, and runs whatever else needs the database."""

import logging
import queue
import sqlite3
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from dataclasses import dataclass
from typing import Any, NamedTuple

from adaptd.daemon.hosted import Capture, HostedSet
from adaptd.daemon.registry import Registry
from adaptd.daemon.server import Reply
from adaptd.daemon.store import saved_sets
from adaptd.daemon.store.database import Database, StoreFailed
from adaptd.daemon.store.snapshots import Snapshot, Snapshots
from adaptd.protocol.errors import AdaptdError, quoted

log = logging.getLogger("adaptd")

HISTORY_ROWS = 10_000
_INTERVAL = 1.0
_BYTES_A_SECOND = 2**21  # a larger state is saved less often, which also spares a robot's flash
_LONGEST_INTERVAL = 60.0
_DETAIL_LENGTH = 1000


class Event(NamedTuple):
    time: float
    set: str
    who: str
    action: str
    detail: str


@dataclass
class _OnDisk:
    """What the store holds of a served set."""

    set_id: int
    revision: int = -1
    mark: tuple[int, ...] = ()
    version: int = -1
    tripped: bool = False
    next_save: float = 0.0


def _mark(progress: Any) -> tuple[int, ...]:
    """Changes with everything that the engine does to a set of its own accord."""
    return int(progress["inputs"]), int(progress["version"]), int(progress["batched"])


class Saver:
    def __init__(self, database: Database, registry: Registry) -> None:
        self._database, self._registry = database, registry
        self.snapshots = Snapshots(database)
        self.error: str | None = None
        self.saved_at: float | None = None
        self.listeners: list[Callable[[Event], None]] = []  # told of each event, in whichever thread records it
        self._on_disk: dict[str, _OnDisk] = {}
        self._commanded: set[str] = set()  # names whose next save must not be skipped
        self._events: deque[Event] = deque(maxlen=HISTORY_ROWS)
        self._rescued: list[tuple[str, str, Snapshot]] = []
        self._jobs: queue.SimpleQueue[tuple[Future, Callable[[], Reply]] | None] = queue.SimpleQueue()
        self._thread = threading.Thread(target=self._run, name="adaptd-store", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        """Saves everything once more."""
        self._jobs.put(None)
        self._thread.join()

    def rescue(self, set_name: str, name: str, snapshot: Snapshot) -> None:
        """Before `start`: keeps values in the same transaction that first overwrites them."""
        self._rescued.append((set_name, name, snapshot))

    def record(self, set_name: str, who: str, action: str, detail: str) -> None:
        event = Event(time.time(), set_name, who, action, detail[:_DETAIL_LENGTH])
        log.info("set %s: %s %s (%s)", quoted(set_name), action, event.detail, who)
        self._events.append(event)
        for listener in self.listeners:
            listener(event)

    def submit(self, work: Callable[[], Reply]) -> "Future[Reply]":
        future: Future[Reply] = Future()
        self._jobs.put((future, work))
        return future

    def save_soon(self, name: str, reply: Reply) -> "Future[Reply]":
        """Commands that arrive during one write share the next."""
        self._commanded.add(name)
        return self.submit(lambda: {**reply, **self._save_commanded(name)})

    def save_now(self, name: str) -> Reply:
        """In the store's thread."""
        self._commanded.add(name)
        return self._save_commanded(name)

    def durability(self) -> Reply:
        return {"saved": self._database.path is not None and self.error is None}

    def status(self) -> Reply:
        path = self._database.path
        return {"path": path and str(path), "ok": self.error is None, "error": self.error, "saved_at": self.saved_at}

    def history(self, set_name: str | None, limit: int) -> list[dict[str, Any]]:
        """In the store's thread."""
        query = "SELECT time, set_name, who, action, detail FROM history WHERE ?1 ISNULL OR set_name = ?1"
        rows = self._database.execute(f"{query} ORDER BY id DESC LIMIT ?2", set_name, limit).fetchall()
        unsaved = [event for event in self._events.copy() if set_name in (None, event.set)]
        return [Event(*row)._asdict() for row in [*reversed(rows), *unsaved][-limit:]]

    def _run(self) -> None:
        next_round = 0.0
        while True:
            if time.monotonic() >= next_round:
                next_round = time.monotonic() + _INTERVAL
                self._save(self._registry.all())
            try:
                job = self._jobs.get(timeout=max(0.0, next_round - time.monotonic()))
            except queue.Empty:
                continue
            if job is None:
                self._save(self._registry.all(), final=True)
                return
            self._work(*job)

    def _work(self, future: Future, work: Callable[[], Reply]) -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(work())
            except (sqlite3.Error, OSError) as error:
                self._failed(error)
                future.set_exception(StoreFailed(f"the store failed: {self.error}"))
            except Exception as error:
                future.set_exception(error)

    def _save_commanded(self, name: str) -> Reply:
        if self._commanded or self._events:
            self._save([])
        if self.error:
            return {"saved": False, "warning": f"it is not on disk: {self.error}"}
        hosted = self._registry.find(name)
        return self.durability() if hosted is None or hosted.spec.persist else {"saved": False}

    def _save(self, candidates: Iterable[HostedSet], final: bool = False) -> None:
        commanded = {self._commanded.pop() for _ in range(len(self._commanded))}
        names = [*commanded, *(hosted.name for hosted in candidates if self._is_due(hosted, final))]
        if not (names or self._events or self._rescued):
            return
        events: list[Event] = []
        try:
            with self._database.transaction():
                for rescued in self._rescued:
                    self.snapshots.insert(*rescued)
                written = {name: self._write(name, final) for name in dict.fromkeys(names)}
                events = [self._events.popleft() for _ in range(len(self._events))]
                for event in events:
                    row = self._database.execute("INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?)", *event).lastrowid
                    self._database.execute("DELETE FROM history WHERE id <= ? - ?", row, HISTORY_ROWS)
        except (sqlite3.Error, OSError, MemoryError, AdaptdError) as error:
            self._commanded |= commanded
            self._events.extendleft(reversed(events))
            self._failed(error)
            return
        for name, on_disk in written.items():
            if on_disk:
                self._on_disk[name] = on_disk
            else:
                self._on_disk.pop(name, None)
        if self.error:
            log.warning("the store works again")
        self._rescued, self.error, self.saved_at = [], None, time.time()

    def _is_due(self, hosted: HostedSet, final: bool) -> bool:
        on_disk, progress = self._on_disk.get(hosted.name), hosted.learner.state.progress
        if on_disk is None or on_disk.tripped != bool(progress["tripped"]):
            return True
        changed = hosted.spec.persist and _mark(progress) != on_disk.mark
        return (final and (changed or progress["batched"] > 0)) or (changed and time.monotonic() >= on_disk.next_save)

    def _write(self, name: str, final: bool) -> _OnDisk | None:
        hosted, known = self._registry.find(name), self._on_disk.get(name)
        if hosted is None or (known and known.set_id != hosted.set_id):
            self._erase(name)
            known = None
        if hosted is None:
            return None
        with hosted.lock:
            revision, declared, capture = hosted.revision, hosted.declared, hosted.capture(hosted.spec.persist)
        progress, old = capture.state.progress, known or _OnDisk(hosted.set_id)
        pause = min(capture.state.block.size / _BYTES_A_SECOND, _LONGEST_INTERVAL)
        state = (_mark(progress), int(progress["version"]), bool(progress["tripped"]))
        new = _OnDisk(hosted.set_id, revision, *state, time.monotonic() + pause)
        if not capture.learner.spec.persist:
            self._erase(name)
            return new
        if revision != old.revision:
            saved_sets.write_description(self._database, capture, declared, hosted.origin)
        if not final:
            progress["batched"] = 0  # after a crash, a partial batch would be input from before the restart
        saved_sets.write_state(self._database, capture)
        if new.version != old.version:
            self.snapshots.add_automatic(name, _snapshot(capture))
        return new

    def _erase(self, name: str) -> None:
        saved_sets.erase(self._database, name)
        self.snapshots.erase_automatic(name)

    def _failed(self, error: BaseException) -> None:
        self.snapshots.after_failure()
        message = f"{self._database.path}: {error or type(error).__name__}"
        if message != self.error:
            log.error("saving failed, and will be tried again; sets are still served. %s", message)
        self.error = message


def _snapshot(capture: Capture) -> Snapshot:
    state = capture.state
    return Snapshot(capture.learner.spec.layout, state.output, time.time(), int(state.progress["steps"]))
