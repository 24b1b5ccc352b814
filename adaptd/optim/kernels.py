"""The entry points of the compiled learner, one of each for each dtype."""

from typing import NamedTuple

import numpy as np
from numba import types

from adaptd.native.jit import Kernel, PythonKernel
from adaptd.native.memory import Address, Real, call, location
from adaptd.optim import envelope, least_squares, orders, step
from adaptd.optim.records import learner_at, order_at
from adaptd.optim.rules import RULES, Rule
from adaptd.optim.sweep import sweep_kernel

_word = types.int64
NOT_FLAT = -1


class Kernels(NamedTuple):
    submit: Kernel
    follow: Kernel
    obey: Kernel
    solve: Kernel
    submit_array: PythonKernel
    step_array: PythonKernel
    sweeps: dict[tuple[Rule, bool], Kernel]  # by rule and whether the set is plain


def _kernels(real: Real) -> Kernels:
    def submit(learner: Address, payload: Address, rows: int, weighted: int, loss: float, now: int) -> int:
        return step.submit(learner_at(learner), payload, rows, weighted, loss, now, real).value

    def follow(learner: Address, now: int) -> int:
        envelope.follow(learner_at(learner), now, real)
        return 0

    def obey(learner: Address, order: Address, now: int) -> int:
        return orders.obey(learner_at(learner), order_at(order), now, real).value

    def solve(learner: Address, payload: Address, rows: int, weighted: int) -> int:
        return least_squares.solve(learner_at(learner), payload, rows, weighted, real)

    def submit_array(learner: Address, payload: np.ndarray, rows: int, weighted: int, loss: float) -> int:
        return call(learner_at(learner).submit, (learner, location(payload), rows, weighted, loss, 0))

    def step_array(learner: Address, gradient: np.ndarray, loss: float) -> int:
        """Checks here what would take Python longer than the step."""
        if gradient.size != learner_at(learner).size or gradient.strides[0] != gradient.itemsize:
            return NOT_FLAT
        return call(learner_at(learner).submit, (learner, location(gradient), 0, 0, loss, 0))

    dtype = real.__name__
    array = types.Array(getattr(types, dtype), 1, "C")
    first_names = {rule: name for name, rule in reversed(RULES.items())}
    return Kernels(
        Kernel(f"submit_{dtype}", _word(_word, _word, _word, _word, types.float64, _word), submit),
        Kernel(f"follow_{dtype}", _word(_word, _word), follow),
        Kernel(f"obey_{dtype}", _word(_word, _word, _word), obey),
        Kernel(f"solve_{dtype}", _word(_word, _word, _word, _word), solve),
        PythonKernel(f"submit_array_{dtype}", _word(_word, array, _word, _word, types.float64), submit_array),
        PythonKernel(f"step_array_{dtype}", _word(_word, array.copy(layout="A"), types.float64), step_array),
        {
            (rule, plain): sweep_kernel(f"{name}_{'plain' if plain else 'full'}_{dtype}", rule, real, plain)
            for rule, name in first_names.items()
            for plain in (True, False)
        },
    )


KERNELS_BY_DTYPE = {"float32": _kernels(np.float32), "float64": _kernels(np.float64)}
