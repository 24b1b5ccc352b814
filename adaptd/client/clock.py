"""The daemon's clock as this process sees it. Times are nanoseconds on our clock, stamps on the daemon's."""

from typing import NamedTuple

_DRIFT_SHIFT = 10  # left alone, two clocks drift apart by less than 2^-10 of the time that passes


class RoundTrip(NamedTuple):
    """A request whose reply was stamped, at some moment between the two times."""

    asked_at: int
    stamp: int
    answered_at: int


class DaemonClock:
    def __init__(self, trip: RoundTrip) -> None:
        self._offset, self._updated_at = trip.answered_at - trip.stamp, trip.answered_at

    def offset(self, stamp: int, now: int) -> int:
        """Our clock minus the daemon's, going by the fastest delivery. So time spent in a queue counts as age."""
        offset = self._offset + ((now - self._updated_at) >> _DRIFT_SHIFT)
        if now - stamp < offset:
            offset = now - stamp
        self._offset, self._updated_at = offset, now
        return offset

    def check(self, trip: RoundTrip) -> None:
        """Frames cannot tell a slow delivery from a clock that was suspended or slewed. A round trip can."""
        if self._offset < trip.asked_at - trip.stamp:
            self._offset = trip.answered_at - trip.stamp
