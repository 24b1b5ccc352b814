"""The tracker's work: from samples, through the model's observer, to the set."""

import math
import time
from collections import Counter
from typing import Any, NamedTuple

import numpy as np

from adaptd.client.opened import OpenedSet
from adaptd.client.tracking.model import Finding, Model, ModelFailed, Rows, Samples
from adaptd.client.tracking.pace import Pace
from adaptd.client.tracking.windows import Windows
from adaptd.client.values import Values
from adaptd.protocol.errors import AdaptdError, Refused, Unavailable
from adaptd.protocol.sections import SectionKind, find_section

COUNTERS = ("samples", "windows", "restarts", "failed", "skipped", "lost", "unsent")
_STANDS_FOR = 100  # windows that must go well before a trouble is no longer reported
_MOST_REPEATS = 100  # samples in a row that may lack an input, or share a stamp, before that is reported
_CHECKED, _MOST_UPSETS = 200, 8  # of so many samples, at most so many may restart the state or replace another
# Calls that are sent before waiting for an answer. Waiting after each would keep two cores busy, this process's and the
# engine's, for a millisecond at a time, and a control loop would find neither free.
_GROUP = 32


class Report(NamedTuple):
    counters: dict[str, Any]
    findings: list[Finding]


class Feeder:
    def __init__(self, model: Model, opened: OpenedSet, spare_s: float = math.inf, step_s: float = 0.0) -> None:
        """`step_s` is what a sample counts for on the steps clock, and 0 on the wall clock."""
        self._model, self._opened = model, opened
        self._observer = model.observer()
        self._observer.spare_s = spare_s
        self._step_s, self._pace = step_s, Pace(is_wall=not step_s)
        self._windows: Windows | None = None
        self._counts: Counter[str] = Counter()
        self._troubles: dict[str, tuple[Finding, int]] = {}  # by kind, with the window of the last time
        self._cpu_s, self._is_under_way, self._lost_in_a_row = 0.0, False, 0
        self._breaks = self._upsets = self._upsets_checked_at = 0
        self._unreachable: Unavailable | None = None

    def start(self, inputs: bytes, outputs: bytes) -> None:
        """Takes the first sample, for its sizes."""
        self._model.check(first := np.frombuffer(inputs).copy(), np.frombuffer(outputs).copy())
        self._windows, self._inputs = Windows(first.size), slice(1, 1 + first.size)

    def add(self, sample: bytes, added_at: float | None = None) -> bool:
        """Takes a stamp, inputs and outputs as float64, and on the wall clock the time at which they were added.

        Returns whether there is something new to report.
        """
        assert self._windows
        row = np.frombuffer(sample)
        self._counts["samples"] += 1
        if self._model.has_state:
            self._pace.add(float(row[0]), self._counts["samples"] * self._step_s if added_at is None else added_at)
        if self._model.needs_every_input and not np.isfinite(row[self._inputs]).all():
            self._counts["lost"] += 1
            self._lost_in_a_row += 1
            if self._lost_in_a_row % _MOST_REPEATS == 0:
                self._note("lost", "samples have inputs that are not finite; give every input in every sample")
            return self._lost_in_a_row % _MOST_REPEATS == 0
        self._lost_in_a_row = 0
        if pieces := self._windows.add(row):
            self._learn(pieces)
            self._check_stamps(self._windows.replaced)
        elif self._windows.repeats == _MOST_REPEATS:
            self._note("stamps", "the stamps stand still; give each sample its time in seconds")
        return bool(pieces) or self._windows.repeats == _MOST_REPEATS

    def expect_change(self, *names: str) -> None:
        """Sends the waiting samples first. After the announcement, they would teach the old values again."""
        self.flush()
        self._observer.expect_change()
        try:
            self._opened.expect_change(*names)
        except AdaptdError as error:
            self._note_unsent(0, error)

    def flush(self) -> None:
        if self._windows:
            self._learn(self._windows.take())

    def skip(self, samples: int) -> None:
        """That many samples are missing before the next one, because the work could not keep up."""
        self.flush()
        self._counts["skipped"] += samples
        self._restart()
        self._note("skipped", "the model is too slow to keep up, so samples are skipped; add fewer, or see status()")

    def report(self) -> Report:
        windows = self._counts["windows"]
        troubles = [finding for finding, window in self._troubles.values() if windows < window + _STANDS_FOR]
        counters = {**{name: self._counts[name] for name in COUNTERS}, "cpu_s": self._cpu_s}
        return Report(counters, troubles + self._pace.findings + self._observer.findings())

    def _note(self, kind: str, message: str) -> None:
        self._troubles[kind] = Finding(kind, message, float(self._counts[kind])), self._counts["windows"]

    def _check_stamps(self, replaced: int) -> None:
        if (samples := self._counts["samples"] - self._upsets_checked_at) >= _CHECKED:
            before, self._upsets = self._upsets, replaced + self._breaks
            self._upsets_checked_at += samples
            if self._upsets - before > _MOST_UPSETS * samples / _CHECKED:
                self._note("stamps", "the stamps often repeat, leap or go back; give the time of each measurement")

    def _restart(self) -> None:
        self._counts["restarts"] += self._is_under_way
        self._is_under_way = False
        self._observer.restart()

    def _learn(self, pieces: list[tuple[Samples, bool]]) -> None:
        started = time.thread_time()
        for samples, follows in pieces:
            if not follows:
                self._breaks += self._model.has_state
                self._restart()
            self._counts["windows"] += 1
            self._is_under_way = True
            values = np.array(_learned(self._opened.latest()), float)
            try:
                rows = self._observer.rows(samples, values)
            except Exception as error:  # whatever a user's model does must cost no more than this window
                self._counts["failed"] += 1
                self._note("failed", str(error) if isinstance(error, ModelFailed) else f"the model raised {error!r}")
                self._restart()
            else:
                self._send(rows)
        self._cpu_s += time.thread_time() - started

    def _send(self, rows: Rows) -> None:
        """Makes one call for each sample, since the learner gives each place in a call its own noise level."""
        opened, calls = self._opened, list(zip(*rows, strict=True))
        if self._unreachable and opened.latest().stale:  # asking would cost a timeout for every window
            self._note_unsent(len(calls), self._unreachable)
            return
        self._unreachable = None
        for first in range(0, len(calls), _GROUP):
            *others, last = calls[first : first + _GROUP]
            refused_before = opened.refused
            try:
                for call in others:
                    if not opened.observe(*call):
                        opened.fit(*call)
                opened.fit(*last)
            except AdaptdError as error:
                self._unreachable = error if isinstance(error, Unavailable) else None
                self._note_unsent(len(calls) - first, error)
                return
            if refused := opened.refused - refused_before:
                self._note_unsent(refused, opened.last_refusal)

    def _note_unsent(self, samples: int, error: AdaptdError | None) -> None:
        self._counts["unsent"] += samples
        if not (isinstance(error, Refused) and error.reason in ("frozen", "settling")):
            self._note("unsent", str(error))


def _learned(p: Values) -> np.ndarray:
    """The values to simulate with, which are never a trial's.

    The observer fits its noise levels to the errors at these values, so any trial would seem to have the usual loss.
    """
    if (candidate := p.candidate) is p and p.sections:
        layout_map, frame, _ = p.sections
        if own := find_section(frame, layout_map.sections_start, SectionKind.OWN_VALUES):
            return layout_map.vector(frame, own[1])[2]
    return candidate.values
