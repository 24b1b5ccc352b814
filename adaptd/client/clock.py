"""The daemon's clock as this process sees it. Times are nanoseconds on our clock, stamps on the daemon's."""

from typing import NamedTuple

_DRIFT_SHIFT = 10  # two clocks drift apart by less than 2^-10 of the time that passes, so allow for that much


class RoundTrip(NamedTuple):
    """A request whose reply was stamped, at some moment between the two times."""

    asked_at: int
    stamp: int
    answered_at: int


class DaemonClock:
    def __init__(self, trip: RoundTrip) -> None:
        self._offset, self._updated_at = trip.answered_at - trip.stamp, trip.answered_at

    def offset(self, stamp: int, now: int) -> int:
        """Our clock minus the daemon's, taking the quickest frame so far to have arrived at once.

        The time that a slower frame spent on its way then counts towards its age.
        """
        offset = self._offset + ((now - self._updated_at) >> _DRIFT_SHIFT)
        if now - stamp < offset:
            offset = now - stamp
        self._offset, self._updated_at = offset, now
        return offset

    def check(self, trip: RoundTrip) -> None:
        """Corrects the offset after the daemon's clock has lost time, which frames alone would show as age."""
        if self._offset < trip.asked_at - trip.stamp:
            self._offset = trip.answered_at - trip.stamp
