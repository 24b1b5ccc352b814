"""The packer's short cuts give the bytes, or the error, of the general way."""

import itertools
from types import SimpleNamespace

import numpy as np
import pytest

import adaptd
from adaptd.client.layout_map import LayoutMap
from adaptd.client.packer import Packer
from adaptd.protocol.observations import observation_payload

SHAPES = {"a": [], "b": [2], "c": [2, 3]}
MATRIX = np.arange(6.0).reshape(2, 3) / 7
PARTS = [
    *(0.1, 3, True, 1e300, 10**400, np.nan, np.float64(0.1), np.float32(0.1), np.array(0.1), None, "1"),
    *([], [0.1], [0.1, 2], [True, False], [0.1, "2"], [0.1, None], [1e300, 0.0], (0.1, 0.2), [0.1, [0.2]]),
    *(np.array([0.1, 0.2]), np.float32([0.1, 0.2]), np.arange(4.0)[::2], np.array([1, 2]), np.array([0.1, 0.2], ">f8")),
    *(MATRIX, MATRIX.T, np.asfortranarray(MATRIX), MATRIX.ravel(), MATRIX.tolist(), MATRIX.ravel().tolist()),
]


def outcome(pack, given):
    try:
        return bytes(pack(given))
    except adaptd.Invalid as error:
        return str(error)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_every_kind_of_gradient_is_packed_as_the_layout_map_would(dtype):
    params = [{"name": name, "shape": shape, "unit": None, "max_rate": None} for name, shape in SHAPES.items()]
    layout_map = LayoutMap({"set_id": 1, "params": params, "dtype": dtype, "clock": "wall"})
    packer = Packer("s", SimpleNamespace(set_id=1, may_send=True, max_bytes=2**20), layout_map)
    whole = {"c": MATRIX.astype(dtype), "b": [1.0, 2.0], "a": 3.0}
    named = [{**whole, name: part} for name in whole for part in PARTS]
    misnamed = [{"a": 1.0}, {**whole, "d": 1.0}, {"a": 1.0, "b": [1.0, 2.0], "d": MATRIX}]
    flat = [np.arange(18, dtype=dtype)[::2], np.arange(9, dtype=dtype).reshape(3, 3).T, np.arange(9), np.ones(8, dtype)]
    for gradient in (*named, *misnamed, *flat):
        expected = outcome(lambda given: layout_map.gradient(given).tobytes(), gradient)
        assert outcome(lambda given: packer.gradient(given, None, 0, 1, (1, 0, 0))[1], gradient) == expected, gradient


@pytest.mark.parametrize("outputs", [1, 2])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_every_kind_of_row_is_packed_as_the_general_way_would(dtype, outputs):
    params = [{"name": "w", "shape": [outputs, 2], "unit": None, "max_rate": None}]
    layout_map = LayoutMap({"set_id": 1, "params": params, "dtype": dtype, "clock": "wall", "outputs": outputs})
    packer = Packer("s", SimpleNamespace(set_id=1, may_send=True, max_bytes=2**20), layout_map)
    for row in itertools.product(PARTS, [*PARTS, np.ones(1, dtype)], [None, 0.5]):
        expected = outcome(lambda given: observation_payload(*given, 2, np.dtype(dtype), outputs)[0].tobytes(), row)
        assert outcome(lambda given: packer.observation(*given, 0, 1, (1, 0, 0))[1], row) == expected, row
