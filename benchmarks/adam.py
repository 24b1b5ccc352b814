"""Adam's step with the envelope, from few parameters to many."""

from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.steps import DTYPES, compare, keep_to_one_core

SIZES = sorted({*work.SIZES, work.SIZE, 1024, 1_000_000})


def measure(bench: Bench) -> None:
    keep_to_one_core()
    for dtype in DTYPES:
        for size in SIZES:
            better = 10 if size <= 1024 else 1.5 if size == 1_000_000 else 1
            compare(bench, "adam", dtype, size, 1.0 if size >= 1_000_000 else 0.2, better)
