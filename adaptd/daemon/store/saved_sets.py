"""A set's settings and state in the store.

The state is stored as the block that the engine copied. The description beside it names every part and field
of that block, so a later release reads it by name whatever its own layout is.
"""

import zlib
from typing import NamedTuple

from adaptd.daemon.hosting.jobs import Capture
from adaptd.daemon.store import format_1
from adaptd.daemon.store.database import Database
from adaptd.optim.estimators import format_2
from adaptd.optim.state.described import described_parts, parts_in
from adaptd.optim.state.parts import Arrays
from adaptd.protocol import long_messages, wire
from adaptd.protocol.errors import Invalid
from adaptd.schema.sets import SetSpec

_PART_BYTES = 2**18  # SQLite's copies of a part stay in the cache, and it skips the pages of an unchanged one


class SavedSet(NamedTuple):
    name: str
    origin: str
    declared: SetSpec
    spec: SetSpec  # with live changes
    state: Arrays
    machine: str | None  # that it was saved on


def write_description(
    database: Database, capture: Capture, declared: SetSpec, origin: str, machine: str | None
) -> None:
    spec = capture.learner.spec
    description = long_messages.pack(
        {
            "origin": origin,
            "machine": machine,
            "declared": declared.table(),
            "spec": None if spec is declared else spec.table(),
            "parts": described_parts(capture.learner.state_layout),
        }
    )
    database.execute("DELETE FROM states WHERE name = ?", capture.name)
    database.execute(
        "INSERT INTO sets VALUES (?1, ?2, ?3) ON CONFLICT (name) DO UPDATE SET crc = ?2, description = ?3",
        *(capture.name, zlib.crc32(description), description),
    )


def write_state(database: Database, capture: Capture) -> None:
    block = capture.state.block.data
    for part, start in enumerate(range(0, len(block), _PART_BYTES)):
        data = block[start : start + _PART_BYTES]
        database.execute(
            "INSERT INTO states VALUES (?1, ?2, ?3, ?4) ON CONFLICT (name, part) DO UPDATE SET crc = ?3, data = ?4",
            *(capture.name, part, zlib.crc32(data), data),
        )


def erase(database: Database, name: str) -> None:
    for table in ("sets", "states"):
        database.execute(f"DELETE FROM {table} WHERE name = ?", name)


def names(database: Database) -> list[str]:
    if database.execute("SELECT 1 FROM states WHERE name NOT IN (SELECT name FROM sets)").fetchall():
        raise database.damaged("a set's state has no description")
    return [name for (name,) in database.execute("SELECT name FROM sets ORDER BY rowid")]


def read(database: Database, name: str) -> SavedSet:
    row = database.execute("SELECT description, crc FROM sets WHERE name = ?", name).fetchone()
    parts = database.execute("SELECT data, crc FROM states WHERE name = ? ORDER BY part", name)
    block = b"".join(database.verified(*part) for part in parts)
    description = wire.unpack(database.verified(*row or (None, 0)))
    if len(block) != max(stop for _, stop, _ in (description.get("parts") or description["arrays"]).values()):
        raise database.damaged(f"the state of set {name!r} is incomplete")
    try:
        declared = SetSpec.check(description["declared"])
        spec = SetSpec.check(description["spec"]) if description["spec"] else declared
    except Invalid as error:
        raise database.damaged(f"set {name!r}: {error}") from None
    arrays = (
        parts_in(block, description["parts"]) if "parts" in description else format_1.parts(description, block, spec)
    )
    return SavedSet(
        name, description["origin"], declared, spec, Arrays(format_2.upgraded(arrays, spec)), description.get("machine")
    )
