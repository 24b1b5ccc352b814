"""Clock, timer and futex calls for compiled code. Each takes the caller's own TIMES record as scratch."""

import time

import numpy as np

from adaptd.native import foreign
from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, location
from adaptd.protocol.system_calls import FUTEX_WAIT, FUTEX_WAKE, SYSTEM_CALL

SECOND = 1_000_000_000
NEVER = 2**62

# struct itimerspec, whose first half is a struct timespec.
TIMES = np.dtype([("seconds", "i8"), ("nanos", "i8"), ("alarm_seconds", "i8"), ("alarm_nanos", "i8")], align=True)

_MONOTONIC = time.CLOCK_MONOTONIC
_ABSOLUTE = 1
_FUTEX = SYSTEM_CALL["futex"]


@compiled
def monotonic(times: Record) -> int:
    """What `time.monotonic_ns()` reads."""
    foreign.clock_gettime(_MONOTONIC, location(times))
    return times.seconds * SECOND + times.nanos


@compiled
def set_alarm(timer: int, deadline: int, times: Record) -> None:
    times.seconds = times.nanos = 0
    times.alarm_seconds, times.alarm_nanos = divmod(deadline, SECOND)
    foreign.timerfd_settime(timer, _ABSOLUTE, location(times), 0)


@compiled
def sleep_while(word: Address, value: int, nanoseconds: int, times: Record) -> None:
    """Sleeps until woken, if the low half of `word` still holds that of `value`. It may return early."""
    times.seconds, times.nanos = divmod(nanoseconds, SECOND)
    foreign.syscall(_FUTEX, word, FUTEX_WAIT, value & 0xFFFFFFFF, location(times))


@compiled
def wake(word: Address) -> None:
    foreign.syscall(_FUTEX, word, FUTEX_WAKE, 1, 0)
