"""Notices stamps that are not in seconds, by how fast they advance against the set's clock."""

from adaptd.client.tracking.model import Finding

_UNITS = {"milliseconds": 1e3, "microseconds": 1e6, "nanoseconds": 1e9}
_SPAN_S, _SPAN_SAMPLES = 0.5, 8  # the least over which a pace is measured
_NEAR = 1.25  # a loop that counts its stamps and sleeps between them is a little slower than they say
_BEYOND_RATE = 300.0  # between a 1 Hz log at the default rate_hz, which is 100, and milliseconds


class Pace:
    """A pace is the stamps' advance for each second of the clock. It must be wrong in two spans in a row.

    On the wall clock a simulation or a replay may have any pace, so only one that matches a unit is wrong. The steps
    clock counts samples at `rate_hz`, however fast they come, so any pace that is far too high is wrong there.
    """

    def __init__(self, is_wall: bool) -> None:
        self._is_wall, self.findings = is_wall, list[Finding]()
        self._start: tuple[float, float] | None = None  # the stamp and the clock at the start of this span
        self._samples, self._last_fault = 0, ""

    def add(self, stamp: float, clock_s: float) -> None:
        first_stamp, first_s = self._start = self._start or (stamp, clock_s)
        self._samples += 1
        if clock_s - first_s >= _SPAN_S and self._samples >= _SPAN_SAMPLES:
            pace = (stamp - first_stamp) / (clock_s - first_s)
            fault = self._fault(pace)
            message = f"the stamps advance {pace:,.0f} times as fast as {fault}"
            self.findings = [Finding("time_unit", message, pace)] if fault and fault == self._last_fault else []
            self._start, self._samples, self._last_fault = (stamp, clock_s), 0, fault

    def _fault(self, pace: float) -> str:
        if not self._is_wall:
            return "rate_hz says; give them in seconds, and rate_hz as the samples' rate" if pace > _BEYOND_RATE else ""
        for unit, per_second in _UNITS.items():
            if per_second / _NEAR < pace < per_second * _NEAR:
                return f"real time, as {unit} would; give them in seconds"
        return ""
