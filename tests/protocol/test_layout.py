from functools import reduce

import numpy as np
import pytest

from adaptd import Invalid
from adaptd.protocol.errors import quoted
from adaptd.protocol.layout import written_numbers
from tests.support import spec

DEEP = reduce(lambda inner, _: [inner], range(30_000), 1.0)
LONG = [0.5] * 50_000


@pytest.mark.parametrize("shape", [(3,), (0,), (2, 0), (50_000,), (1, 50_000), (3, 20_000), (20_000, 3), (40, 40, 40)])
@pytest.mark.parametrize("kind", [int, float])
def test_lists_of_any_size_become_the_same_array(shape, kind):
    array = np.arange(np.prod(shape), dtype=kind).reshape(shape)
    assert np.array_equal(written_numbers(array.tolist(), "x"), array)


@pytest.mark.parametrize(
    "value",
    [[True, 0.5], (1, np.True_), [[1.0], [False]], [*LONG, True], [*LONG, "1"], [*LONG, None], DEEP, [10**5000]],
    ids=range(8),
)
def test_what_is_no_number_is_refused(value):
    with pytest.raises(Invalid, match="x must (hold numbers|be a number)"):
        written_numbers(value, "x")


@pytest.mark.parametrize("value", [[[1.0], 2.0], [1.0, [True]], [LONG, LONG[1:]], [LONG, 1.0], [*LONG, [1.0]]])
def test_ragged_rows_are_refused(value):
    with pytest.raises(Invalid, match="rows of different lengths"):
        written_numbers(value, "x")


@pytest.mark.parametrize("values", [{"x": [True, 0.5, 1]}, [True, 0.5, 1]])
def test_true_is_no_value(client, values):
    opened = client.create("s", spec())
    with pytest.raises(Invalid, match="not true or false"):
        client.manage("s").assign(values)
    with pytest.raises(Invalid):
        client.request("snapshot", set="s", name="kept", values=values)
    assert opened.status()["params"]["x"]["value"] == [0, 0, 0]


def test_any_value_can_be_quoted_briefly():
    assert all(len(quoted(value)) < 100 for value in (DEEP, LONG, 10**5000, {"a": [10**5000]}))
