"""Whose state this is. Saved sets, snapshots and trip notes each name the machine that they were made on."""

import zlib

from adaptd.daemon.store.database import Database
from adaptd.protocol import long_messages, wire
from adaptd.protocol.errors import Invalid, quoted
from adaptd.schema.checked import Checked, Name


class _Named(Checked):
    machine: Name


def checked_machine(machine: str | None) -> str | None:
    try:
        return None if machine is None else _Named.check({"machine": machine}).machine
    except Invalid as error:
        raise Invalid(f"{error}, so {quoted(machine)} is none; name this robot, as by its serial number") from None


def is_foreign(saved_on: str | None, machine: str | None) -> bool:
    """Whether it was saved on another machine. State that names no machine counts as this one's."""
    return saved_on not in (None, machine)


def claim(database: Database, machine: str) -> None:
    """In a transaction. Names `machine` in each set and snapshot that names none, for when the store goes elsewhere."""
    for table, checksum in (("sets", "crc"), ("snapshots", "description_crc")):
        for (row,) in database.execute(f"SELECT rowid FROM {table}").fetchall():
            packed, crc = database.execute(
                f"SELECT description, {checksum} FROM {table} WHERE rowid = ?", row
            ).fetchone()
            # A damaged one stays as it is, to be refused when it is used.
            if (
                isinstance(packed, bytes)
                and zlib.crc32(packed) == crc
                and not (described := wire.unpack(packed)).get("machine")
            ):
                packed = long_messages.pack({**described, "machine": machine})
                update = f"UPDATE {table} SET description = ?, {checksum} = ? WHERE rowid = ?"
                database.execute(update, packed, zlib.crc32(packed), row)
