"""The rules that miss a target, beside a compiled loop that does only what no implementation can avoid."""

import numba
import numpy as np

from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.steps import DTYPES, keep_to_one_core, optimizer
from benchmarks.harness.timing import medians


@numba.njit(fastmath={"reassoc", "contract"}, error_model="numpy")
def _norm_then_step(x: np.ndarray, gradient: np.ndarray, divide: bool) -> None:
    """The norm must be known before any element moves, so the gradient is read twice."""
    total = x.dtype.type(0)
    for i in range(x.size):
        total += gradient[i] * gradient[i]
    gain = x.dtype.type(1e-9) / total
    if divide:
        for i in range(x.size):
            x[i] -= gain / (np.sqrt(abs(gradient[i])) + gain)
    else:
        for i in range(x.size):
            x[i] -= gain * gradient[i]


def measure(bench: Bench) -> None:
    keep_to_one_core()
    cases = [("rmsprop", 1024, "float64"), *(("sgd", 3_000_000, dtype) for dtype in DTYPES)]
    for rule, size, dtype in cases:
        gradients, x, divide = work.gradients(size, dtype), np.zeros(size, dtype), rule != "sgd"
        calls = {
            "ours": work.fed(optimizer(rule, size, dtype).step, gradients),
            "floor": work.fed(lambda gradient, x=x, divide=divide: _norm_then_step(x, gradient, divide), gradients),
        }
        took = medians(calls, bench.scaled(1.0))
        floor = "norm, root and division alone" if divide else "norm and subtraction alone"
        bench.report(f"`{rule}`, {size:,} {dtype}, against the floor", took["ours"], "s", floor, took["floor"])
