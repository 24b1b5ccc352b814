"""Findings about a set's inputs and publications, and about the daemon itself."""

from collections import deque
from collections.abc import Iterator
from typing import Any

import numpy as np

from adaptd.daemon.hosting.engines import Engines
from adaptd.daemon.hosting.jobs import Capture
from adaptd.daemon.hosting.status import refusal_counts
from adaptd.daemon.store.saver import Saver
from adaptd.daemon.telemetry.diagnosing.findings import Finding
from adaptd.daemon.telemetry.measuring.tally import Pace, Tally
from adaptd.optim.state.records import Screened
from adaptd.protocol.frames import EXPLANATIONS, Reason

_SILENCE = 2.0  # seconds without input that count as silence, unless the sender or the set is slower
_WAITING = 0.5  # simulated seconds with nothing to learn from
_MEMORY = 5.0  # seconds for which refusals and missed deadlines count
_STALE_SHARE = _MISSED_SHARE = 0.05
# Every assign causes a few of these refusals, so they count only after so many seconds, and from this share.
_PASSING, _LASTING, _PASSING_SHARE = (Reason.SETTLING, Reason.OUTDATED), 3.0, 0.25

_WAYS_OUT: dict[Reason, tuple[str | None, str]] = {
    Reason.WRONG_SIZE: ("params", "; make the sender and the set's params agree"),
    Reason.NON_FINITE: (None, "; look for a bad sensor reading or a division by zero in the sender"),
    Reason.TOO_LARGE: ("scale", "; check the sender's units, and scale"),
    Reason.STALE: ("max_age", ""),
    Reason.SETTLING: ("max_rate", "; wait, raise max_rate, or assign with immediate"),
    Reason.SHADOW: ("shadow", ""),
    Reason.NO_LOSS: ("guard", "; send loss=, or remove the guard"),
    Reason.NEEDS_OBSERVATION: ("optimizer", "; call observe(), or choose another optimizer"),
}

_BATCH_SECONDS, _BATCH_INPUTS = 0.45, 50  # inputs are judged in batches of at least this length
_COMMON = 0.02  # the share of spikes from which a batch is spiky
# How many of the last batches must be spiky to raise the finding, and to keep it. A single bump spoils one or two.
_BATCHES, _TO_RAISE, _TO_KEEP = 6, 4, 2
_EXPIRY = 30.0  # seconds without an input


def waits_for_motion(capture: Capture, tally: Tally) -> bool:
    """Whether the screen found nothing to learn from in nearly all of the inputs."""
    spikes, few = tally.screened[Screened.SPIKE], 0.1 * tally.inputs
    held_back = tally.screened.sum() - spikes > tally.inputs - few
    return held_back and spikes < few and (capture.state.progress["resting"] or tally.steps < few)


