"""The layout of the memory that one opened set shares with the engine. See docs/protocol.md."""

from typing import NamedTuple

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

LENGTH_BYTES = 8  # each frame in the ring follows its length, and is padded to a multiple of this
REASONS = 256  # more than there are

TICKET_BYTES = 16
OPTIONAL = b"\x01"  # follows the ticket of a client that uses ZeroMQ if it gets no channel
ABSTRACT_PREFIX = "\0adaptd-"  # of the Unix socket that takes the tickets of a daemon on TCP


class Geometry(NamedTuple):
    frame_bytes: int  # of a values frame
    buffer_bytes: int  # the same, padded to whole lines
    ring_offset: int
    ring_bytes: int

    @property
    def total_bytes(self) -> int:
        return self.ring_offset + self.ring_bytes


def geometry(size: int, itemsize: int) -> Geometry:
    frame_bytes = OUTPUT_BYTES + size * itemsize
    buffer_bytes = _whole_lines(frame_bytes)
    two_gradients = 2 * (INPUT_BYTES + size * itemsize + 2 * LENGTH_BYTES)
    ring_bytes = _whole_lines(max(max_input_bytes(size, itemsize) + 2 * LENGTH_BYTES, two_gradients))
    return Geometry(frame_bytes, buffer_bytes, BUFFERS + 4 * buffer_bytes, ring_bytes)


def _whole_lines(count: int) -> int:
    return -(-count // LINE) * LINE
