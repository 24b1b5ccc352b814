"""The real-time frames: one little-endian header, then raw floats. See docs/protocol.md."""

import struct
from enum import IntEnum

import numpy as np

from adaptd.protocol.errors import Refused, quoted
from adaptd.protocol.limits import MAX_LARGE_FRAME_BYTES, MAX_SMALL_FRAME_BYTES

MAGIC = int.from_bytes(b"ADPT", "little")
PROTOCOL = 1


class Kind(IntEnum):
    GRADIENT = 1
    OBSERVATION = 2
    VALUES = 3
    REFUSAL = 4
    EXPECT_CHANGE = 5


WANTS_REPLY = 1  # flag: answer with the new values
WEIGHTED = 2  # flag: an observation ends with one weight a row
WITH_SECTIONS = 4  # flag of an input or a topic: this client takes values frames with their sections

LAST_JUMP_BIT = 62  # bit i of `jumped` is parameter i; this bit stands for all later ones too


class Mode(IntEnum):
    LEARNING = 0
    SETTLING = 1
    FROZEN = 2


class Reason(IntEnum):
    ACCEPTED = 0
    MALFORMED = 1
    UNKNOWN_SET = 2
    WRONG_SIZE = 3
    NON_FINITE = 4
    TOO_LARGE = 5
    STALE = 6
    OUTDATED = 7
    FROZEN = 8
    SETTLING = 9
    NO_LOSS = 10
    NEEDS_OBSERVATION = 11
    NEGATIVE_WEIGHT = 12
    SHADOW = 13


MODE_NAMES = tuple(mode.name.lower() for mode in Mode)

EXPLANATIONS = {
    Reason.MALFORMED: f"it is not one whole frame of protocol {PROTOCOL}",
    Reason.UNKNOWN_SET: "its set was deleted, or the daemon has restarted since",
    Reason.WRONG_SIZE: "it does not have one number for each element of the set",
    Reason.NON_FINITE: "it holds a NaN or an infinity",
    Reason.TOO_LARGE: "it is large enough to overflow the optimizer's state",
    Reason.STALE: "it was computed from values older than max_age; read newer ones, or raise max_age",
    Reason.OUTDATED: "it was computed before an assign, restore, reset or restart; read the new values",
    Reason.FROZEN: "the set is frozen; resume it to learn",
    Reason.SETTLING: "the output is still on its way to assigned values",
    Reason.NO_LOSS: "the set has a guard, which needs a finite loss with every gradient",
    Reason.NEEDS_OBSERVATION: "nlms and rls learn from observe(), not from gradients",
    Reason.NEGATIVE_WEIGHT: "a weight is negative",
    Reason.SHADOW: "a gradient belongs to the published values, not to a shadow set's candidate; use observe()",
}

_PREFIX = [("magic", "I"), ("protocol", "H"), ("kind", "B"), ("flags", "B"), ("set_id", "q")]
_INPUT = [
    *_PREFIX,
    ("sequence", "I"),  # the sender's own count, echoed in the answer
    ("rows", "I"),  # of an observation; 0 for a gradient
    ("version", "q"),  # of the values that it was computed from
    ("stamp", "q"),  # of the same values
    ("loss", "d"),  # NaN for none
]
_OUTPUT = [
    *_PREFIX,
    ("sequence", "I"),  # echoed in an answer; counts publications otherwise
    ("mode", "H"),
    ("reason", "H"),
    ("version", "q"),
    ("stamp", "q"),  # this and the next two are nanoseconds on the daemon's monotonic clock
    ("stepped_at", "q"),  # 0 before the first step
    ("jumped_at", "q"),  # the last immediate command; 0 for none
    ("period", "q"),  # nanoseconds between publications
    ("jumped", "q"),  # which parameters the last immediate command moved; see LAST_JUMP_BIT
]


def _packer(fields: list[tuple[str, str]]) -> struct.Struct:
    return struct.Struct("<" + "".join(code for _, code in fields))


def _record(fields: list[tuple[str, str]]) -> np.dtype:
    return np.dtype([(name, "<" + code) for name, code in fields])


INPUT_HEADER, INPUT_RECORD = _packer(_INPUT), _record(_INPUT)
OUTPUT_HEADER, OUTPUT_RECORD = _packer(_OUTPUT), _record(_OUTPUT)
INPUT_BYTES, OUTPUT_BYTES = INPUT_HEADER.size, OUTPUT_HEADER.size
TOPIC_BYTES = _packer(_PREFIX).size


def topic(set_id: int, flags: int = 0) -> bytes:
    """What a subscriber subscribes to. All topics have one length, so none is a prefix of another."""
    return _packer(_PREFIX).pack(MAGIC, PROTOCOL, Kind.VALUES, flags, set_id)


def max_input_bytes(size: int, itemsize: int) -> int:
    """The longest frame that a set takes: 1 MiB, or room for one weighted row of a set too big for that."""
    return min(max(MAX_SMALL_FRAME_BYTES, INPUT_BYTES + (size + 2) * itemsize), MAX_LARGE_FRAME_BYTES)


def refusal(set_name: str, code: int) -> Refused:
    reason = Reason(code)
    word = reason.name.lower()
    return Refused(f"set {quoted(set_name)} refused the input ({word}): {EXPLANATIONS[reason]}", word)
