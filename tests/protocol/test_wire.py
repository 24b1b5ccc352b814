import numpy as np
import pytest

from adaptd import Refused
from adaptd.protocol import wire


@pytest.mark.parametrize(
    "array", [np.arange(6.0).reshape(2, 3).T, np.ones(2, "float32"), np.arange(3), np.ones((0, 2))]
)
def test_an_array_keeps_its_shape_and_values(array):
    unpacked = wire.unpack(wire.pack({"a": array, "scalar": np.float32(0.5)}))
    assert (unpacked["a"].shape, unpacked["a"].tolist(), unpacked["scalar"]) == (array.shape, array.tolist(), 0.5)


def test_a_small_message_cannot_unpack_into_a_huge_one():
    empty_lists = b"\xdd" + (2**21).to_bytes(4, "big") + b"\x90" * 2**21
    with pytest.raises(Refused, match="more than 16,777,216 items"):
        wire.unpack(b"\x93" + empty_lists * 3)
