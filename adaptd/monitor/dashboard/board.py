"""Collects telemetry for the dashboard, and gives each page the part that it asks for."""

import base64
import math
import threading
import time
from concurrent.futures import Executor, Future
from contextlib import suppress
from typing import Any, NamedTuple

from adaptd.client.client import Client
from adaptd.client.telemetry import Message, Telemetry
from adaptd.display.finite import finite
from adaptd.display.values import subscript
from adaptd.monitor import wording
from adaptd.monitor.dashboard.events import EventLog
from adaptd.monitor.tracks import SUMMARY, Track, Tracks, is_summarised, lines
from adaptd.protocol.errors import AdaptdError

PARAMS_PER_PAGE = 6
_SECONDS = 600  # of telemetry that a page can show
_HISTORY_ENTRIES = 10_000
_MATCHES_NAMED = 3  # parameters of one set that the list names


class Latest(NamedTuple):
    """The state of the connection, and the newest telemetry. It is never changed, so any thread may read it."""

    state: str
    problem: str | None
    daemon: Message
    sets: dict[str, Message]


class Board:
    """It dates everything by this process's monotonic clock, since a robot's clock can be wrong, or jump."""

    def __init__(self, telemetry: Telemetry, client: Client, asker: Executor) -> None:
        """`asker` makes the requests to the daemon's store, so that a slow disk holds up no page and no telemetry."""
        self._telemetry, self._client, self._asker = telemetry, client, asker
        self._reading_history: Future[None] | None = None
        self.latest = Latest(telemetry.state, telemetry.problem, {}, {})
        self._lock = threading.Lock()
        self._tracks = Tracks(_SECONDS, rows_per_second=5, first_params=2 * PARAMS_PER_PAGE)
        self._events = EventLog()
        self._heard: float | None = None

    def follow(self, stop: threading.Event) -> None:
        telemetry = self._telemetry
        while not stop.is_set():
            try:
                message = telemetry.receive(0.2)
            except AdaptdError as error:
                self.latest = self.latest._replace(state="refused", problem=str(error))
                stop.wait(1.0)
                continue
            with self._lock:
                if message:
                    self._heard = time.monotonic()
                    self._events.note(message, self._heard)
                    self._tracks.note(message, self._heard)
                self.latest = Latest(telemetry.state, telemetry.problem, telemetry.daemon, telemetry.sets)

    def view(self, wanted: str | None, find: str, page: int, since: float, sought: str) -> dict[str, Any]:
        """The list of sets, and one of them with its tracks after `since`. With no set named, the first.

        `find` picks that set's parameters. The list names each set's parameters that match `sought`.
        """
        with self._lock:
            latest, now = self.latest, time.monotonic()
            name = wanted or next(iter(latest.sets), None)
            shown = self._set(name, find, page, max(since, now - _SECONDS), now) if name in latest.sets else None
            view = {
                "now": now,
                "state": latest.state,
                "problem": latest.problem,
                "silence": self._heard and now - self._heard,
                "endpoint": self._telemetry.endpoint,
                "machine": latest.daemon.get("machine"),
                "diagnosis": _graded(latest.daemon.get("diagnosis", [])),
                "sets": [_listed(entry, sought) for entry in latest.sets.values()],
                "set": shown,
            }
        return finite(view)

    def saves(self, name: str, params: list[str]) -> "Future[dict[str, Any]]":
        """The automatic saves of these parameters, with a number for each line that is drawn, or else a "problem"."""
        return self._asker.submit(self._read_saves, name, params[:PARAMS_PER_PAGE])

    def _read_saves(self, name: str, params: list[str]) -> dict[str, Any]:
        if self.latest.state != "live":
            return {"problem": "the daemon does not answer"}
        try:
            reply = self._client.request("snapshots", set=name, saves_of=params)
        except AdaptdError as error:
            return {"problem": str(error)}
        offset = time.monotonic() - reply["time"]
        drawn = {
            param: [
                {"at": save["time"] + offset, "value": lines(save["value"]), "std": lines(save["std"])}
                for save in sorted(saves, key=lambda save: save["time"])
            ]
            for param, saves in reply["saves"].items()
        }
        return finite({"params": drawn})

    def _read_history(self, name: str, run: str | None) -> None:
        with suppress(AdaptdError):  # the next view tries again
            history = self._client.request("history", set=name, limit=_HISTORY_ENTRIES)["history"]
            with self._lock:
                if run == self._events.run:
                    self._events.take_history(name, history)

    def _set(self, name: Any, find: str, page: int, since: float, now: float) -> dict[str, Any]:
        entry = self.latest.sets[name]
        found = _matching(entry, find)
        pages = max(1, math.ceil(len(found) / PARAMS_PER_PAGE))
        page = min(max(page, 0), pages - 1)
        params = []
        for param in found[page * PARAMS_PER_PAGE :][:PARAMS_PER_PAGE]:
            state = entry["params"][param]
            track = self._tracks.of_param(name, param, state, now)
            params.append({**_described(state), "name": param, "track": _encoded(track, since)})
        is_reading = self._reading_history and not self._reading_history.done()
        if self.latest.state == "live" and not (self._events.has_history(name) or is_reading):
            self._reading_history = self._asker.submit(self._read_history, name, self._events.run)
        events, left_out = self._events.of_set(name)
        return {
            **entry,
            "params": params,
            "paged": len(entry["params"]) > PARAMS_PER_PAGE,
            "page": page,
            "pages": pages,
            "track": _encoded(self._tracks.of_set(name), since),
            "events": events,
            "events_left_out": left_out,
            "diagnosis": _graded(entry["diagnosis"]),
            "notes": [note._asdict() for note in wording.notes(entry)],
            "refusals": wording.refusals(entry["refused"]),
            "held_back": wording.held_back(entry),
        }


