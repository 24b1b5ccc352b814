"""A file for each guard's trip that the store does not have yet, so that a kill cannot undo the trip.

The engine shows a trip to nobody until its note is written. That is quick, since a note is not flushed to the disk:
Linux keeps it when the process dies. The set's next save makes it needless.
"""

import hashlib
import os
import threading
import zlib
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from adaptd.daemon.store.machines import is_foreign
from adaptd.optim.guard.trips import TRIP
from adaptd.optim.learner import Learner
from adaptd.protocol import wire
from adaptd.protocol.layout import Layout

_PREFIX = "state.trip-"
_CHECKSUM_BYTES = 4


class TripNote(NamedTuple):
    name: str
    trip: np.ndarray  # one TRIP record
    layout: Layout
    values: np.ndarray  # that the set went back to


class TripNotes:
    """One thread writes them, and the store's thread removes them."""

    def __init__(self, folder: Path, machine: str | None) -> None:
        self._folder, self._machine, self._lock = folder, machine, threading.Lock()
        self._tokens: dict[str, object] = {}  # by set, for each note that exists; a new note has a new one

    def read_all(self) -> list[TripNote]:
        """At start-up. A note that is not whole was never finished, so nobody has seen its trip.

        Those are dropped, as are another machine's.
        """
        notes = []
        for path in sorted(self._folder.glob(f"{_PREFIX}*")):
            content = memoryview(path.read_bytes())
            is_whole = content[:_CHECKSUM_BYTES] == _checksum(message := content[_CHECKSUM_BYTES:]) and message
            if is_whole and not is_foreign((note := wire.unpack(message)).get("machine"), self._machine):
                notes.append(_note_from(note))
                self._tokens[notes[-1].name] = object()
            else:
                with suppress(OSError):
                    path.unlink()
        return notes

    def write(self, name: str, learner: Learner) -> None:
        trip, fields = learner.state.record("trip"), learner.spec.layout.fields
        message = wire.pack(
            {
                "set": name,
                "machine": self._machine,
                "trip": {key: trip[key].item() for key in TRIP.names or ()},
                "params": [(param, field.shape, field.unit) for param, field in fields.items()],
                "values": learner.state.goal,
            }
        )
        with self._lock:
            self._tokens[name] = object()
            with open(self._path(name), "wb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.writelines((_checksum(message), message))

    def present(self, names: Iterable[str]) -> dict[str, object]:
        """Call it before those sets are captured for a save, and give the result to `remove` after the save."""
        return {name: token for name in names if (token := self._tokens.get(name))}

    def remove(self, saved: dict[str, object]) -> None:
        for name, token in saved.items():
            with self._lock:
                if self._tokens[name] is token:
                    self._path(name).unlink(missing_ok=True)
                    del self._tokens[name]
        if saved:  # or a power cut could bring back a trip that has been cleared since
            folder = os.open(self._folder, os.O_RDONLY)
            try:
                os.fsync(folder)
            finally:
                os.close(folder)

    def _path(self, name: str) -> Path:
        return self._folder / f"{_PREFIX}{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def _checksum(message: bytes | memoryview) -> bytes:
    return zlib.crc32(message).to_bytes(_CHECKSUM_BYTES, "little")


def _note_from(message: dict[str, Any]) -> TripNote:
    trip = np.array([tuple(message["trip"].get(key, 0) for key in TRIP.names or ())], TRIP)
    return TripNote(message["set"], trip, Layout(message["params"]), message["values"])
