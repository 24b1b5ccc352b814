"""What Python lacks for memory that another process writes: a fence, and a way to sleep on a word.

A shared word is read and written as an item of a memoryview, which is one aligned access, and the interpreter does
not reorder statements. That leaves the processor.
"""

import ctypes
import platform
import sys
from functools import partial

from adaptd.protocol.system_calls import FUTEX_WAIT, FUTEX_WAKE, SYSTEM_CALL

_FUTEX_CALL = SYSTEM_CALL.get("futex")

IS_SUPPORTED = _FUTEX_CALL is not None and sys.maxsize > 2**32
# On x86 every load is an acquire and every store a release. Only a store followed by a load needs a fence there.
REORDERS = platform.machine() != "x86_64"

_libc = ctypes.CDLL(None)
libc_with_gil = ctypes.PyDLL(None)  # for quick calls: beside a busy thread, getting the GIL back takes milliseconds
_unlock, _try_lock = libc_with_gil.pthread_spin_unlock, libc_with_gil.pthread_spin_trylock


class Fence:
    """A full fence, for one thread at a time.

    libc exports none, but releasing a lock and taking it again is one. ARM never moves a load-acquire ahead of a
    store-release, and on x86 a locked instruction takes the lock.
    """

    def __init__(self) -> None:
        self._lock = ctypes.byref(ctypes.c_int())
        _libc.pthread_spin_init(self._lock, 0)
        _try_lock(self._lock)

    def __call__(self) -> None:
        _unlock(self._lock)
        _try_lock(self._lock)


class Futex:
    """One thread at a time may sleep on it."""

    def __init__(self, word: memoryview) -> None:
        self._timeout = (ctypes.c_long * 2)()
        address = ctypes.byref(ctypes.c_char.from_buffer(word))
        self._call = partial(_libc.syscall, ctypes.c_long(_FUTEX_CALL or 0), address)

    def sleep_while(self, value: int, seconds: float) -> None:
        """Sleeps until woken, if the low half of the word is still that of `value`. It may return early."""
        if seconds > 0:
            self._timeout[0], self._timeout[1] = divmod(int(seconds * 1e9), 10**9)
            self._call(FUTEX_WAIT, value & 0xFFFFFFFF, self._timeout)

    def wake(self) -> None:
        self._call(FUTEX_WAKE, 1)
