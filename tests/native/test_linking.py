import numba
import numpy as np

from adaptd.native.jit import compiled, disjoint
from adaptd.native.memory import address_of, pointer


@compiled
def inner(x):
    print(x)  # needs the function's Python environment
    return x + 1


@compiled
def outer(x):
    return 2 * inner(x)


def test_a_helper_runs_in_its_caller_and_gets_no_machine_code_of_its_own(capsys):
    caller = numba.njit(lambda x: outer(x))
    assert caller(3) == 8
    assert capsys.readouterr().out == "3\n"
    linked = caller.overloads[caller.signatures[0]].library._linking_libraries
    (helper,) = {library for library in linked if library.name == "outer"}
    assert not list(helper.get_defined_functions())


@disjoint
def add_to(target, source, count):
    for i in range(count):
        target[i] += source[i]


def test_a_loop_over_disjoint_pointers_does_not_compare_them():
    caller = numba.njit(lambda to, of, count: add_to(pointer(to, np.float64), pointer(of, np.float64), count))
    target, source = np.ones(100), np.arange(100.0)
    caller(address_of(target), address_of(source), 100)
    assert np.array_equal(target, source + 1)
    code = caller.inspect_llvm(caller.signatures[0])
    assert "vector.body" in code
    assert "memcheck" not in code
