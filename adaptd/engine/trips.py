"""Keeps a guard's trip from every client until the control plane has noted it in a file, where it survives a kill.

The engine does not write that file itself, since a disk that hangs would then stop every set.
"""

from adaptd.native import foreign
from adaptd.native.jit import compiled
from adaptd.native.memory import Record, call, load_acquire, location, release_fence
from adaptd.native.system import sleep_while
from adaptd.optim.state.records import learner_at

_PATIENCE = 50_000_000  # nanoseconds to wait for the note; clients call their values stale after twice that
_PATIENCE_A_BYTE = 5  # nanoseconds more, since the note holds the values
_NAP = 50_000  # nanoseconds


@compiled
def await_trip_note(engine: Record, slot: Record, now: int) -> None:
    """For the `busy_set`, whose guard has just tripped. The other sets are published meanwhile."""
    if not engine.trip_bell:
        return
    learner, is_disk_behind = learner_at(slot.learner), load_acquire(engine.noted_trip) != engine.tripped_at
    slot.tripped_at = now
    release_fence()
    engine.tripped_at = now
    foreign.eventfd_write(engine.trip_bell, 1)
    until = now if is_disk_behind else engine.now + _PATIENCE + _PATIENCE_A_BYTE * learner.size * learner.itemsize
    while engine.now < until:
        noted = load_acquire(engine.noted_trip)
        if noted == now:
            return
        sleep_while(engine.noted_trip, noted, _NAP, engine.times)
        call(engine.pause, (location(engine),))
