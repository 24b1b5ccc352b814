"""Who changed what: the newest entries, both those on disk and those not yet saved."""

from collections import deque
from itertools import islice
from threading import Lock
from typing import Any, NamedTuple

from adaptd.daemon.store.database import Database

HISTORY_ROWS = 10_000
NOTICED_CHANGE = "change"  # the action of an entry about the machine itself


class HistoryEntry(NamedTuple):
    time: float
    set: str
    who: str
    action: str
    detail: str


class History:
    """Any thread may `add`. The rest is for the store's thread."""

    def __init__(self, database: Database) -> None:
        self._database = database
        self._unsaved: deque[HistoryEntry] = deque(maxlen=HISTORY_ROWS)
        self._added = self._written = 0
        self._lock = Lock()

    @property
    def is_saved(self) -> bool:
        return not self._unsaved

    def add(self, entry: HistoryEntry) -> None:
        with self._lock:
            self._unsaved.append(entry)
            self._added += 1

    def write(self) -> None:
        """In a transaction. The entries count as unsaved until `committed`."""
        with self._lock:
            entries, self._written = list(self._unsaved), self._added
        for entry in entries:
            self._database.execute("INSERT INTO history VALUES (NULL, ?, ?, ?, ?, ?)", *entry)
        # Noticed changes have a limit of their own, so that a script's many commands cannot push them out.
        old = "DELETE FROM history WHERE id <= (SELECT max(id) FROM history) - ?2 AND action != ?1"
        self._database.execute(old, NOTICED_CHANGE, HISTORY_ROWS)
        if any(entry.action == NOTICED_CHANGE for entry in entries):
            beyond = "SELECT id FROM history WHERE action = ?1 ORDER BY id DESC LIMIT -1 OFFSET ?2"
            self._database.execute(f"DELETE FROM history WHERE id IN ({beyond})", NOTICED_CHANGE, HISTORY_ROWS)

    def committed(self) -> None:
        with self._lock:
            newer = islice(reversed(self._unsaved), self._added - self._written)
            self._unsaved = deque(list(newer)[::-1], HISTORY_ROWS)

    def newest(self, set_name: str | None, limit: int) -> list[dict[str, Any]]:
        query = "SELECT time, set_name, who, action, detail FROM history WHERE ?1 ISNULL OR set_name = ?1"
        rows = self._database.execute(f"{query} ORDER BY id DESC LIMIT ?2", set_name, limit).fetchall()
        with self._lock:
            unsaved = [entry for entry in self._unsaved if set_name in (None, entry.set)]
        return [HistoryEntry(*row)._asdict() for row in [*reversed(rows), *unsaved][-limit:]]
