"""Opening the store's file without ever harming it. docs/saved-state.md describes the format."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from adaptd.protocol.errors import AdaptdError, Refused

FORMAT = 1
FILE_NAME = "state.db"
_APPLICATION_ID = int.from_bytes(b"ADPT", "big")
_SCHEMA = f"""
PRAGMA auto_vacuum = INCREMENTAL;
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {FORMAT};
CREATE TABLE sets (name TEXT PRIMARY KEY, crc INTEGER NOT NULL, description BLOB NOT NULL);
CREATE TABLE states (
    name TEXT NOT NULL, part INTEGER NOT NULL, crc INTEGER NOT NULL, data BLOB NOT NULL, PRIMARY KEY (name, part)
);
CREATE TABLE snapshots (
    id INTEGER PRIMARY KEY, set_name TEXT NOT NULL, name TEXT, time REAL NOT NULL, steps INTEGER NOT NULL,
    bytes INTEGER NOT NULL, crc INTEGER NOT NULL, data BLOB NOT NULL, UNIQUE (set_name, name)
);
CREATE TABLE history (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, set_name TEXT NOT NULL, who TEXT NOT NULL, action TEXT NOT NULL,
    detail TEXT NOT NULL
);
"""


class StoreFailed(Refused):
    def __init__(self, message: str) -> None:
        super().__init__(message, "store")


class Database:
    """In memory where there is no folder."""

    def __init__(self, folder: Path | None) -> None:
        self.path = folder / FILE_NAME if folder else None
        self._connection: sqlite3.Connection | None = None

    def check(self) -> bool:
        """Whether there is a store to load. Raises if there is one that cannot be trusted."""
        if self.path is None or not self.path.exists():
            return False
        try:
            # Before SQLite opens it, which could write to it.
            with self.path.open("rb") as file:
                header = file.read(100)
            if int.from_bytes(header[68:72], "big") != _APPLICATION_ID:
                raise self.damaged("it is not an adaptd store")
            self._check_format(int.from_bytes(header[60:64], "big"))
            self._check_format(self.execute("PRAGMA user_version").fetchone()[0])
            if (verdict := self.execute("PRAGMA quick_check(1)").fetchone()[0]) != "ok":
                raise self.damaged(" ".join(verdict.split()))
        except (OSError, sqlite3.OperationalError) as error:
            raise AdaptdError(f"{self.path} cannot be opened: {error}; mend that, or choose another --state") from None
        except (sqlite3.DatabaseError, UnicodeDecodeError) as error:
            raise self.damaged(str(error)) from None
        return True

    def _check_format(self, found: int) -> None:
        if found > FORMAT:
            raise AdaptdError(
                f"{self.path} has format {found}, from a newer adaptd, and this one reads {FORMAT}; it was left as it "
                "is. Upgrade adaptd, or choose another --state"
            )
        if found < 1:
            raise self.damaged("it has no format version")

    def damaged(self, how: str) -> StoreFailed:
        return StoreFailed(
            f"{self.path} is damaged ({how}), and was left as it is. Put back a copy of its folder, or move the "
            "folder aside to start again from the config's values"
        )

    def verified(self, data: Any, crc: int) -> bytes:
        """SQLite notices damage to its own structure, but not to a value."""
        if not isinstance(data, bytes) or zlib.crc32(data) != crc:
            raise self.damaged("a checksum does not match")
        return data

    def execute(self, query: str, *arguments: Any) -> sqlite3.Cursor:
        if self._connection is None:
            self._connection = self._connect()
        return self._connection.execute(query, arguments)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        self.execute("BEGIN IMMEDIATE")
        assert self._connection
        with self._connection:
            yield

    def close(self) -> None:
        if self._connection:
            self._connection.close()
            self._connection = None

    def _connect(self) -> sqlite3.Connection:
        if self.path and not self.path.exists():
            _create(self.path)
        connection = sqlite3.connect(self.path or ":memory:", timeout=1, isolation_level=None, check_same_thread=False)
        try:
            # Exclusive locking spares WAL its shared-memory file, for which a full disk has no room.
            connection.executescript(
                _SCHEMA
                if self.path is None
                else "PRAGMA locking_mode = EXCLUSIVE; PRAGMA synchronous = FULL; PRAGMA journal_size_limit = 16777216;"
            )
            connection.execute("PRAGMA secure_delete = OFF")
        except BaseException:
            connection.close()
            raise
        return connection


def _create(path: Path) -> None:
    """Whole or not at all, so that an empty or partial file can only mean damage."""
    draft = path.with_suffix(".new")
    for leftover in path.parent.glob(f"{draft.name}*"):
        leftover.unlink()
    draft.touch(0o600)
    connection = sqlite3.connect(draft)
    try:
        connection.executescript(f"PRAGMA locking_mode = EXCLUSIVE; {_SCHEMA} PRAGMA journal_mode = WAL;")
    finally:
        connection.close()
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
