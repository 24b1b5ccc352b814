"""Both ends of a shared-memory channel: a ring for input and two slots for values.

docs/protocol.md has the argument for each ordering. Each end keeps its own counts in a private END
record. The engine computes no address from a shared word that it has not checked.
"""

import numpy as np
from numba import types

from adaptd.native import foreign
from adaptd.native.jit import PythonKernel, compiled
from adaptd.native.memory import (
    Address,
    Record,
    acquire_fence,
    copy_bytes,
    full_fence,
    load_acquire,
    location,
    pointer,
    record_view,
    release_fence,
    store_release,
    zeroed,
)
from adaptd.native.system import TIMES, monotonic, sleep_while, wake
from adaptd.protocol.channel import (
    BUFFERS,
    CLIENT_CPU,
    COUNTER,
    ENGINE_CPU,
    HEAD,
    LENGTH_BYTES,
    LISTENING,
    PUBLICATIONS,
    REFUSED,
    REPLIES,
    TAIL,
    WAITING,
    Geometry,
)

EMPTY, CORRUPT = -1, -2
FULL = -1
_SHORT_COPY = 2**14
_SPIN = 60_000  # nanoseconds that a client spins for a reply before it sleeps

SLOT = np.dtype([("words", "i8"), ("buffers", "i8"), ("buffer_bytes", "i8"), ("written", "i8")], align=True)
END = np.dtype(
    [
        ("base", "i8"),
        ("ring", "i8"),
        ("ring_bytes", "i8"),
        ("head", "i8"),
        ("tail", "i8"),
        ("publications", SLOT),
        ("replies", SLOT),
        ("doorbell", "i8"),  # the client's: an eventfd that wakes the engine
        ("times", TIMES),
        ("slot", "i8"),  # this and the rest are the engine's: which set it serves
        ("sender", "i8"),  # the client's process id
        ("next", "i8"),  # the set's next channel
        ("scratch", "i8"),  # where a frame is copied to, out of the client's reach
        ("scratch_bytes", "i8"),
        ("refused", "i8"),
        ("listening", "?"),
    ],
    align=True,
)
end_at = record_view(END)


def new_end(base: Address, geometry: Geometry) -> np.ndarray:
    end = zeroed(1, END)
    end["base"], end["ring"], end["ring_bytes"] = base, base + geometry.ring_offset, geometry.ring_bytes
    size = geometry.buffer_bytes
    end["publications"] = (base + PUBLICATIONS, base + BUFFERS, size, 0)
    end["replies"] = (base + REPLIES, base + BUFFERS + 2 * size, size, 0)
    return end


@compiled
def _footprint(length: int) -> int:
    return LENGTH_BYTES + (length + LENGTH_BYTES - 1) // LENGTH_BYTES * LENGTH_BYTES


@compiled
def _copy_in(end: Record, position: int, source: Address, length: int) -> None:
    start = position % end.ring_bytes
    first = min(length, end.ring_bytes - start)
    copy_bytes(end.ring + start, source, first)
    copy_bytes(end.ring, source + first, length - first)


@compiled
def put(end: Record, header: bytes, payload: np.ndarray) -> bool:
    """Client: appends one frame, unless the ring is full."""
    length = len(header) + payload.size * payload.itemsize
    head = end.head + _footprint(length)
    if head - end.tail > end.ring_bytes:
        end.tail = load_acquire(end.base + TAIL)
        if head - end.tail > end.ring_bytes:
            return False
    pointer(end.ring + end.head % end.ring_bytes, np.int64)[0] = length
    _copy_in(end, end.head + LENGTH_BYTES, location(header), len(header))
    _copy_in(end, end.head + LENGTH_BYTES + len(header), location(payload), length - len(header))
    end.head = head
    store_release(end.base + HEAD, head)
    return True


