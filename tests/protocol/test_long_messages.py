import msgpack
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from adaptd import Refused
from adaptd.protocol import long_messages, wire

LONG = [
    np.arange(40_000.0).reshape(2, -1).T,
    np.ones(50_000, "f4"),
    [0.5] * 40_000,
    [[1, 2.5] * 200] * 100,
    ["a"] * 70_000,
]
LEAVES = st.none() | st.booleans() | st.integers(-(2**63), 2**63) | st.text() | st.sampled_from(LONG)
MESSAGES = st.recursive(LEAVES, lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner), max_leaves=6)


def plain(value):
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list) and not all(type(item) in (float, str) for item in value):
        return [plain(item) for item in value]
    return value.tolist() if isinstance(value, np.ndarray) else value


@settings(max_examples=60, derandomize=True, deadline=None, database=None)
@given(MESSAGES)
def test_pieces_mean_the_same_as_the_whole(message):
    assert plain(wire.unpack(long_messages.pack({"a": message}))) == {"a": plain(message)}


def test_a_long_frame_travels_as_bytes():
    frame = np.arange(2**18).view(np.uint8).data
    assert wire.unpack(long_messages.pack({"frame": frame})) == {"frame": frame.tobytes()}


WHOLE = wire.pack({"a": {"b": LONG[0], "c": [LONG[1]], "d": LONG[2]}})
BROKEN = {
    **{f"cut at {end}": WHOLE[:end] for end in (0, 1, 3, 8, 11, 20, 1000, 400_000, len(WHOLE) - 1)},
    "more": WHOLE + b"\0",
    "number as key": msgpack.packb({1: 2}),
    "list as key": b"\x81\x90\x00",
    "deep": b"\x81\xa1a" * 100_000 + b"\0",
    "other extension": msgpack.packb(msgpack.ExtType(5, bytes(2**17))),
}


@pytest.mark.parametrize("data", BROKEN.values(), ids=BROKEN)
def test_a_broken_message_is_refused(data):
    with pytest.raises(Refused, match="not valid msgpack"):
        wire.unpack(memoryview(data))
