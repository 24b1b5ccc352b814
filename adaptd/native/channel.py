"""The engine's end of a shared-memory channel: it reads input from a ring, and writes values to double buffers.

docs/protocol.md has the argument for each ordering. A client can write anything to the shared memory, so the
engine keeps its counts in a private END record, and checks every shared word that it computes an address from.
"""

import numpy as np

from adaptd.native import foreign
from adaptd.native.jit import compiled
from adaptd.native.memory import (
    Address,
    Record,
    copy_bytes,
    full_fence,
    load_acquire,
    record_view,
    release_fence,
    store_release,
    zeroed,
)
from adaptd.native.system import wake
from adaptd.protocol.channel import (
    BUFFERS,
    COUNTER,
    HEAD,
    LENGTH_BYTES,
    LISTENING,
    PUBLICATIONS,
    REASONS,
    REFUSED,
    REPLIES,
    SECTIONS_BYTES,
    TAIL,
    WAITING,
    Geometry,
)

EMPTY, CORRUPT = -1, -2
_SHORT_COPY = 2**14  # bytes

DOUBLE_BUFFER = np.dtype(
    [
        ("words", "i8"),  # the address of its COUNTER and WAITING
        ("buffers", "i8"),
        ("buffer_bytes", "i8"),
        ("frame_bytes", "i8"),  # of a values frame without sections
        ("written", "i8"),  # frames so far
    ],
    align=True,
)
END = np.dtype(
    [
        ("base", "i8"),  # the address of the shared memory
        ("ring", "i8"),
        ("ring_bytes", "i8"),
        ("tail", "i8"),
        ("publications", DOUBLE_BUFFER),
        ("replies", DOUBLE_BUFFER),
        ("slot", "i8"),  # of the set that it serves, in the engine's table
        ("sender", "i8"),  # its number in the flight recorder
        ("next", "i8"),  # the address of the same set's next END, or 0
        ("scratch", "i8"),  # where a frame is copied to, out of the client's reach
        ("scratch_bytes", "i8"),
        ("refused", "i8"),
        ("timed_bytes", "i8"),  # the length of the last frame that was timed, or 0
        ("frame_ns", "i8"),  # how long such a frame has lately taken
        ("listening", "?"),
        ("takes_sections", "?"),
    ],
    align=True,
)
end_at = record_view(END)


def new_end(base: Address, geometry: Geometry) -> np.ndarray:
    end = zeroed(1, END)
    end["base"], end["ring"], end["ring_bytes"] = base, base + geometry.ring_offset, geometry.ring_bytes
    size = geometry.buffer_bytes
    end["publications"] = (base + PUBLICATIONS, base + BUFFERS, size, geometry.frame_bytes, 0)
    end["replies"] = (base + REPLIES, base + BUFFERS + 2 * size, size, geometry.frame_bytes, 0)
    return end


@compiled
def _footprint(length: int) -> int:
    """The bytes of the ring that a frame takes, with its length and its padding."""
    return LENGTH_BYTES + (length + LENGTH_BYTES - 1) // LENGTH_BYTES * LENGTH_BYTES


@compiled
def next_length(end: Record) -> int:
    """What the ring says of its next frame, unchecked, or EMPTY."""
    return EMPTY if load_acquire(end.base + HEAD) == end.tail else _stated_length(end)


@compiled
def _stated_length(end: Record) -> int:
    return load_acquire(end.ring + end.tail % end.ring_bytes // LENGTH_BYTES * LENGTH_BYTES)


@compiled
def take(end: Record) -> int:
    """Copies the ring's next frame to `end.scratch`, and returns its length, EMPTY or CORRUPT."""
    head = load_acquire(end.base + HEAD)
    if head == end.tail:
        return EMPTY
    length = _stated_length(end)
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
    """Tells the client whether it can spare the doorbell. After False, read the ring once more before sleeping."""
    end.listening = listening
    store_release(end.base + LISTENING, 1 if listening else 0)
    full_fence()


@compiled
def has_own_cpu(end: Record, ours: int, theirs: int) -> bool:
    """Writes this thread's CPU to the word `ours`, and compares it with the word `theirs`.

    Where the two ends share a CPU, spinning would only keep the other from running.
    """
    cpu = 1 + foreign.sched_getcpu()
    if load_acquire(end.base + ours) != cpu:
        store_release(end.base + ours, cpu)
    return load_acquire(end.base + theirs) != cpu


@compiled
def count_refusal(end: Record, reason: int) -> None:
    end.refused += 1
    store_release(end.base + REFUSED, end.refused * REASONS + reason)


@compiled
def begin_writing(double_buffer: Record) -> Address:
    """Returns the buffer for the next frame, which is the one that does not hold the newest."""
    store_release(double_buffer.words + COUNTER, 2 * double_buffer.written + 1)
    # A long memcpy uses x86's non-temporal stores, which a release fence does not order.
    full_fence() if double_buffer.buffer_bytes > _SHORT_COPY else release_fence()
    return double_buffer.buffers + (double_buffer.written + 1) % 2 * double_buffer.buffer_bytes


@compiled
def finish_writing(double_buffer: Record, length: int) -> None:
    double_buffer.written += 1
    word = double_buffer.words + SECTIONS_BYTES + 8 * (double_buffer.written % 2)
    store_release(word, max(0, length - double_buffer.frame_bytes))
    store_release(double_buffer.words + COUNTER, 2 * double_buffer.written)
    full_fence()
    if load_acquire(double_buffer.words + WAITING):
        wake(double_buffer.words + COUNTER)
