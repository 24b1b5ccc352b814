import numpy as np
import pytest

from adaptd.native.memory import address_of
from adaptd.optim.estimators.least_squares.triangular import BUNDLE, REFLECT
from adaptd.optim.state.parts import unpacked


@pytest.mark.parametrize("count", range(1, BUNDLE + 1))
def test_nearly_dependent_equations_raise_the_rank_by_no_more_than_their_number(count):
    n, random = 32, np.random.default_rng(count)
    equations, system = np.zeros((BUNDLE, n + 1)), np.zeros(n * (n + 3) // 2)
    equations[:count] = random.normal(size=(count, n + 1))
    equations[:count, :count] = equations[:count, :1] + 1e-7 * random.normal(size=(count, count))
    expected = equations.T @ equations
    REFLECT.loaded.ctypes(address_of(system), n, n + 1, address_of(equations), 0)
    found = unpacked(system, n)
    assert np.count_nonzero(np.diagonal(found)) == count
    assert found.T @ found == pytest.approx(expected, abs=1e-12)
