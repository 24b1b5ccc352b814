"""Knows what the store holds of each set, and writes what differs."""

import time
import zlib
from dataclasses import dataclass

from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.store import machines, saved_sets
from adaptd.daemon.store.database import Database
from adaptd.daemon.store.history import History
from adaptd.daemon.store.snapshots import Snapshot, Snapshots
from adaptd.optim.state.parts import Arrays
from adaptd.protocol.errors import Refused

_BYTES_A_SECOND = 2**21  # a larger state is saved less often, which also spares a robot's flash
_LONGEST_INTERVAL = 60.0


@dataclass(frozen=True)
class _OnDisk:
    set_id: int = 0  # 0 for a set that is not served
    revision: int = -1
    inputs: int = -1
    version: int = -1
    tripped: bool = False


def _on_disk(set_id: int, revision: int, state: Arrays) -> _OnDisk:
    """Counters that show whether a set needs saving: any input, move of the output or trip changes one."""
    return _OnDisk(
        set_id, revision, int(state.progress["inputs"]), int(state.record("ramp")["version"]), state.is_tripped
    )


def rescue_name(why: str, snapshot: Snapshot) -> str:
    """Made from the content, so that rescuing the same values twice gives one snapshot."""
    return f"{why}-{snapshot.steps}-{zlib.crc32(snapshot.values.data):08x}"


class SaveTracker:
    """For the store's thread, and for start-up before there is one."""

    def __init__(
        self, database: Database, registry: Registry, snapshots: Snapshots, history: History, machine: str | None
    ) -> None:
        self._machine, self._has_unclaimed = machine, False
        self._database, self._registry, self._snapshots, self._history = database, registry, snapshots, history
        self._on_disk: dict[str, _OnDisk] = {}
        self._next_save: dict[str, float] = {}
        self._rescued: list[tuple[str, str, Snapshot]] = []
        self._erased = False

    @property
    def has_unsaved_metadata(self) -> bool:
        return bool(self._rescued) or self._has_unclaimed or not self._history.is_saved

    def rescue(self, set_name: str, name: str, snapshot: Snapshot) -> None:
        """Has the next transaction keep values as a snapshot, so that they are on disk before they are overwritten."""
        if not self._snapshots.has(set_name, name):
            self._rescued.append((set_name, name, snapshot))

    def note_unnamed(self) -> None:
        """The store holds a set that names no machine. If this one has a name, the next transaction adds it."""
        self._has_unclaimed = self._machine is not None

    def note_unserved(self, name: str) -> None:
        """What is stored under this name is not served, so that a new set of the name erases it."""
        self._on_disk[name] = _OnDisk()

    def note_unchanged(self, hosted: HostedSet, saved: Arrays) -> None:
        """The store has this state already. Revision -1 makes the next save rewrite its description too."""
        self._on_disk[hosted.name] = _on_disk(hosted.set_id, -1, saved)

    def has_changed(self, hosted: HostedSet, final: bool) -> bool:
        known, state = self._on_disk.get(hosted.name), hosted.learner.state
        if known is None:
            return True
        differs = known != _on_disk(hosted.set_id, known.revision, state)
        return hosted.spec.persist and (differs or (final and state.count("batched") > 0))

    def is_due(self, name: str) -> bool:
        """Whether its last save, or attempt at one, is long enough ago for a state of its size."""
        return time.monotonic() >= self._next_save.get(name, 0.0)

    def write(self, names: list[str], final: bool) -> None:
        """One transaction, which also takes the history and whatever was rescued."""
        try:
            with self._database.transaction():
                if not names:
                    self._database.touch()
                if self._machine and self._has_unclaimed:
                    machines.claim(self._database, self._machine)
                for rescued in self._rescued:
                    self._snapshots.insert(*rescued)
                self._history.write()
                written = {name: self._write(name, final) for name in names}
        except BaseException:
            self._snapshots.after_failure()
            raise
        self._history.committed()
        self._rescued, self._has_unclaimed = [], False
        for name, on_disk in written.items():
            if on_disk:
                self._on_disk[name] = on_disk
            else:
                self._on_disk.pop(name, None)
                self._next_save.pop(name, None)
        if self._erased:
            self._erased = False
            self._database.shrink()

    def _write(self, name: str, final: bool) -> _OnDisk | None:
        hosted, known = self._registry.find(name), self._on_disk.get(name)
        if hosted is None and name in self._registry.dormant:
            return known
        if hosted is None or (known and known.set_id != hosted.set_id):
            self._erase(name)
            known = None
        if hosted is None:
            return None
        try:
            with hosted.lock:
                whole = hosted.spec.persist or self._stops_persisting(hosted)
                revision, declared, capture = hosted.revision, hosted.declared, hosted.capture(whole)
        except Refused:  # it has just been deleted, and the delete asks for its own write
            return known
        spec, state = capture.learner.spec, capture.state
        self._next_save[name] = time.monotonic() + min(state.block.size / _BYTES_A_SECOND, _LONGEST_INTERVAL)
        old, new = known or _OnDisk(), _on_disk(hosted.set_id, revision, state)
        steps = int(state.progress["steps"])
        if whole:
            state.undo_trial()
        if whole and not spec.persist:
            snapshot = Snapshot(spec.layout, state.output, time.time(), steps, capture.uncertainty_of(state.output))
            self._snapshots.insert(name, rescue_name("before-edit", snapshot), snapshot)
        if not spec.persist:
            self._erase(name)
            return _OnDisk(hosted.set_id)
        if revision != old.revision:
            saved_sets.write_description(self._database, capture, declared, hosted.origin, self._machine)
        if not final:
            state.arrays["batched"][0] = 0  # a partial batch is dropped: after a crash its input is too old
        saved_sets.write_state(self._database, capture)
        if new.version != old.version:
            self._snapshots.add_automatic(
                name, Snapshot(spec.layout, state.output, time.time(), steps, capture.uncertainty_of(state.output))
            )
        return new

    def _stops_persisting(self, hosted: HostedSet) -> bool:
        """Whether `configure` has just set persist = false. If the config did, start-up has rescued the values."""
        if hosted.spec.persist or not hosted.revision:
            return False
        return bool(self._database.execute("SELECT 1 FROM sets WHERE name = ?", hosted.name).fetchall())

    def _erase(self, name: str) -> None:
        saved_sets.erase(self._database, name)
        self._snapshots.erase_automatic(name)
        self._erased = True
