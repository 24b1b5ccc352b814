"""Every other rule's step with the envelope, in both types."""

import numpy as np

from adaptd.optim import Optimizer
from adaptd.protocol.limits import MAX_RLS_ELEMENTS
from adaptd.schema.optimizers import OPTIMIZERS
from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.steps import DTYPES, compare, keep_to_one_core
from benchmarks.harness.timing import medians
from benchmarks.peers.settings import BOUND, FORGETTING

SIZES = sorted({*work.SIZES, 1024})
OBSERVING = {"nlms": {}, "rls": {"forgetting": FORGETTING}}


def measure(bench: Bench) -> None:
    keep_to_one_core()
    for rule in OPTIMIZERS:
        for dtype in DTYPES:
            if rule in OBSERVING:
                for size in (4, work.SIZE, MAX_RLS_ELEMENTS):
                    _compare_observing(bench, rule, dtype, size)
            elif rule != "adam":
                for size in (4, 20_000) if bench.quick else SIZES:
                    compare(bench, rule, dtype, size, 0.1 if size < 1_000_000 else 0.4, 10 if size <= 1024 else 1)


def _compare_observing(bench: Bench, rule: str, dtype: str, size: int) -> None:
    """padasip computes only in float64."""
    from benchmarks.peers.padasip_rules import PadasipRule

    ours = Optimizer(np.zeros(size, dtype), rule, min=-BOUND, max=BOUND, **OBSERVING[rule])
    peer = PadasipRule(size, rule)
    calls = {
        "ours": work.fed(lambda row: ours.observe(*row), work.observations(size, dtype)),
        "peer": work.fed(lambda row: peer.observe(*row), work.observations(size)),
    }
    took = medians(calls, bench.scaled(0.1))
    bench.report(f"`{rule}`, {size:,} {dtype}", took["ours"], "s", "padasip", took["peer"])
