"""All that the telemetry thread keeps about one set."""

from typing import Any

from adaptd.daemon.hosted import Capture, HostedSet
from adaptd.daemon.telemetry.report import Reporter
from adaptd.daemon.telemetry.tally import Tally

_COPIED_BYTES = 2**16  # a larger state is sampled where it lies, so that the engine need not copy it


class WatchedSet:
    def __init__(self, hosted: HostedSet) -> None:
        self.hosted = hosted
        self.looked_at = 0.0
        self.cost = 0.0  # seconds of CPU that a look takes
        self.findings: list[dict[str, Any]] = []
        self._last: Capture | None = None
        self._reporter: Reporter | None = None

    @property
    def copies_arrays(self) -> bool:
        """RLS's covariance means nothing if it is read half way through a step."""
        learner = self.hosted.learner
        return learner.state_layout.total_bytes <= _COPIED_BYTES or learner.spec.optimizer.name == "rls"

    def look(self, capture: Capture, now: float, reporting: bool) -> dict[str, Any] | None:
        """Returns the set's entry for the stream, if one is wanted and this is not the first look."""
        last, self._last = self._last, capture
        seconds, self.looked_at = now - self.looked_at, now
        if last is None:
            return None
        tally = Tally.between(last, capture, seconds)
        if not reporting:
            self._reporter = None
            return None
        if self._reporter is None or self._reporter.learner is not capture.learner:
            self._reporter = Reporter(capture.learner)
        return {**self._reporter.report(capture, tally), "diagnosis": self.findings}
