"""How time and memory grow with sets, senders and parameters."""

import time
from functools import partial
from itertools import pairwise
from typing import Any

from benchmarks.harness import work
from benchmarks.harness.bench import Bench, Served
from benchmarks.harness.floods import adaptd_sink, rates
from benchmarks.harness.processes import percent_of_a_core
from benchmarks.harness.routes import IPC, SHARED
from benchmarks.harness.timing import medians

SETS, SENDERS, SIZES = (1, 30, 1000), (1, 32), (30, 300, 3000, 30_000, 300_000, 3_000_000)
RATE_HZ = 10
THE_SAME = 1.2  # what counts as no dependence, given the noise


def measure(bench: Bench) -> None:
    for part in (_sets, _senders, _parameters):
        with bench.scope():
            part(bench)


def _in_proportion(bench: Bench, what: str, of: str, figures: dict[int, float], unit: str = "s") -> None:
    for fewer, more in pairwise(figures):
        peer, most = f"with {fewer:,}", round(more / fewer, 1)
        bench.report(f"{what}, {more:,} {of}", figures[more], unit, peer, figures[fewer], within=most)


def _stepping(bench: Bench, served: Served, route: str, size: int = work.SIZE) -> Any:
    return work.fed(bench.connect(served, shared_memory=route == SHARED).open("arm0").step, work.gradients(size))


def _sets(bench: Bench) -> None:
    daemons = {n: bench.serve({f"arm{index}": work.spec(rate_hz=RATE_HZ) for index in range(n)}) for n in SETS}
    for route in (IPC, SHARED):
        took = medians({n: _stepping(bench, served, route) for n, served in daemons.items()}, bench.scaled(2.0))
        for n in SETS[1:]:
            bench.report(f"`step`, {route}, {n:,} sets", took[n], "s", "with 1", took[1], within=THE_SAME)
    statuses = {n: bench.connect(served).status for n, served in daemons.items()}
    _in_proportion(bench, "The daemon's `status`", "sets", medians(statuses, bench.scaled(0.5)))
    rest = partial(time.sleep, max(bench.scaled(1.0), 2 / RATE_HZ))
    shares = {n: percent_of_a_core(served.process, rest) for n, served in daemons.items()}
    _in_proportion(bench, "Share of a core", "sets", shares, "%")
    _in_proportion(bench, "Memory", "sets", {n: served.megabytes() for n, served in daemons.items()}, "MB")


def _senders(bench: Bench) -> None:
    daemons = {n: bench.serve({"arm0": work.spec(rate_hz=RATE_HZ)}) for n in SENDERS}
    sinks = {n: adaptd_sink(bench, daemons[n], "arm0", work.gradients())._replace(senders=n) for n in SENDERS}
    each = {n: n / rate for n, rate in rates(bench, sinks).items()}
    _in_proportion(bench, "A gradient from every sender, ipc", "senders", each)
    senders = {n: [_stepping(bench, daemons[n], SHARED) for _ in range(n)] for n in SENDERS}
    rounds = {n: lambda steps=steps: [step() for step in steps] for n, steps in senders.items()}
    _in_proportion(bench, "A `step` from every sender, shared memory", "senders", medians(rounds, bench.scaled(1.0)))
    _in_proportion(bench, "Memory", "senders", {n: served.megabytes() for n, served in daemons.items()}, "MB")


def _parameters(bench: Bench) -> None:
    daemons = {size: bench.serve({"arm0": work.spec(size, rate_hz=0.1)}) for size in SIZES}
    for route in (IPC, SHARED):
        steps = {size: _stepping(bench, served, route, size) for size, served in daemons.items()}
        _in_proportion(bench, f"`step`, {route}", "parameters", medians(steps, bench.scaled(2.0)))
    _in_proportion(bench, "Memory", "parameters", {size: served.megabytes() for size, served in daemons.items()}, "MB")
