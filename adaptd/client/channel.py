"""The client's end of a shared-memory channel: it writes input to a ring, and reads values from double buffers.

docs/protocol.md has the argument for each ordering.
"""

import ctypes
import mmap
import os
from typing import Any

from adaptd.client.link import Frame
from adaptd.client.ordering import REORDERS, Fence, Futex, libc_with_gil
from adaptd.protocol.channel import COUNTER, HEAD, LENGTH_BYTES, SECTIONS_BYTES, TAIL, WAITING, Geometry
from adaptd.protocol.frames import INPUT_BYTES

FULL_RING_NAP = 0.0005  # seconds between two looks at a full ring

_WORD_BYTES = 8
_BEFORE_PAYLOAD = LENGTH_BYTES + INPUT_BYTES
_TRIES = 3  # attempts to copy a frame before the engine overwrites it
_ONE, _add_to_eventfd = ctypes.c_uint64(1), libc_with_gil.eventfd_write


def word(memory: mmap.mmap, offset: int) -> memoryview:
    """Its only item is the shared word at `offset`."""
    return memoryview(memory)[offset : offset + _WORD_BYTES].cast("q")


class Doorbell:
    """Wakes the engine. Any thread may ring it, even after it is closed."""

    def __init__(self, eventfd: int) -> None:
        self._eventfd = eventfd

    def ring(self) -> None:
        _add_to_eventfd(self._eventfd, _ONE)  # it holds the GIL, so no thread can close the descriptor meanwhile

    def is_closed(self) -> bool:
        return self._eventfd < 0

    def close(self) -> None:
        eventfd, self._eventfd = self._eventfd, -1
        if eventfd >= 0:
            os.close(eventfd)


class RingWriter:
    """For one thread at a time. A position counts the bytes ever written; an offset is a place in the memory."""

    def __init__(self, memory: mmap.mmap, shape: Geometry) -> None:
        self._memory, self._words = memory, memoryview(memory).cast("q")
        self._head, self._tail = word(memory, HEAD), word(memory, TAIL)
        self._start, self.size = shape.ring_offset, shape.ring_bytes
        self._fence = Fence()
        self._offset = self._start  # where the next frame goes
        self._free_until = self._start  # the offset up to which the ring is known to be free, without wrapping
        self._offset_to_position = -self._start

    def is_empty(self) -> bool:
        return self._head[0] == self._tail[0]

    def put(self, header: bytes, payload: Frame) -> bool:
        """Appends one frame, unless the ring is full."""
        offset, payload_bytes = self._offset, len(payload)
        body = offset + _BEFORE_PAYLOAD
        stop = body + payload_bytes
        if stop <= self._free_until:
            memory = self._memory
            self._words[offset >> 3] = INPUT_BYTES + payload_bytes
            memory[offset + LENGTH_BYTES : body] = header
            memory[body:stop] = payload
            self._offset = stop + 7 & -8
        elif not self._write_wrapping(header, payload):
            return False
        if REORDERS:
            self._fence()
        self._head[0] = self._offset + self._offset_to_position
        return True

    def _write_wrapping(self, header: bytes, payload: Frame) -> bool:
        """Looks how far the engine has read, and writes the frame if it fits."""
        position, length = self._head[0], INPUT_BYTES + len(payload)
        head, limit = position + LENGTH_BYTES + (length + 7 & -8), self._tail[0] + self.size
        if head > limit:
            return False
        if REORDERS:
            self._fence()
        for part in (length.to_bytes(LENGTH_BYTES, "little"), header, payload):
            start = self._start + position % self.size
            first = min(len(part), self._start + self.size - start)
            self._memory[start : start + first] = part[:first]
            self._memory[self._start : self._start + len(part) - first] = part[first:]
            position += len(part)
        offset = self._start + head % self.size
        free_until = min(offset + limit - head, self._start + self.size)
        self._offset, self._offset_to_position, self._free_until = offset, head - offset, free_until
        return True


class DoubleBufferReader:
    """For one thread at a time. Frames are numbered from 1, and frame n lies in buffer n % 2."""

    def __init__(self, memory: mmap.mmap, words: int, buffers: int, shape: Geometry) -> None:
        """`words` is the offset of its counter and the words after that, and `buffers` that of its two buffers."""
        self.counter, self._waiting = word(memory, words + COUNTER), word(memory, words + WAITING)
        self._values = [(at, at + shape.frame_bytes) for at in (buffers, buffers + shape.buffer_bytes)]  # start, stop
        self._sections_bytes = memoryview(memory)[words + SECTIONS_BYTES :][: 2 * _WORD_BYTES].cast("q")
        self.memory: Any = memory  # a slice of it is a copy
        self._fence, self._futex = Fence(), Futex(self.counter)
        self.next_counter = 2  # what the counter reaches once there is a frame that has not been returned

    def newest(self, tries: int = _TRIES) -> Frame | None:
        """A copy of the newest frame, unless it has been returned before or the engine keeps overwriting it."""
        counter = self.counter[0]
        if counter < self.next_counter:
            return None
        if REORDERS:
            self._fence()
        start, stop = self._values[index := counter >> 1 & 1]
        frame = self.memory[start : stop + self._sections_bytes[index]]
        if REORDERS:
            self._fence()
        next_counter = (counter | 1) + 1
        if self.counter[0] > next_counter:
            return self.newest(tries - 1) if tries > 1 else None
        self.next_counter = next_counter
        return frame

    def sleep(self, seconds: float) -> None:
        """Until there is a frame for `newest`. It may return early."""
        if (counter := self.counter[0]) < self.next_counter:
            self._waiting[0] = 1
            self._fence()
            self._futex.sleep_while(counter, seconds)
            self._waiting[0] = 0

    def wake(self) -> None:
        """Ends another thread's `sleep` early."""
        self._futex.wake()
