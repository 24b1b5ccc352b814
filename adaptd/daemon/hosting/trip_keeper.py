"""Writes a note of each guard's trip while the engine waits, and repeats the noted trips at the next start."""

import logging
import os

from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.hosting.status import guard_reason
from adaptd.daemon.store.saver import Saver
from adaptd.daemon.store.trip_notes import TripNote, TripNotes
from adaptd.protocol.errors import quoted
from adaptd.protocol.layout import mismatch

log = logging.getLogger("adaptd")


class TripKeeper:
    """Make it before any client can reach the sets, and give `run` a thread of its own."""

    def __init__(self, registry: Registry, saver: Saver, notes: TripNotes) -> None:
        self._registry, self._saver, self._notes = registry, saver, notes
        for note in notes.read_all():
            if note.name not in registry.dormant:  # a dormant set's note is kept until a config has the set again
                self._repeat(note)
                saver.save_soon(note.name)
        self._bell, self._is_stopping = os.eventfd(0, os.EFD_CLOEXEC), False
        for engine in registry.engines:
            engine.ring_on_trips(self._bell)

    def run(self) -> None:
        while not self._is_stopping:
            os.eventfd_read(self._bell)
            for engine in self._registry.engines:
                engine.note_trips(self._note)

    def stop(self) -> None:
        """Call it only once the engines take no more input, since they wait for this thread at a trip."""
        self._is_stopping = True
        os.eventfd_write(self._bell, 1)

    def close(self) -> None:
        os.close(self._bell)

    def _note(self, set_id: int) -> None:
        for hosted in self._registry.all():
            if hosted.set_id == set_id and (learner := hosted.tripped_learner()) and learner.spec.persist:
                try:
                    self._notes.write(hosted.name, learner)
                except OSError as error:
                    log.error("the trip of set %s is lost if the daemon dies now: %s", quoted(hosted.name), error)
                self._saver.save_soon(hosted.name)

    def _repeat(self, note: TripNote) -> None:
        hosted = self._registry.find(note.name)
        if hosted and hosted.spec.persist and not hosted.learner.state.is_tripped:
            noted, params = note.layout.fields, hosted.spec.params
            values = {
                name: noted[name].of(note.values)
                for name, field in hosted.spec.layout.fields.items()
                if params[name].persist and not mismatch(name, noted.get(name), field)
            }
            hosted.restore_trip(note.trip, values)
            self._saver.record(hosted.name, "guard", "trip", guard_reason(hosted.learner.state) or "")
