"""Scheduling and memory locking. Each request reports whether it was granted."""

import ctypes
import mmap
import os
import resource
import struct
from collections.abc import Callable
from dataclasses import dataclass

from adaptd.native.foreign import libc
from adaptd.protocol.system_calls import SYSTEM_CALL

_LOCK_CURRENT, _LOCK_FUTURE, _LOCK_ON_FAULT = 1, 2, 4
_MAP_LOCKED = 0x2000
_SHORT_SLICE = 100_000  # nanoseconds, the kernel's least
_SCHED_ATTR = struct.Struct("IIQiIQQQ")  # size, policy, flags, nice, priority, runtime, deadline, period
_BACKGROUND_NICE = 5


@dataclass(frozen=True)
class Attempt:
    what: str
    granted: bool
    detail: str


def _attempt(what: str, request: Callable[[], object], got: str, advice: str) -> Attempt:
    try:
        request()
    except OSError as error:
        return Attempt(what, False, f"{error.strerror}; {advice}")
    return Attempt(what, True, got)


def prepare_thread(cpu: int | None, priority: int | None) -> list[Attempt]:
    """For the calling thread. The I/O thread that ZeroMQ starts from it inherits all of it."""
    _ask_for_short_slices()
    attempts = []
    if cpu is not None:
        advice = f"this process may use CPUs {sorted(os.sched_getaffinity(0))}"
        attempts.append(_attempt("cpu", lambda: os.sched_setaffinity(0, {cpu}), f"pinned to CPU {cpu}", advice))
    if priority is not None:
        level, advice = os.sched_param(priority), f"it needs CAP_SYS_NICE or an rtprio limit of {priority}"
        got = f"SCHED_FIFO {priority}"
        attempts.append(_attempt("priority", lambda: os.sched_setscheduler(0, os.SCHED_FIFO, level), got, advice))
    return attempts


def _ask_for_short_slices() -> None:
    """From Linux 6.12 a thread with a short slice preempts a busy one as it wakes. It needs no privilege."""
    if os.sched_getscheduler(0) == os.SCHED_OTHER:
        nice = os.getpriority(os.PRIO_PROCESS, 0)
        attributes = _SCHED_ATTR.pack(_SCHED_ATTR.size, os.SCHED_OTHER, 0, nice, 0, _SHORT_SLICE, 0, 0)
        libc.syscall(SYSTEM_CALL["sched_setattr"], 0, attributes, 0)


def yield_to_others() -> None:
    """For a thread with long work, which must not keep a core from one with deadlines."""
    os.nice(_BACKGROUND_NICE)


def _check_unlimited() -> None:
    """Once all future memory is locked, an allocation past the limit fails, however long after the start."""
    _, limit = resource.getrlimit(resource.RLIMIT_MEMLOCK)
    resource.setrlimit(resource.RLIMIT_MEMLOCK, (limit, limit))
    if limit != resource.RLIM_INFINITY:
        # Only the kernel knows whether CAP_IPC_LOCK counts here. A mapping that cannot be touched takes no memory.
        try:
            mmap.mmap(-1, limit + mmap.PAGESIZE, mmap.MAP_PRIVATE | _MAP_LOCKED, prot=0).close()
        except OSError as error:
            raise OSError(error.errno, f"the memlock limit is {limit >> 20:,} MiB") from None


def lock_memory() -> Attempt:
    def request() -> None:
        _check_unlimited()
        # On fault, or every thread's whole stack and heap reserve would become resident.
        if libc.mlockall(_LOCK_CURRENT | _LOCK_FUTURE | _LOCK_ON_FAULT):
            raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))

    return _attempt("lock_memory", request, "locked", "it needs CAP_IPC_LOCK or an unlimited memlock limit")
