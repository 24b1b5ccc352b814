"""The finding about a sensor whose spikes have become common."""

from collections import deque

from adaptd.daemon.telemetry.findings import Finding
from adaptd.daemon.telemetry.tally import Tally
from adaptd.optim.records import Screened

_BATCH_SECONDS, _BATCH_INPUTS = 0.45, 50  # inputs are judged in batches of at least this length
_COMMON = 0.02  # of a batch's inputs
# Of the last batches, so many must have common spikes to raise the finding, and to keep it. One bump fills one or two.
_BATCHES, _TO_RAISE, _TO_KEEP = 6, 4, 2
_EXPIRY = 30.0  # seconds without an input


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
