"""What a gradient says of the values that it was computed from, so that the daemon can refuse an old one.

The daemon takes a gradient if its stamp is after the last command that moved the values, and either that stamp is
within `max_age` or its version is still the present one.
"""

Basis = tuple[int, int, int]  # the set id, version and stamp of a values frame

NO_BASIS = (0, 0, 0)  # for fallback values; no set has the id 0
_UNPUBLISHED_VERSION = -1  # never the present one, so only the stamp counts
_BEFORE_ANY_COMMAND = 0  # as a stamp


def outdated(set_id: int) -> Basis:
    """A basis with which the daemon refuses any gradient."""
    return set_id, _UNPUBLISHED_VERSION, _BEFORE_ANY_COMMAND


def lagging(newest: Basis, lag: float, most_lag: float) -> Basis:
    """For values that need `lag` more nanoseconds to catch up with the newest, and so count as that much older.

    Past `most_lag` they are outdated: their gradients would keep pushing an estimate that has long since moved on.
    """
    set_id, _, stamp = newest
    return (set_id, _UNPUBLISHED_VERSION, int(stamp - lag)) if lag <= min(most_lag, stamp) else outdated(set_id)