def _encoded(track: Track, since: float) -> dict[str, Any]:
    """The rows go as little-endian doubles in base64, since JSON has no NaN or infinity."""
    rows = base64.b64encode(track.rows(since).astype("<f8").tobytes()).decode()
    return {"id": track.id, "columns": track.columns, "rows": rows}


def _graded(findings: list[Message]) -> list[Message]:
    """The findings, each with its urgency, the gravest first."""
    graded = [{**finding, "urgency": wording.urgency([finding])} for finding in findings]
    return sorted(graded, key=lambda finding: -finding["urgency"])


def _matching(entry: Message, text: str) -> list[str]:
    """The set's parameters that have `text` in their names. One of that very name comes first."""
    text = text.casefold()
    return sorted(
        (name for name in entry["params"] if text in name.casefold()), key=lambda name: name.casefold() != text
    )


def _listed(entry: Message, sought: str) -> dict[str, Any]:
    return {
        "matches": _matching(entry, sought)[:_MATCHES_NAMED] if sought else [],
        **{key: entry[key] for key in ("name", "activity", "shadow", "steps_per_s")},
        "codes": list(dict.fromkeys(finding["code"] for finding in _graded(entry["diagnosis"]))),
        "urgency": wording.urgency(entry["diagnosis"]),
    }


def _described(state: Message) -> dict[str, Any]:
    shape, summarised = state["shape"], is_summarised(state)
    kept = ("shape", "unit", "frozen", "frozen_count", "at_bound", "at_rate", "sampled", "alarm")
    return {
        **{key: state[key] for key in kept},
        "summarised": summarised,
        "labels": list(SUMMARY) if summarised else [subscript(shape, line) for line in range(math.prod(shape))],
        "lows": lines(state["min"]),
        "highs": lines(state["max"]),
        "has_std": "std" in state,
        "has_candidate": "candidate" in state,
        "unidentified": lines(state.get("unidentified", [])),
    }
