"""Spreads a loop over a long array across cores.

The array is cut into the same pieces however many threads there are, and each piece has a result of its own, so the
outcome is the same to the bit. The caller works through the pieces too, and waits only for those that another thread
has begun. So it also finishes alone, such as after a fork.

With one more core free, a step of a million elements is 1.2 to 1.9 times as fast. Numba's `prange` cannot replace this:
it allocates, its sums depend on the number of threads, and it waits for a thread whose core is busy.
"""

import os
import threading
from functools import cache

import numpy as np
from numba import types

from adaptd.native.jit import Kernel, PythonKernel, compiled, inlined
from adaptd.native.memory import (
    Address,
    add_atomically,
    address_of,
    call,
    load_acquire,
    record_view,
    replace_atomically,
    store_release,
    zeroed,
)
from adaptd.native.stack import stack_table
from adaptd.native.system import NEVER, SECOND, TIMES, monotonic, sleep_while, wake

PIECE = 2**15  # elements; 5 to 30 µs of work
RESULT_BYTES = 64  # a cache line for each piece
FEWEST_SHARED = 4 * PIECE  # less work is over before a thread has woken
_MOST_THREADS = 3  # more would only wait for memory
_NICE = 5  # control loops come first
_SPIN = 30_000  # nanoseconds before a thread sleeps
_STALL = 500_000  # nanoseconds; a longer wait for a thread means that its core is busy
_ALONE = SECOND // 4  # callers then work alone for this long

# The first four are read and written atomically. The caller that has set `taken` owns the rest.
_FIELDS = "taken unclaimed unfinished sleepers share alone_until kernel job results start stop"
POOL = np.dtype([(name, "i8") for name in _FIELDS.split()])
_TAKEN, _UNCLAIMED, _UNFINISHED, _SLEEPERS = 0, 8, 16, 24
_pool_at, _times_at = record_view(POOL), record_view(TIMES)
_own_times = stack_table(TIMES, 1)


@inlined
def _piece_count(start: int, stop: int) -> int:
    return (stop - start + PIECE - 1) // PIECE


@inlined
def _run_piece(kernel: Address, job: Address, results: Address, start: int, stop: int, index: int) -> None:
    first = start + index * PIECE
    call(kernel, (job, results + index * RESULT_BYTES, first, min(first + PIECE, stop)))


@inlined
def in_pieces(pool: Address, kernel: Address, job: Address, results: Address, start: int, stop: int) -> int:
    """Calls `kernel(job, result, first, end)` for each piece of the range, and returns their count. `pool` may be 0."""
    count, is_long = _piece_count(start, stop), pool != 0 and stop - start >= FEWEST_SHARED
    if not (is_long and call(_pool_at(pool).share, (pool, kernel, job, results, start, stop))):
        for index in range(count):
            _run_piece(kernel, job, results, start, stop, index)
    return count


@compiled
def _work(address: Address) -> None:
    """Runs pieces until none is unclaimed."""
    pool = _pool_at(address)
    while True:
        left = load_acquire(address + _UNCLAIMED)
        if not left:
            return
        # The caller waits for a claimed piece, so its arguments are read only after the claim.
        if replace_atomically(address + _UNCLAIMED, left, left - 1):
            index = _piece_count(pool.start, pool.stop) - left
            _run_piece(pool.kernel, pool.job, pool.results, pool.start, pool.stop, index)
            add_atomically(address + _UNFINISHED, -1)


def _share(address: Address, kernel: Address, job: Address, results: Address, start: int, stop: int) -> int:
    """Returns 0, having done nothing, if the pool is in use or its cores are."""
    pool, times = _pool_at(address), _times_at(_own_times())
    if monotonic(times) < pool.alone_until or not replace_atomically(address + _TAKEN, 0, 1):
        return 0
    pool.kernel, pool.job, pool.results, pool.start, pool.stop = kernel, job, results, start, stop
    store_release(address + _UNFINISHED, _piece_count(start, stop))
    add_atomically(address + _UNCLAIMED, _piece_count(start, stop))
    for _ in range(add_atomically(address + _SLEEPERS, 0)):
        wake(address + _UNCLAIMED)
    _work(address)
    since = now = monotonic(times)
    while load_acquire(address + _UNFINISHED):
        if now - since > _SPIN:  # a nap frees this core for the thread that was held up
            sleep_while(address + _TAKEN, 1, _SPIN, times)
        now = monotonic(times)
    if now - since > _STALL:
        pool.alone_until = now + _ALONE
    store_release(address + _TAKEN, 0)
    return 1


def _serve(address: Address) -> int:
    times = _times_at(_own_times())
    while address:
        _work(address)
        since = monotonic(times)
        while not load_acquire(address + _UNCLAIMED):
            if monotonic(times) - since > _SPIN:
                add_atomically(address + _SLEEPERS, 1)
                sleep_while(address + _UNCLAIMED, 0, NEVER, times)
                add_atomically(address + _SLEEPERS, -1)
    return 0


_SHARE = Kernel("pool_share", types.int64(*[types.int64] * 6), _share)
_SERVE = PythonKernel("pool_serve", types.int64(types.int64), _serve, blocks=True)


def _run_thread(memory: np.ndarray) -> None:
    os.nice(_NICE)
    _SERVE.function(address_of(memory))


@cache
def shared_pool() -> Address:
    """Starts this process's threads, which sleep for as long as it lives. 0 on a single core."""
    count, memory = min(len(os.sched_getaffinity(0)) - 1, _MOST_THREADS), zeroed(1, POOL)
    memory["share"], _ = _SHARE.address, _SERVE.function
    for _ in range(count):
        threading.Thread(target=_run_thread, args=(memory,), name="adaptd-pool", daemon=True).start()
    return address_of(memory) if count else 0
