"""Keeps one set's diagnosis up to date. docs/monitoring.md says what each finding takes."""

import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from adaptd.daemon.hosted import Capture
from adaptd.daemon.status import guard_reason
from adaptd.daemon.telemetry import collapse, limits, motion
from adaptd.daemon.telemetry.findings import Finding
from adaptd.daemon.telemetry.history import History, Window
from adaptd.daemon.telemetry.tally import Tally, arrays_of
from adaptd.daemon.telemetry.traffic import Traffic
from adaptd.optim.learner import Learner

_WINDOW_SECONDS, _WINDOW_STEPS = 0.45, 4  # looks are half a second apart, give or take
_EXPIRY = 30.0  # seconds without a new window, after which what was found of learning is dropped
_HOLDS = {"noise": 40, "loss_rising": 4, "rate_collapsed": 4}  # windows that a finding outlasts its evidence by
_NEGLIGIBLE_LOSS = 1e-6  # of the first


class Epoch(NamedTuple):
    """What an operator's command changes. Evidence from before one says nothing about after it."""

    learner: Learner
    moved_at: int
    frozen: bytes

    @classmethod
    def of(cls, capture: Capture) -> "Epoch":
        state = capture.state
        return cls(capture.learner, int(state.record("stamps")["moved_at"]), state.tallies["frozen_count"].tobytes())


class Diagnosis:
    def __init__(self, capture: Capture, now: float, from_init: bool) -> None:
        """`from_init`: the first tally will count from the set's creation."""
        self._epoch, self._traffic = Epoch.of(capture), Traffic(now)
        self._history = History(capture.learner)
        if not from_init:
            self._history.restart(self._values(capture))
        self._spikes = collapse.Spikes(len(capture.state.tallies))
        self._unjudged: Tally | None = None
        self._window: Tally | None = None
        self._window_at, self._first_loss = now, 0.0
        self._held: dict[tuple[str, str | None], tuple[Finding, int]] = {}
        self._of_traffic: list[Finding] = []
        self._published: tuple[Epoch, list[Finding], list[Finding]] = (self._epoch, [], [])

    def findings(self, capture: Capture) -> list[dict[str, Any]]:
        """Any thread may call it. `capture` may be newer than the last update."""
        epoch, of_traffic, of_learning = self._published
        found = [*_tripped(capture), *of_traffic, *(of_learning if epoch == Epoch.of(capture) else [])]
        return [finding.table(capture.name) for finding in found]

    def update(self, capture: Capture, tally: Tally, now: float) -> None:
        commanded = Epoch.of(capture) != self._epoch
        self._unjudged = self._unjudged.plus(tally) if self._unjudged else tally
        if self._unjudged.seconds >= _WINDOW_SECONDS or commanded:
            self._of_traffic, self._unjudged = self._traffic.findings(capture, self._unjudged, now), None
        if commanded:
            self._restart(capture)
        elif tally.inputs or self._window:
            self._learn_from(capture, tally, now)
        if now - self._window_at > _EXPIRY:
            self._held = {}
        self._published = (self._epoch, self._of_traffic, [finding for finding, _ in self._held.values()])

    def _restart(self, capture: Capture) -> None:
        if capture.learner is not self._epoch.learner:
            self._history = History(capture.learner)
        self._history.restart(self._values(capture))
        self._epoch, self._window, self._held = Epoch.of(capture), None, {}

    def _learn_from(self, capture: Capture, tally: Tally, now: float) -> None:
        spec = capture.learner.spec
        window = self._window = self._window.plus(tally) if self._window else tally
        seconds = max(window.seconds, window.inputs / spec.rate_hz if spec.clock == "steps" else 0.0)
        if seconds < _WINDOW_SECONDS or window.steps < _WINDOW_STEPS:
            return
        self._history.add(Window(seconds, window, self._values(capture)))
        self._window, self._window_at = None, now
        self._first_loss = self._first_loss or abs(window.loss or 0.0)
        held = {key: (finding, left - 1) for key, (finding, left) in self._held.items() if left}
        found = {(f.code, f.param): (f, _HOLDS.get(f.code, 0)) for f in self._judge(capture, window)}
        self._held = held | found

    def _judge(self, capture: Capture, window: Tally) -> Iterator[Finding]:
        history = self._history
        yield from collapse.schedule_ended(capture)
        if stretch := history.last(2.8, 20):
            yield from limits.pinned(history, stretch)
            yield from limits.rate_limited(history, stretch)
            yield from motion.oscillating(history, stretch)
        if history.spec.optimizer.name in collapse.NORMALISING and (lr := capture.state.progress["lr"]):
            rates = capture.learner.estimator.effective_lr(capture.learner, arrays_of(capture), history.selection.where)
            gains = rates / (lr * history.scale)  # times a gradient, the step as a share of `lr * scale`
            self._spikes.note(history, window, capture)
            yield from self._spikes.findings(history, gains)
            if stretch and len(stretch.windows) < 2:
                stretch = history.last(2.8, 20, 2)
            if stretch:
                yield from collapse.decayed(history, stretch, gains, self._spikes.remembered)
        yield from motion.noise(history)
        yield from motion.loss_rising(history, _NEGLIGIBLE_LOSS * self._first_loss)

    def _values(self, capture: Capture) -> np.ndarray:
        return arrays_of(capture).arrays["estimate"][self._history.selection.where].astype(float)


def _tripped(capture: Capture) -> Iterator[Finding]:
    if reason := guard_reason(capture.state):
        message = (
            f"the guard has tripped: {reason}, so the set went back to its last good values and is frozen; "
            "find the cause (often lr, or the gradient's sign), "
            f'then run "adaptd resume {shlex.quote(capture.name)} --clear-guard"'
        )
        yield Finding("guard_tripped", message, "guard")
