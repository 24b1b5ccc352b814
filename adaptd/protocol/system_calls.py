"""Linux system calls that libc has no function for. The engine and a client's end of a channel both make them."""

import platform

# Empty on a processor that adaptd does not know.
SYSTEM_CALL = {
    "x86_64": {"futex": 202, "sched_setattr": 314},
    "aarch64": {"futex": 98, "sched_setattr": 274},
}.get(platform.machine(), {})
FUTEX_WAIT, FUTEX_WAKE = 0, 1
