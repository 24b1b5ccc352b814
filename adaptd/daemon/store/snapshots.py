"""Values kept for later: under a name, or automatically for `rollback`."""

import time
import zlib
from typing import Any, NamedTuple

import numpy as np

from adaptd.daemon.store.database import Database
from adaptd.daemon.store.machines import is_foreign
from adaptd.protocol import wire
from adaptd.protocol.errors import Refused, listing, quoted
from adaptd.protocol.layout import Layout
from adaptd.schema.uncertainty import Uncertainty

MAX_SNAPSHOTS = 10_000  # named ones, in the whole store
MAX_SNAPSHOT_BYTES = 2**31
_AUTOMATIC_BYTES = 2**24  # for each set
_AUTOMATIC_COUNT = (4, 200)


class Snapshot(NamedTuple):
    layout: Layout
    values: np.ndarray
    time: float
    steps: int
    uncertainty: Uncertainty | None = None
    machine: str | None = None  # by default, the one that the store is on

    @property
    def size(self) -> int:
        """Bytes in the store, about."""
        extra = [array for array in self.uncertainty or () if array is not None]
        return sum(array.nbytes for array in (self.values, *extra)) + 64 * len(self.layout.fields)


class Snapshots:
    def __init__(self, database: Database, machine: str | None) -> None:
        self._database, self._machine = database, machine
        self._automatic: dict[str, tuple[list[int], list[float]]] = {}  # ids and times, oldest first

    def keep(self, set_name: str, name: str, snapshot: Snapshot) -> None:
        """Replaces one of the same name. Named snapshots are never dropped to make room."""
        count, size = self._database.execute(
            "SELECT count(*), total(length(description) + length(data)) FROM snapshots "
            "WHERE name NOTNULL AND NOT (set_name = ? AND name = ?)",
            *(set_name, name),
        ).fetchone()
        if count >= MAX_SNAPSHOTS or size + snapshot.size > MAX_SNAPSHOT_BYTES:
            limit = f"{MAX_SNAPSHOTS:,} snapshots or {MAX_SNAPSHOT_BYTES >> 30} GiB of them"
            raise Refused(f'the store is at its limit of {limit}; "adaptd snapshot --delete" makes room', "limit")
        with self._database.transaction():
            self.insert(set_name, name, snapshot)

    def has(self, set_name: str, name: str) -> bool:
        query = "SELECT 1 FROM snapshots WHERE set_name = ? AND name = ?"
        return bool(self._database.execute(query, set_name, name).fetchall())

    def insert(self, set_name: str, name: str | None, snapshot: Snapshot) -> int:
        params = [(key, field.shape, field.unit) for key, field in snapshot.layout.fields.items()]
        uncertainty = snapshot.uncertainty._asdict() if snapshot.uncertainty else {}
        machine = snapshot.machine or self._machine
        description = wire.pack(
            {"params": params, "dtype": snapshot.values.dtype.str, "machine": machine, **uncertainty}
        )
        data = snapshot.values.data
        row = (set_name, name, snapshot.time, snapshot.steps, zlib.crc32(description), description, zlib.crc32(data))
        query = "REPLACE INTO snapshots VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)"
        return self._database.execute(query, *row, data).lastrowid or 0

    def add_automatic(self, set_name: str, snapshot: Snapshot) -> None:
        """Adds one for `rollback`, and thins out the older ones so that their spacing grows with their age."""
        if set_name not in self._automatic:
            query = "SELECT id, time FROM snapshots WHERE set_name = ? AND name ISNULL ORDER BY id"
            rows = self._database.execute(query, set_name).fetchall()
            self._automatic[set_name] = ([row[0] for row in rows], [row[1] for row in rows])
        ids, times = self._automatic[set_name]
        ids.append(self.insert(set_name, None, snapshot))
        times.append(snapshot.time)
        while len(ids) > min(max(_AUTOMATIC_COUNT[0], _AUTOMATIC_BYTES // snapshot.size), _AUTOMATIC_COUNT[1]):
            at = np.array(times)
            least_missed = 1 + int(np.argmin(np.abs(at[2:] - at[:-2]) / (np.abs(at[-1] - at[1:-1]) + 1e-3)))
            del times[least_missed]
            self._database.execute("DELETE FROM snapshots WHERE id = ?", ids.pop(least_missed))

    def erase_automatic(self, set_name: str) -> None:
        self._automatic.pop(set_name, None)
        self._database.execute("DELETE FROM snapshots WHERE set_name = ? AND name ISNULL", set_name)

    def after_failure(self) -> None:
        """A transaction was rolled back, so the cached ids and times may be wrong."""
        self._automatic.clear()

    def delete(self, set_name: str, name: str) -> None:
        if not self.has(set_name, name):
            raise self._unknown(set_name, name)
        with self._database.transaction():
            self._database.execute("DELETE FROM snapshots WHERE set_name = ? AND name = ?", set_name, name)
        self._database.shrink()

    def named(self, set_name: str, name: str) -> Snapshot:
        if snapshot := self._first("set_name = ? AND name = ?", set_name, name):
            return snapshot
        raise self._unknown(set_name, name)

    def before(self, set_name: str, moment: float) -> Snapshot:
        """Nothing is saved while nothing changes, so the newest save before a moment holds its values."""
        snapshot = self._first("set_name = ? AND name ISNULL AND time <= ? ORDER BY id DESC", set_name, moment)
        if snapshot and not is_foreign(snapshot.machine, self._machine):  # on a failing disk, those may remain
            return snapshot
        query = "SELECT min(time) FROM snapshots WHERE set_name = ? AND name ISNULL"
        (oldest,) = self._database.execute(query, set_name).fetchone()
        reach = "none yet" if oldest is None else f"the oldest is {time.time() - oldest:.1f} s old"
        raise Refused(f"set {quoted(set_name)} has no automatic save from that long ago; {reach}", "no_save")

    def listing(self, set_name: str) -> list[dict[str, Any]]:
        query = "SELECT name, time, steps FROM snapshots WHERE set_name = ? AND name NOTNULL ORDER BY id"
        rows = self._database.execute(query, set_name)
        return [{"name": name, "time": at, "steps": steps} for name, at, steps in rows]

    def automatic(self, set_name: str) -> list[Snapshot]:
        """Oldest first."""
        return self._read("set_name = ? AND name ISNULL ORDER BY id", set_name)

    def _first(self, condition: str, *arguments: Any) -> Snapshot | None:
        return next(iter(self._read(f"{condition} LIMIT 1", *arguments)), None)

    def _read(self, condition: str, *arguments: Any) -> list[Snapshot]:
        query = f"SELECT description, description_crc, data, crc, time, steps FROM snapshots WHERE {condition}"
        return [self._unpacked(*row) for row in self._database.execute(query, *arguments).fetchall()]

    def _unpacked(self, packed: bytes, packed_crc: int, data: bytes, crc: int, at: float, steps: int) -> Snapshot:
        description = wire.unpack(self._database.verified(packed, packed_crc))
        values = np.frombuffer(self._database.verified(data, crc), description["dtype"])
        uncertainty = Uncertainty(description["std"], description["correlation"]) if "std" in description else None
        return Snapshot(Layout(description["params"]), values, at, steps, uncertainty, description.get("machine"))

    def _unknown(self, set_name: str, name: str) -> Refused:
        names = listing(entry["name"] for entry in self.listing(set_name))
        return Refused(f"set {quoted(set_name)} has no snapshot {quoted(name)}; it has {names}", "unknown_snapshot")
