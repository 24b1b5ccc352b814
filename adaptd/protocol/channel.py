"""The layout of the memory that one opened set shares with the engine. See docs/protocol.md."""

import mmap
from typing import NamedTuple

import numpy as np

from adaptd.protocol.frames import INPUT_BYTES, OUTPUT_BYTES, max_input_bytes

LINE = 64  # words that different ends write often lie on different cache lines

# Offsets of 64-bit words, each with the end that writes it.
HEAD = 0 * LINE  # client: bytes ever written to the ring
CLIENT_CPU = 0 * LINE + 8  # client: 1 plus the CPU that it last sent a step from, or 0
TAIL = 1 * LINE  # engine: bytes ever taken from it
LISTENING = 2 * LINE  # engine: 1 while it spins on the ring, so that the client need not wake it
REFUSED = 2 * LINE + 8  # engine: refusals times REASONS, plus the last one's reason
ENGINE_CPU = 2 * LINE + 16  # engine: 1 plus the CPU that it last replied from, or 0
PUBLICATIONS = 3 * LINE  # the words of the double buffer for publications
REPLIES = 4 * LINE  # the same for the answers to steps
BUFFERS = 5 * LINE  # two for publications, two for replies, then the ring

# Within a double buffer's words.
COUNTER = 0  # engine: twice the frames written, plus 1 while it writes the next
WAITING = 8  # client: 1 while it sleeps on the counter
SECTIONS_BYTES = 16  # engine: for each of the two buffers, by how much sections lengthen its frame

LENGTH_BYTES = 8  # each frame in the ring follows its length, and is padded to a multiple of this
REASONS = 256  # more than there are

_LONGEST_PAGED_IN = 2**20  # bytes of a buffer

TICKET_BYTES = 16
OPTIONAL = b"\x01"  # follows the ticket of a client that uses ZeroMQ if it gets no channel
ABSTRACT_PREFIX = "\0adaptd-"  # of the Unix socket that takes the tickets of a daemon on TCP


class Geometry(NamedTuple):
    frame_bytes: int  # of a values frame without sections
    buffer_bytes: int  # of the longest frame that the channel carries, padded to whole lines
    ring_offset: int
    ring_bytes: int

    @property
    def total_bytes(self) -> int:
        return self.ring_offset + self.ring_bytes


def geometry(size: int, itemsize: int, max_frame_bytes: int = 0) -> Geometry:
    """With `max_frame_bytes`, the channel has room for sections."""
    frame_bytes = OUTPUT_BYTES + size * itemsize
    buffer_bytes = _whole_lines(max(frame_bytes, max_frame_bytes))
    two_gradients = 2 * (INPUT_BYTES + size * itemsize + 2 * LENGTH_BYTES)
    ring_bytes = _whole_lines(max(max_input_bytes(size, itemsize) + 2 * LENGTH_BYTES, two_gradients))
    return Geometry(frame_bytes, buffer_bytes, BUFFERS + 4 * buffer_bytes, ring_bytes)


def mapped(descriptor: int, shape: Geometry) -> mmap.mmap:
    """A channel's memory, paged in. A large set's room for sections is left out, and takes memory only once used."""
    if shape.buffer_bytes <= _LONGEST_PAGED_IN:
        return mmap.mmap(descriptor, shape.total_bytes, mmap.MAP_SHARED | mmap.MAP_POPULATE)
    memory = mmap.mmap(descriptor, shape.total_bytes, mmap.MAP_SHARED)
    frames = [(start, shape.frame_bytes) for start in range(BUFFERS, shape.ring_offset, shape.buffer_bytes)]
    for start, length in (*frames, (shape.ring_offset, shape.ring_bytes)):
        np.frombuffer(memory, np.uint8)[start & -mmap.PAGESIZE : start + length : mmap.PAGESIZE].sum()
    return memory


def _whole_lines(count: int) -> int:
    return -(-count // LINE) * LINE
