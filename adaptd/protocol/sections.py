"""What may follow the values in a values frame, for a client that asks for it. See docs/protocol.md.

Most frames have no section, and then cost nothing more. A reader skips the kinds that it does not know.
"""

import struct
from collections.abc import Iterator
from enum import IntEnum

import numpy as np

from adaptd.protocol.frames import OUTPUT_BYTES


class SectionKind(IntEnum):
    OWN_VALUES = 1  # while the frame's values are a trial's; `stamp` is its deadline, or 0 on the way back
    CANDIDATE = 2  # in shadow; `stamp` is the last step or command that may have changed it


SECTION = np.dtype([("kind", "<u4"), ("length", "<u4"), ("stamp", "<i8")])  # `length` bytes follow it
SECTION_BYTES = SECTION.itemsize
ALIGNMENT = 8  # of each section within its frame

_unpack = struct.Struct("<IIq").unpack_from


def max_frame_bytes(size: int, itemsize: int) -> int:
    """Of a set's values frame with every section."""
    values_bytes = _aligned(size * itemsize)
    return OUTPUT_BYTES + values_bytes + len(SectionKind) * (SECTION_BYTES + values_bytes)


def sections_in(frame: bytes | memoryview, values_end: int) -> Iterator[tuple[int, int, int]]:
    """Each section's kind and stamp, and the offset of its content."""
    start = _aligned(values_end)
    while start + SECTION_BYTES <= len(frame):
        kind, length, stamp = _unpack(frame, start)
        yield kind, stamp, start + SECTION_BYTES
        start += SECTION_BYTES + _aligned(length)


def _aligned(count: int) -> int:
    return count + -count % ALIGNMENT