class Traffic:
    def __init__(self, now: float) -> None:
        self._recent: deque[tuple[float, Tally]] = deque()
        self._began, self._arrivals, self._accepted_at = now, Pace(), -np.inf
        self._activity, self._accepted = "idle", 0
        self._passing_since = self._passing_at = -np.inf

    def activity(self, capture: Capture) -> str:
        """One of "learning", "waiting" for motion and "idle". `capture` may be newer than the last findings."""
        has_woken = self._activity == "idle" and capture.traffic["answers"][Reason.ACCEPTED] > self._accepted
        activity, spec, state = "learning" if has_woken else self._activity, capture.learner.spec, capture.state
        if spec.clock == "steps" and activity != "idle":  # so that it does not depend on how fast a simulation runs
            waited = state.record("stamps")["waiting"] / spec.rate_hz
            return "waiting" if state.progress["resting"] or waited >= _WAITING else "learning"
        return activity

    def findings(self, capture: Capture, tally: Tally, now: float) -> list[Finding]:
        self._arrivals.note(int(tally.answers.sum()), now)
        patience = max(_SILENCE, 3 * self._arrivals.usual_gap, 3 / capture.learner.spec.rate_hz)
        if tally.inputs:
            self._accepted_at, self._activity = now, "waiting" if waits_for_motion(capture, tally) else "learning"
        elif now - self._accepted_at > patience:
            self._activity = "idle"
        self._accepted = int(capture.traffic["answers"][Reason.ACCEPTED])
        if any(tally.answers[reason] for reason in _PASSING):
            self._passing_since = now if now - tally.seconds - self._passing_at > patience else self._passing_since
            self._passing_at = now
        self._recent.append((now, tally))
        while self._recent[0][0] < now - max(_MEMORY, patience):
            self._recent.popleft()
        seconds = sum(past.seconds for _, past in self._recent)
        return [
            *self._silence(capture, now - max(self._began, self._arrivals.last_at), patience),
            *self._refusals(capture),
            *self._missed(capture, seconds),
        ]

    def _silence(self, capture: Capture, silent: float, patience: float) -> Iterator[Finding]:
        if silent > patience and not capture.state.progress["frozen"]:
            since = f"have arrived for {silent:,.0f} s" if self._arrivals.has_begun else "have arrived yet"
            spec = capture.learner.spec
            inputs = "inputs" if spec.optimizer.takes_gradients and not spec.shadow else "observations"
            way_out = "check that the sender runs, with this endpoint and this set's name"
            yield Finding("no_gradients", f"no {inputs} {since}; {way_out}")

    def _refusals(self, capture: Capture) -> Iterator[Finding]:
        counts = sum(past.answers for _, past in self._recent)
        arrived, lasted = int(np.sum(counts)), self._passing_at - self._passing_since >= _LASTING
        for code, count in enumerate(np.asarray(counts).tolist()):
            if not (code and count):
                continue
            reason = Reason(code)
            if (
                (reason == Reason.STALE and count < _STALE_SHARE * arrived)
                or (reason in _PASSING and not (lasted and count >= _PASSING_SHARE * arrived))
                or (reason == Reason.SETTLING and not capture.state.record("ramp")["settling"])
                or reason == Reason.FROZEN  # sending to a frozen set is no fault
            ):
                continue
            setting, way_out = _WAYS_OUT.get(reason, (None, ""))
            share = f"{count:,} of the last {arrived:,} inputs {'was' if count == 1 else 'were'}"
            message = f"{share} refused as {reason.name.lower()}: {EXPLANATIONS[reason]}{way_out}"
            yield Finding("refused", message, setting)

    def _missed(self, capture: Capture, seconds: float) -> Iterator[Finding]:
        missed, rate = sum(past.missed for _, past in self._recent), capture.learner.spec.rate_hz
        # As a share of at least _MEMORY seconds of deadlines, so that one hiccup just after the start does not count.
        if missed >= max(2, _MISSED_SHARE * rate * max(seconds, _MEMORY)):
            message = (
                f"{missed:,} deadlines were missed in {seconds:.0f} s of publishing at {rate:g} Hz; "
                'lower rate_hz, or give the daemon a core with "adaptd serve --cpu N --priority P"'
            )
            yield Finding("deadlines_missed", message, "rate_hz")


class Spikes:
    def __init__(self) -> None:
        self._batches: deque[tuple[int, int]] = deque(maxlen=_BATCHES)  # spikes and inputs
        self._spikes = self._inputs = 0
        self._seconds = self._silence = 0.0
        self._is_raised = False

    def findings(self, tally: Tally, seconds: float) -> list[Finding]:
        """`seconds` is how long `tally` took on the set's clock."""
        self._spikes += int(tally.screened[Screened.SPIKE])
        self._inputs += tally.inputs
        self._seconds += seconds
        if self._seconds >= _BATCH_SECONDS and self._inputs >= _BATCH_INPUTS:
            self._batches.append((self._spikes, self._inputs))
            self._spikes, self._inputs, self._seconds = 0, 0, 0.0
        self._silence = 0.0 if tally.inputs else self._silence + seconds
        if self._silence > _EXPIRY:
            self._batches.clear()
        bad = [(spikes, inputs) for spikes, inputs in self._batches if spikes >= _COMMON * inputs]
        self._is_raised = len(bad) >= (_TO_KEEP if self._is_raised else _TO_RAISE)
        if not self._is_raised:
            return []
        spikes, inputs = map(sum, zip(*self._batches, strict=True))
        message = (
            f"spikes have become common: {100 * spikes / inputs:.2g}% of the recent inputs were too far off to learn "
            "from; check the sensors, their cables and the sender's timing"
        )
        return [Finding("bad_sensor", message)]


class DaemonHealth:
    def __init__(self, engines: Engines, saver: Saver) -> None:
        self._engines, self._saver = engines, saver
        self._strays: deque[tuple[float, np.ndarray]] = deque()
        self._recently_refused: dict[str, int] = {}

    def update(self, now: float) -> None:
        self._strays.append((now, self._engines.small.strays + self._engines.large.strays))
        while self._strays[0][0] < now - _MEMORY:
            self._strays.popleft()
        self._recently_refused = refusal_counts(self._strays[-1][1] - self._strays[0][1])

    def findings(self) -> list[dict[str, Any]]:
        """Any thread may call it."""
        return [finding.table(None) for finding in self._findings()]

    def _findings(self) -> Iterator[Finding]:
        if error := self._saver.error:
            message = f"nothing is being saved, so a restart would lose what is learned ({error}); check the disk"
            yield Finding("store_failing", message, "--state")
        for word, count in self._recently_refused.items():
            message = f"{count:,} recent frame(s) named no set, refused as {word}: {EXPLANATIONS[Reason[word.upper()]]}"
            yield Finding("refused", message)
