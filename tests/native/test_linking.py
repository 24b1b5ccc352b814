import numba

from adaptd.native.jit import compiled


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
