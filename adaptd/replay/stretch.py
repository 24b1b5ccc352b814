"""The stretch of a recording that a replay reports on, as people type it."""

import re
from datetime import date, datetime, timedelta
from typing import NamedTuple

from adaptd.display.values import local_time
from adaptd.protocol.errors import Invalid, quoted

_MOMENT = re.compile(r"(?:(\d{4}-\d\d-\d\d)[ T])?(\d\d?):(\d\d)(?::(\d\d)(\.\d*)?)?")
_EARLIEST = timedelta(hours=6)  # before a recording's start, for a time without a date


class Moment(NamedTuple):
    """On the local clock."""

    day: date | None
    since_midnight: timedelta

    @classmethod
    def parse(cls, text: str) -> "Moment":
        try:
            if not (match := _MOMENT.fullmatch(text.strip())):
                raise ValueError
            hour, minute, second = (int(part or 0) for part in match.group(2, 3, 4))
            since_midnight = datetime.min.replace(hour=hour, minute=minute, second=second) - datetime.min
            day = date.fromisoformat(match[1]) if match[1] else None
            if day and not 1970 < day.year < 2200:  # nanoseconds since 1970 must fit 64 bits
                raise ValueError
        except ValueError:
            raise Invalid(f'{quoted(text)} is not a time such as 14:03, 14:03:20.5 or "2030-01-31 14:03"') from None
        return cls(day, since_midnight + timedelta(seconds=float(f"0{match[5] or ''}")))

    def nanoseconds(self, recording_start: int) -> int:
        earliest = datetime.fromtimestamp(recording_start * 1e-9) - _EARLIEST
        moment = datetime.combine(self.day or earliest.date(), datetime.min.time()) + self.since_midnight
        if not self.day and moment < earliest:
            moment += timedelta(days=1)
        return round(moment.timestamp() * 1e6) * 1000


class Stretch(NamedTuple):
    start: Moment | None = None
    end: Moment | None = None

    def nanoseconds(self, recording_start: int) -> tuple[int, int | None]:
        """Its start and its end, since 1970 as `recording_start` is."""
        start, end = (moment and moment.nanoseconds(recording_start) for moment in self)
        if end is not None and start is not None and end <= start:
            raise Invalid(f"--to, {local_time(end * 1e-9)}, must be after --from, {local_time(start * 1e-9)}")
        if end is not None and end <= recording_start:
            raise Invalid(f"it begins at {local_time(recording_start * 1e-9)}, which is after --to")
        return start or recording_start, end


WHOLE = Stretch()
