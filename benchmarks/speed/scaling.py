"""How time and memory grow with sets, senders and parameters.

The sets are published at 10 Hz, and the large ones at 0.1 Hz. A target is the ratio of the two counts, except that one
step should cost the same with any number of sets. The `round_trip` group has the time of a step by size.
"""

import time
from functools import partial

from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.checked_set import CheckedSet
from benchmarks.harness.floods import adaptd_sink, rates
from benchmarks.harness.processes import percent_of_a_core
from benchmarks.harness.timing import medians

SETS, SENDERS, SIZES = (30, 1000), (1, 32), (work.LARGEST_SIZE // 10, work.LARGEST_SIZE)
RATE_HZ = 10
THE_SAME = 1.2  # what counts as no dependence, given the noise


def measure(bench: Bench) -> None:
    for part in (_sets, _senders, _parameters):
        with bench.scope():
            part(bench)


def _report(bench: Bench, what: str, of: str, figures: dict[int, float], unit: str = "s", within: float = 0.0) -> None:
    fewer, more = sorted(figures)
    within = within or round(more / fewer, 1)
    bench.report(f"{what}, {more:,} {of}", figures[more], unit, f"with {fewer:,}", figures[fewer], within=within)


def _sets(bench: Bench) -> None:
    spec = work.spec(rate_hz=RATE_HZ)
    arms = {n: CheckedSet(bench, bench.serve({f"other{index}": spec for index in range(n - 1)}), spec) for n in SETS}
    took = medians({n: arm.stepping() for n, arm in arms.items()}, bench.scaled(1.5))
    for arm in arms.values():
        arm.check()
    _report(bench, "`step`", "sets", took, within=THE_SAME)
    statuses = {n: arm.client.status for n, arm in arms.items()}
    _report(bench, "The daemon's `status`", "sets", medians(statuses, bench.scaled(0.5)))
    rest = partial(time.sleep, max(bench.scaled(1.0), 2 / RATE_HZ))
    shares = {n: percent_of_a_core(arm.served.process, rest) for n, arm in arms.items()}
    _report(bench, "Share of a core", "sets", shares, "%")
    _report(bench, "Memory", "sets", {n: arm.served.megabytes() for n, arm in arms.items()}, "MB")


def _senders(bench: Bench) -> None:
    arms = {n: CheckedSet(bench, bench.serve({}), work.spec(rate_hz=RATE_HZ)) for n in SENDERS}
    senders = {n: [arm.stepping() for _ in range(n)] for n, arm in arms.items()}
    took = medians(
        {n: lambda steps=steps: [step() for step in steps] for n, steps in senders.items()}, bench.scaled(1.0)
    )
    for arm in arms.values():
        arm.check()
    _report(bench, "A `step` from every sender", "senders", took)
    sinks = {n: adaptd_sink(arm, work.gradients())._replace(senders=n) for n, arm in arms.items()}
    each = {n: n / rate for n, rate in rates(bench, sinks).items()}
    _report(bench, "A gradient from every sender over ZeroMQ", "senders", each)


def _parameters(bench: Bench) -> None:
    megabytes = {}
    for size in SIZES:
        with bench.scope():
            net = CheckedSet(bench, bench.serve({}), work.spec(size, rate_hz=0.1))
            net.stepping()()
            megabytes[size] = net.served.megabytes()
    _report(bench, "Memory", "parameters", megabytes, "MB")
