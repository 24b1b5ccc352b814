"""Keeps one set's diagnosis up to date. docs/monitoring.md says what each finding takes."""

import shlex
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from adaptd.daemon.hosting.jobs import Capture
from adaptd.daemon.hosting.status import guard_reason, mode_of
from adaptd.daemon.telemetry.diagnosing import motion, stalls
from adaptd.daemon.telemetry.diagnosing.alarms import Alarms
from adaptd.daemon.telemetry.diagnosing.findings import Finding
from adaptd.daemon.telemetry.diagnosing.traffic import Spikes, Traffic, waits_for_motion
from adaptd.daemon.telemetry.diagnosing.windows import Window, Windows
from adaptd.daemon.telemetry.measuring.tally import Tally, seconds_of
from adaptd.optim.learner import Learner

_WINDOW_SECONDS, _WINDOW_STEPS = 0.45, 4  # a window's least length; sets are sampled about every 0.5 s
_EXPIRY = 30.0  # seconds without a new window, after which the findings about learning are dropped
_MISFIT = 0.5  # the share of recent blocks of rows that the values do not explain
_HOLDS = {"loss_rising": 4, "rate_collapsed": 4}  # windows for which a finding stays after its evidence ends


class Epoch(NamedTuple):
    """Changes with each command and each noticed change of the plant. Evidence from an earlier epoch is dropped."""

    learner: Learner
    moved_at: int
    frozen: bytes
    changes: int

    @classmethod
    def of(cls, capture: Capture) -> "Epoch":
        state = capture.state
        moved_at, changes = int(state.record("stamps")["moved_at"]), int(state.progress["changes"])
        return cls(capture.learner, moved_at, state.tallies["frozen_count"].tobytes(), changes)


class Diagnosis:
    def __init__(self, capture: Capture, now: float, from_init: bool) -> None:
        """`from_init`: the first tally will count from the set's creation."""
        self._epoch, self._traffic = Epoch.of(capture), Traffic(now)
        self._windows = Windows(capture.learner)
        if not from_init:
            self._windows.restart(self._values(capture))
        self._baseline = stalls.Baseline(len(capture.state.tallies))
        self._jumps, self._spikes, self.alarms = motion.Jumps(), Spikes(), Alarms()
        self._unjudged: Tally | None = None
        self._window: Tally | None = None
        self._window_at = now
        self._held: dict[tuple[str, str | None], tuple[Finding, int]] = {}
        self._of_traffic: list[Finding] = []
        self._published: tuple[Epoch, list[Finding], list[Finding]] = (self._epoch, [], [])

    def verdict(self, capture: Capture) -> dict[str, Any]:
        """Any thread may call it. `capture` may be newer than the last update."""
        epoch, lasting, of_learning = self._published
        return verdict(
            capture, self._traffic.activity(capture), lasting + (of_learning if epoch == Epoch.of(capture) else [])
        )

    def update(self, capture: Capture, tally: Tally, now: float) -> None:
        epoch = Epoch.of(capture)
        is_new_epoch, seconds = epoch != self._epoch, seconds_of(capture, tally)
        jumping = self._jumps.findings(epoch.changes - self._epoch.changes, seconds)
        self._unjudged = self._unjudged.plus(tally) if self._unjudged else tally
        if self._unjudged.seconds >= _WINDOW_SECONDS or is_new_epoch:
            self._of_traffic, self._unjudged = self._traffic.findings(capture, self._unjudged, now), None
        if is_new_epoch:
            self._restart(capture)
        elif (tally.inputs or self._window) and not waits_for_motion(capture, tally):
            self._learn_from(capture, tally, now)
        if now - self._window_at > _EXPIRY:
            self._held = {}
        lasting = [*self.alarms.update(capture, seconds), *self._of_traffic, *self._spikes.findings(tally, seconds)]
        self._published = (self._epoch, lasting, [*jumping, *(finding for finding, _ in self._held.values())])

    def _restart(self, capture: Capture) -> None:
        if capture.learner is not self._epoch.learner:
            self._windows = Windows(capture.learner)
        self._windows.restart(self._values(capture))
        self._epoch, self._window, self._held = Epoch.of(capture), None, {}

    def _learn_from(self, capture: Capture, tally: Tally, now: float) -> None:
        window = self._window = self._window.plus(tally) if self._window else tally
        seconds = seconds_of(capture, window)
        if seconds < _WINDOW_SECONDS or window.steps < _WINDOW_STEPS:
            return
        self._windows.add(Window(seconds, window, self._values(capture)))
        self._window, self._window_at = None, now
        self._baseline.note(window)
        held = {key: (finding, left - 1) for key, (finding, left) in self._held.items() if left}
        found = {(f.code, f.param): (f, _HOLDS.get(f.code, 0)) for f in self._judge(capture)}
        self._held = held | found

    def _judge(self, capture: Capture) -> Iterator[Finding]:
        windows, baseline, learner = self._windows, self._baseline, capture.learner
        yield from stalls.schedule_ended(capture)
        yield from motion.swinging_slowly(windows)
        yield from motion.loss_rising(windows, baseline.negligible_loss)
        if not (stretch := windows.last(2.8, 20)):
            return
        yield from stalls.pinned(windows, stretch)
        yield from stalls.rate_limited(windows, stretch)
        if longer := windows.last(3.8, 20):  # a sudden change in the world can set values ringing for a while
            yield from motion.oscillating(windows, longer)
        yield from stalls.zero_gradient(stretch, baseline)
        yield from stalls.in_dead_zone(windows, stretch, baseline)
        if not learner.spec.optimizer.has_rate_to_tune or not (lr := capture.state.progress["lr"]):
            return
        rates = learner.estimator.effective_lr(learner, capture.whole_state, windows.selection.where)
        yield from stalls.rounded_away(windows, stretch, baseline, rates)
        if learner.spec.optimizer.normalises and (halved := windows.last(2.8, 20, 2)):
            # gain * gradient is the step, as a share of `lr * scale`.
            yield from stalls.decayed(windows, halved, rates / (lr * windows.scale))

    def _values(self, capture: Capture) -> np.ndarray:
        return capture.whole_state.arrays["estimate"][self._windows.selection.where].astype(float)


def verdict(capture: Capture, activity: str, findings: list[Finding]) -> dict[str, Any]:
    """Adds a trip and a misfit to `findings`. `activity` is from `Traffic`, and counts only while the set may learn."""
    state = capture.state
    mode = "tripped" if state.is_tripped else "trial" if state.record("trial")["running"] else mode_of(state)
    return {
        "activity": activity if mode == "learning" else mode,
        "diagnosis": [finding.table(capture.name) for finding in (*_tripped(capture), *findings, *_misfit(capture))],
    }


def _tripped(capture: Capture) -> Iterator[Finding]:
    if reason := guard_reason(capture.state):
        optimizer = capture.learner.spec.optimizer
        message = (
            f"the guard has tripped: {reason}, so the set went back to its last good values and is frozen; "
            f"find the cause (often {'lr, ' * optimizer.has_rate_to_tune}a wrong sign or a bad sensor), "
            f'then run "adaptd resume {shlex.quote(capture.name)} --clear-guard"'
        )
        yield Finding("guard_tripped", message, "guard")


def _misfit(capture: Capture) -> Iterator[Finding]:
    if "fit_state" in capture.state.arrays and (share := capture.state.record("fit_state")["misfit"]) > _MISFIT:
        message = (
            f"the values do not explain {share:.0%} of the recent rows, so do not rely on them; "
            "check the model for a missing term, the sensors, and that each regressor belongs to its target in time"
        )
        yield Finding("misfit", message)
