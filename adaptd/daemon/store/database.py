"""Opens the store's file, and never changes one that is damaged. docs/protocol.md describes the format."""

import os
import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress
from pathlib import Path
from typing import Any

from adaptd.daemon.store.write_ahead_log import is_damaged, log_of
from adaptd.protocol.errors import AdaptdError, Refused, quoted

FORMAT = 3
FILE_NAME = "state.db"
_LOG_BYTES = 2**24  # a longer write-ahead log is cut back
_APPLICATION_ID = int.from_bytes(b"ADPT", "big")
# SQLite's messages for CANTOPEN, IOERR, BUSY and PERM. Python 3.10 does not pass the codes on.
_NOT_DAMAGE = ("unable to open database file", "disk I/O error", "database is locked", "access permission denied")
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
    description_crc INTEGER NOT NULL, description BLOB NOT NULL, crc INTEGER NOT NULL, data BLOB NOT NULL,
    UNIQUE (set_name, name)
);
CREATE TABLE history (
    id INTEGER PRIMARY KEY, time REAL NOT NULL, set_name TEXT NOT NULL, who TEXT NOT NULL, action TEXT NOT NULL,
    detail TEXT NOT NULL
);
"""
_COLUMNS = "SELECT m.name, c.name FROM sqlite_master m, pragma_table_info(m.name) c ORDER BY 1, 2"
# With exclusive locking, WAL needs no shared-memory file, for which a full disk would have no room.
_SETTINGS = f"""
PRAGMA locking_mode = EXCLUSIVE;
PRAGMA synchronous = FULL;
PRAGMA journal_size_limit = {_LOG_BYTES};
PRAGMA secure_delete = OFF;
"""


class StoreFailed(Refused):
    def __init__(self, message: str) -> None:
        super().__init__(message, "store")


class Database:
    """In memory where there is no folder. The file is only read until the first transaction."""

    def __init__(self, folder: Path | None) -> None:
        self.path = folder / FILE_NAME if folder else None
        self.name = os.fsencode(self.path or "memory").decode(errors="backslashreplace")  # valid UTF-8
        self._connection: sqlite3.Connection | None = None
        self._writing: os.stat_result | None = None  # the file that is open for writing

    def check(self) -> bool:
        """Whether there is a store to load. Raises if there is one that cannot be trusted."""
        if self.path is None:
            return False
        try:
            if not os.path.lexists(self.path):
                # SQLite would apply the old log to a new file.
                if log_of(self.path).exists():
                    raise self.damaged(f"it is missing, but {log_of(self.path).name} is there")
                return False
            with self.path.open("rb") as file:
                header = file.read(100)
            if int.from_bytes(header[68:72], "big") != _APPLICATION_ID:
                raise self.damaged("it is not an adaptd store")
            self._check_format(int.from_bytes(header[60:64], "big"))
            if is_damaged(log_of(self.path)):
                raise self.damaged(f"a checksum in {log_of(self.path).name} does not match")
            self._check_format(self.execute("PRAGMA user_version").fetchone()[0])
            if (verdict := self.execute("PRAGMA integrity_check(1)").fetchone()[0]) != "ok":
                raise self.damaged(" ".join(verdict.split()))
            with closing(_connect(":memory:", _SCHEMA)) as model:
                if self.execute(_COLUMNS).fetchall() != model.execute(_COLUMNS).fetchall():
                    raise self.damaged("its tables are not those of its format")
        except (OSError, sqlite3.Error, UnicodeDecodeError) as error:
            raise self.unreadable(error) from None
        return True

    def unreadable(self, error: Exception) -> AdaptdError:
        if isinstance(error, OSError) or str(error).startswith(_NOT_DAMAGE):
            return AdaptdError(f"{self.path} cannot be opened: {error}; mend that, or choose another --state")
        return self.damaged(quoted(error)[1:-1])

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
            self._connection = _open_for_reading(self.path)
        return self._connection.execute(query, arguments)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        if self.path and self._writing is None:
            self._open_for_writing(self.path)
        if (
            self.path
            and self._writing
            and not (self.path.exists() and os.path.samestat(self.path.stat(), self._writing))
        ):
            raise OSError('it was removed or replaced while in use; "adaptd export" the values, then restart')
        self.execute("BEGIN IMMEDIATE")
        assert self._connection
        with self._connection:
            yield
        # SQLite would cut a long log back in the next transaction, which may be the one that a freeze waits for.
        with suppress(OSError, sqlite3.Error):
            if self.path and log_of(self.path).stat().st_size > _LOG_BYTES:
                self.execute("PRAGMA wal_checkpoint(TRUNCATE)").fetchall()

    def touch(self) -> None:
        """The smallest possible write, which shows whether the disk works."""
        self.execute(f"PRAGMA user_version = {FORMAT}")

    def shrink(self) -> None:
        """Gives free pages back to the disk."""
        if self._connection and self._writing:
            self._connection.executescript("PRAGMA incremental_vacuum")

    def close(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = self._writing = None

    def _open_for_writing(self, path: Path) -> None:
        self.close()
        if not path.exists():
            _create(path)
        self._connection = _connect(f"{path.as_uri()}?mode=rw", f"{_SETTINGS} BEGIN IMMEDIATE; COMMIT;")
        # Rows of an older format stay readable. The new number keeps older releases from opening the file.
        if self.execute("PRAGMA user_version").fetchone()[0] < FORMAT:
            self.touch()
        self._writing = path.stat()


def _open_for_reading(path: Path | None) -> sqlite3.Connection:
    """Read-only, since even closing an ordinary connection writes, and a damaged store must stay as it is."""
    if path is None or not path.exists():
        return _connect(":memory:", _SCHEMA)
    # Neither way takes a lock; the daemon has one on the folder.
    how = "vfs=unix-none" if log_of(path).exists() else "immutable=1"
    return _connect(f"{path.as_uri()}?mode=ro&{how}", _SETTINGS)


def _connect(uri: str, script: str) -> sqlite3.Connection:
    connection = sqlite3.connect(uri, timeout=1, isolation_level=None, check_same_thread=False, uri=True)
    try:
        connection.executescript(script)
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
    _connect(draft.as_uri(), f"PRAGMA locking_mode = EXCLUSIVE; {_SCHEMA} PRAGMA journal_mode = WAL;").close()
    draft.replace(path)
    folder = os.open(path.parent, os.O_RDONLY)
    try:
        os.fsync(folder)
    finally:
        os.close(folder)