@compiled
def take(end: Record) -> int:
    """Engine: copies the next frame to `end.scratch`, and returns its length, EMPTY or CORRUPT."""
    head = load_acquire(end.base + HEAD)
    if head == end.tail:
        return EMPTY
    length = load_acquire(end.ring + end.tail % end.ring_bytes // LENGTH_BYTES * LENGTH_BYTES)
    if 0 <= length <= end.scratch_bytes and _footprint(length) <= head - end.tail <= end.ring_bytes:
        start = (end.tail + LENGTH_BYTES) % end.ring_bytes
        first = min(length, end.ring_bytes - start)
        copy_bytes(end.scratch, end.ring + start, first)
        copy_bytes(end.scratch + first, end.ring, length - first)
        end.tail += _footprint(length)
    else:
        length, end.tail = CORRUPT, head
    store_release(end.base + TAIL, end.tail)
    return length


@compiled
def set_listening(end: Record, listening: bool) -> None:
    """Engine: after it stops listening it must look at the ring once more before it sleeps."""
    end.listening = listening
    store_release(end.base + LISTENING, 1 if listening else 0)
    full_fence()


@compiled
def has_own_cpu(end: Record, ours: int, theirs: int) -> bool:
    """Notes this end's CPU. Where the two ends share one, spinning would only keep the other from running."""
    cpu = 1 + foreign.sched_getcpu()
    if load_acquire(end.base + ours) != cpu:
        store_release(end.base + ours, cpu)
    return load_acquire(end.base + theirs) != cpu


@compiled
def count_refusal(end: Record, reason: int) -> None:
    end.refused += 1
    store_release(end.base + REFUSED, end.refused * 256 + reason)


@compiled
def begin_writing(slot: Record) -> Address:
    """Engine: the buffer for the next frame, which is the one that does not hold the newest."""
    store_release(slot.words + COUNTER, 2 * slot.written + 1)
    # A long memcpy uses x86's non-temporal stores, which a release fence does not order.
    full_fence() if slot.buffer_bytes > _SHORT_COPY else release_fence()
    return slot.buffers + (slot.written + 1) % 2 * slot.buffer_bytes


@compiled
def finish_writing(slot: Record) -> None:
    slot.written += 1
    store_release(slot.words + COUNTER, 2 * slot.written)
    full_fence()
    if load_acquire(slot.words + WAITING):
        wake(slot.words + COUNTER)


@compiled
def _await_frame(slot: Record, seen: int, spin: int, timeout: int, times: Record) -> int:
    counter = load_acquire(slot.words + COUNTER)
    start = now = monotonic(times) if counter // 2 == seen else 0
    while counter // 2 == seen and now - start < timeout:
        if now - start >= spin:
            store_release(slot.words + WAITING, 1)
            full_fence()
            sleep_while(slot.words + COUNTER, counter, timeout - (now - start), times)
            store_release(slot.words + WAITING, 0)
        counter, now = load_acquire(slot.words + COUNTER), monotonic(times)
    return counter // 2


# What the Python client calls. It copies frame number n out of buffer n % 2 itself.


def _newest(address: Address) -> int:
    return load_acquire(end_at(address).publications.words + COUNTER) // 2


def _is_intact(words: Address, number: int) -> bool:
    acquire_fence()
    return load_acquire(words + COUNTER) <= 2 * number + 2


def _await_publication(address: Address, seen: int, timeout: int) -> int:
    end = end_at(address)
    return _await_frame(end.publications, seen, 0, timeout, end.times)


def _await_reply(address: Address, seen: int, timeout: int) -> int:
    end = end_at(address)
    return _await_frame(end.replies, seen, 0, timeout, end.times)


def _refusals(address: Address) -> int:
    return load_acquire(end_at(address).base + REFUSED)


def _senders(dtype: str) -> tuple[PythonKernel, PythonKernel]:
    def push(address: Address, header: bytes, payload: np.ndarray) -> bool:
        return put(end_at(address), header, payload)

    def ask(address: Address, header: bytes, payload: np.ndarray, seen: int) -> int:
        """Returns the number of the newest reply after a short spin, or FULL."""
        end = end_at(address)
        spin = _SPIN if has_own_cpu(end, CLIENT_CPU, ENGINE_CPU) else 0
        if not put(end, header, payload):
            return FULL
        full_fence()
        if not load_acquire(end.base + LISTENING):
            foreign.eventfd_write(end.doorbell, 1)
        return _await_frame(end.replies, seen, spin, spin, end.times)

    frame = (_word, types.Bytes(types.uint8, 1, "C", readonly=True), types.Array(getattr(types, dtype), 1, "C"))
    return (
        PythonKernel(f"channel_push_{dtype}", types.boolean(*frame), push),
        PythonKernel(f"channel_ask_{dtype}", _word(*frame, _word), ask),
    )


_word = types.int64
SENDERS = {dtype: _senders(dtype) for dtype in ("float32", "float64")}
NEWEST = PythonKernel("channel_newest", _word(_word), _newest)
IS_INTACT = PythonKernel("channel_is_intact", types.boolean(_word, _word), _is_intact)
REFUSALS = PythonKernel("channel_refusals", _word(_word), _refusals)
AWAIT_PUBLICATION = PythonKernel("channel_await_values", _word(_word, _word, _word), _await_publication, True)
AWAIT_REPLY = PythonKernel("channel_await_reply", _word(_word, _word, _word), _await_reply, True)
