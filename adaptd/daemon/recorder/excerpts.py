"""Takes recorded entries out of a set's ring."""

import time
from collections.abc import Mapping

import numpy as np

from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.recorder.senders import sender_names
from adaptd.daemon.security.keyring import Grant
from adaptd.engine.engine import Job
from adaptd.engine.records import GONE, JobKind
from adaptd.engine.ring import Ring
from adaptd.protocol.entries import ENTRY_BYTES
from adaptd.protocol.errors import Refused, quoted
from adaptd.schema.recordings import Excerpt

OLDEST, NOW = -1, -2


def take_excerpt(hosted: HostedSet, start: int, with_end: bool, grants: Mapping[str, Grant]) -> Excerpt:
    """`start` is a position in the ring, OLDEST or NOW. `with_end` adds the present state, to check a replay by."""
    if not (ring := hosted.ring):
        way_out = 'a larger "adaptd serve --memory-budget" makes room for a state of up to 4 MiB'
        raise Refused(f"set {quoted(hosted.name)} is too large for the flight recorder; {way_out}", "limit")
    nothing = np.empty(0, np.uint8)
    end, stop = _checkpoint(hosted, ring) if with_end or start == NOW else (nothing, ring.written)
    first, entries = (stop, nothing) if start == NOW else ring.read(hosted.engine, start if start >= 0 else None, stop)
    has_gap = first != start and start >= 0
    if first != start and not entries.size + end.size:  # no checkpoint was left to start from
        end, stop = _checkpoint(hosted, ring)
    return {
        "entries": np.concatenate([entries, end]).data,
        "senders": sender_names(ring, grants),
        "clock_offset": time.time_ns() - time.monotonic_ns(),
        "time": time.time(),
        "gap": has_gap,
        "cursor": {"set_id": hosted.set_id, "position": stop},
    }


def _checkpoint(hosted: HostedSet, ring: Ring) -> tuple[np.ndarray, int]:
    """A checkpoint of the set as it is now, and the ring's position at that instant. The ring is left as it is."""
    with hosted.lock:
        own = Ring(2 * (ENTRY_BYTES + 8) + ring.settings.size + hosted.learner.state.block.size, ring.settings)
        own.page_in(own.size)
        (position,) = hosted.engine.run([Job(JobKind.CHECKPOINT, hosted.set_id, ring=own.address)])
    if position == GONE:
        raise Refused(f"set {quoted(hosted.name)} has just been deleted", "unknown_set")
    return own.between(0, own.written), position
