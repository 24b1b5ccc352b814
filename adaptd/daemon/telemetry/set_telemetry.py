"""All that the telemetry thread keeps about one set. A "look" is one sample of the set's counters and values."""

from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.hosting.jobs import Capture
from adaptd.daemon.telemetry.diagnosing.diagnosis import Diagnosis
from adaptd.daemon.telemetry.measuring.changes import Change, ChangeTracker
from adaptd.daemon.telemetry.measuring.report import Reporter
from adaptd.daemon.telemetry.measuring.tally import Pace, RecentMeans, Tally, seconds_of

_COPIED_BYTES = 2**16  # a larger state is sampled where it lies, so that the engine need not copy it


class SetTelemetry:
    def __init__(self, hosted: HostedSet, now: float, is_new: bool) -> None:
        """`is_new`: it has just been created, so its counters hold nothing from an earlier run."""
        self.hosted, self.looked_at, self._is_new = hosted, now, is_new
        self.cost = 0.0  # seconds of CPU that a look takes
        self.hurried = True  # it should be looked at in every round, even with no subscriber
        self.diagnosis: Diagnosis | None = None
        self.recent = RecentMeans()
        self._change_tracker = ChangeTracker(0)
        self._changes: list[Change] = []
        self._counters: Tally | None = None
        self._reporter: Reporter | None = None
        self._losses, self._steps = Pace(), Pace()
        self._measured_by = {
            self._losses: ("loss", "candidate_loss", "mean_loss", "mean_candidate_loss"),
            self._steps: ("gradient_norm", "step_norm"),
        }

    @property
    def is_large(self) -> bool:
        return self.hosted.engine.name == "large"

    @property
    def copies_arrays(self) -> bool:
        """Whether a look copies the whole state. Least squares needs that, as a step rewrites its matrix."""
        learner = self.hosted.learner
        return learner.state_layout.total_bytes <= _COPIED_BYTES or learner.estimator.has_knowledge

    def look(self, capture: Capture, now: float, reporting: bool) -> bytes | None:
        """Takes in what happened since the last look. While `reporting`, it returns the set's packed entry."""
        earlier, self._counters = self._counters, Tally.so_far(capture, now - self.looked_at)
        self.looked_at = now
        if self.diagnosis is None:
            self.diagnosis = Diagnosis(capture, now, self._is_new)
            if not self._is_new:
                self._change_tracker = ChangeTracker(int(capture.state.progress["changes"]))
                return None
        tally = self._counters.since(earlier) if earlier else self._counters
        # A simulator can run many of its seconds in one on the wall clock.
        self.hurried = capture.learner.spec.clock == "steps" and tally.inputs > 0
        self.diagnosis.update(capture, tally, now)
        self._losses.note(tally.loss_count, now)
        self._changes += self._change_tracker.update(capture, tally.inputs, seconds_of(capture, tally))
        self.recent.note(tally, now, capture.learner.spec.shadow)
        self._steps.note(tally.steps, now)
        if not reporting:
            self._reporter = None
            return None
        if self._reporter is None or self._reporter.learner is not capture.learner:
            self._reporter = Reporter(capture.learner)
        outdated = [key for pace, keys in self._measured_by.items() if not pace.is_current(now) for key in keys]
        judged = {**self.diagnosis.verdict(capture), **self.recent.means, **dict.fromkeys(outdated)}
        return self._reporter.report(capture, tally, judged, self.diagnosis.alarms.raised)

    def take_changes(self, is_last_call: bool = False) -> list[Change]:
        """The noticed changes that are not in the history yet. Each is returned once."""
        changes, self._changes = self._changes, []
        return changes + (self._change_tracker.finish() if is_last_call else [])
