"""The `dump` and `inputs` requests. It also records each history entry, and saves what led to a guard's trip."""

import logging
from concurrent.futures import Executor
from contextlib import suppress
from pathlib import Path

from adaptd.daemon.control.handlers import Caller, handles
from adaptd.daemon.control.replies import Answer, Reply
from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.hosting.registry import Registry
from adaptd.daemon.recorder import trips
from adaptd.daemon.recorder.excerpts import NOW, OLDEST, take_excerpt
from adaptd.daemon.security.keyring import Grant, Keyring
from adaptd.daemon.store.history import HistoryEntry
from adaptd.engine.contents import packed
from adaptd.engine.engine import Job
from adaptd.engine.records import JobKind
from adaptd.native.memory import address_of
from adaptd.protocol.errors import AdaptdError, Refused, quoted
from adaptd.protocol.keys import Role
from adaptd.schema import recordings, requests

log = logging.getLogger("adaptd")

PAGING_INTERVAL = 0.5
_LONGEST_REPLY = 64 * 2**20  # once a reply is this long, the other sets wait for the next request


class Recorder:
    def __init__(
        self, registry: Registry, keyring: Keyring | None, state: Path | None, reader: Executor, writer: Executor
    ) -> None:
        """`reader` serves clients, and `writer` saves trips, so that a slow disk makes no gap in a stream."""
        self._registry, self._keyring, self._state = registry, keyring, state
        self._reader, self._writer = reader, writer
        self._unsaved_trips: set[HostedSet] = set()

    def page_in(self) -> None:
        for hosted in self._registry.all():
            if hosted.ring:
                hosted.ring.stay_ahead()

    def note(self, entry: HistoryEntry) -> None:
        """Any thread may call it."""
        hosted = self._registry.find(entry.set)
        if not (hosted and hosted.ring):
            return
        content = packed({"who": entry.who, "action": entry.action, "detail": entry.detail})
        with suppress(AdaptdError):  # the engine has died, which is reported elsewhere
            hosted.engine.run(
                [Job(JobKind.NOTE, hosted.set_id, content=address_of(content), content_bytes=content.size)]
            )
        if entry.action == "trip" and self._state and hosted not in self._unsaved_trips:
            self._unsaved_trips.add(hosted)
            self._writer.submit(self._save_trip, hosted, self._state / trips.FOLDER_NAME)

    @handles(Role.NODE)
    def dump(self, request: requests.OfSet, caller: Caller) -> Answer:
        hosted = self._registry.get(request.set)
        return self._reader.submit(lambda: take_excerpt(hosted, OLDEST, True, self._grants()))

    @handles(Role.NODE)
    def inputs(self, request: recordings.Inputs, caller: Caller) -> Answer:
        return self._reader.submit(self._since_cursors, request)

    def _since_cursors(self, request: recordings.Inputs) -> Reply:
        sets, grants, found, total = self._registry.all(), self._grants(), {}, 0
        for hosted in sets:
            if not hosted.ring:
                continue
            cursor, written = (request.cursors or {}).get(hosted.name), hosted.ring.written
            if cursor and cursor.set_id == hosted.set_id and cursor.position <= written:
                start = cursor.position
            else:
                start = NOW if request.cursors is None else OLDEST
            if (start == written and not request.last) or (total > _LONGEST_REPLY and not request.last):
                continue
            with suppress(Refused):  # it has just been deleted
                excerpt = found[hosted.name] = take_excerpt(hosted, start, request.last, grants)
                excerpt["gap"] |= cursor is not None and start == OLDEST
                total += len(excerpt["entries"])
        return {"sets": found, "unrecorded": [hosted.name for hosted in sets if not hosted.ring]}

    def _save_trip(self, hosted: HostedSet, folder: Path) -> None:
        self._unsaved_trips.discard(hosted)
        try:
            path = trips.save_trip(folder, hosted.name, take_excerpt(hosted, OLDEST, True, self._grants()))
        except (OSError, AdaptdError) as error:
            log.error("what led to the trip of set %s could not be saved: %s", quoted(hosted.name), error)
        else:
            log.warning('"adaptd replay %s" shows what led to the trip of set %s', path, quoted(hosted.name))

    def _grants(self) -> dict[str, Grant]:
        return self._keyring.grants() if self._keyring else {}
