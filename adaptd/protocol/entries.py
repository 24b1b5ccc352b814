"""The entries of a flight recording, as they lie in a ring and in a file. docs/protocol.md describes them."""

from enum import IntEnum

import numpy as np


class EntryKind(IntEnum):
    INPUT = 1  # its numbers, as they came
    SETTINGS = 2  # msgpack: the spec, and where each part lies in the STATE that comes next
    STATE = 3
    COMMAND = 4  # msgpack: its kind, under "verb", and its fields
    CONFIGURE = 5  # as SETTINGS, for the learner that took over
    EVENT = 6  # msgpack: a line of the history


# The content follows, and then padding to a multiple of 8 bytes.
ENTRY = np.dtype(
    [
        ("length", "<u4"),  # of the content
        ("kind", "u1"),
        ("outcome", "u1"),  # an input's Reason, or a command's CommandResult
        ("submitted", "u1"),  # the input reached the learner
        ("weighted", "u1"),  # without rows, it marks an `expect_change`
        ("sender", "<u4"),
        ("rows", "<u4"),
        ("at", "<i8"),  # nanoseconds on the daemon's monotonic clock
        ("loss", "<f8"),
    ]
)
ENTRY_BYTES = ENTRY.itemsize

# A sender is the control socket, a process id for shared memory, or a number with one of these bits.
CONTROL_SOCKET = 0
CONNECTION_BIT = 2**31  # a ZeroMQ connection
HIDDEN_PROCESS_BIT = 2**30  # shared memory, from a process that has no id in the daemon's PID namespace
