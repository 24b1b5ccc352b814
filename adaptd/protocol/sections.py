"""What may follow the values in a values frame, for a client that asks for it. See docs/protocol.md.

They come in the order of their kinds. A reader skips the kinds that it does not know.
"""

import struct
from enum import IntEnum

import numpy as np

from adaptd.protocol.frames import OUTPUT_BYTES
from adaptd.protocol.limits import MAX_FEATURES, MAX_OUTPUTS


class SectionKind(IntEnum):
    OWN_VALUES = 1  # while the frame's values are a trial's; `stamp` is its deadline, or 0 on the way back
    CANDIDATE = 2  # in shadow; `stamp` is the last step or command that may have changed it
    # Where the rule knows its uncertainty: each element's std, and then a byte of flags for each.
    TRUST = 3  # `stamp` stays the same only while the stds do; 0 says nothing
    STEPS_CLOCK = 4  # on that clock; it has no content, and `stamp` is the simulated nanoseconds since the last step


TRUSTED, CANDIDATE_TRUSTED = 1, 2  # the flags; all elements of a parameter have the same
MAX_TRUST_ELEMENTS = MAX_FEATURES * MAX_OUTPUTS  # no larger set has a rule that knows its uncertainty


SECTION = np.dtype([("kind", "<u4"), ("length", "<u4"), ("stamp", "<i8")])  # `length` bytes follow it
SECTION_BYTES = SECTION.itemsize
ALIGNMENT = 8  # of each section within its frame

_unpack = struct.Struct("<IIq").unpack_from


def max_frame_bytes(size: int, itemsize: int) -> int:
    """Of a set's values frame with every section."""
    values_bytes = _aligned(size * itemsize)
    trust_bytes = _aligned(size * (itemsize + 1)) if size <= MAX_TRUST_ELEMENTS else 0
    return OUTPUT_BYTES + 3 * values_bytes + trust_bytes + len(SectionKind) * SECTION_BYTES


def find_section(frame: bytes | memoryview, start: int, kind: int) -> tuple[int, int] | None:
    """The stamp of the section of that kind, and the offset of its content. The first section is at `start`."""
    while start + SECTION_BYTES <= len(frame):
        found, length, stamp = _unpack(frame, start)
        start += SECTION_BYTES
        if found == kind:
            return stamp, start
        start += length + -length % ALIGNMENT
    return None


def _aligned(count: int) -> int:
    return count + -count % ALIGNMENT
