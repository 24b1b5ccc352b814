import time

import numba
import pytest

from adaptd import AdaptdError
from adaptd.native import foreign, system
from adaptd.native.jit import compiled
from adaptd.native.memory import address_of, record_view, zeroed

times_at = record_view(system.TIMES)


def test_compiled_code_reads_pythons_clock_through_a_registered_symbol():
    read, scratch = numba.njit(lambda address: system.monotonic(times_at(address))), zeroed(1, system.TIMES)
    assert time.monotonic_ns() <= read(address_of(scratch)) <= time.monotonic_ns()


def test_a_missing_symbol_is_named():
    with pytest.raises(AdaptdError, match="lacks zmq_nothing"):
        foreign.bind(foreign.libc, "zmq_nothing", numba.int32)


def test_an_allocation_does_not_compile():
    @compiled
    def allocates(count):
        return len([0] * count)

    with pytest.raises(Exception, match="NRT required"):
        numba.njit(lambda: allocates(3))()
