"""A daemon's share of a core while it only publishes, and its memory.

The share is the processor time of all its threads, with one subscriber over ZeroMQ. The resident memory is read before
and after the steps, once every queue has been full.
"""

from functools import partial

import numpy as np

from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.checked_set import CheckedSet
from benchmarks.harness.floods import adaptd_sink, flood
from benchmarks.harness.processes import pause, percent_of_a_core, wake
from benchmarks.harness.subscriber import TimedPublisher, listen, metronome, subscribe
from benchmarks.harness.timing import turns

STEPS = 10_000_000


def measure(bench: Bench) -> None:
    with bench.scope():
        _idle(bench)
    served = bench.serve({f"arm{index}": work.spec(rate_hz=100) for index in range(29)})
    sink = adaptd_sink(CheckedSet(bench, served, work.spec(rate_hz=100)), work.gradients())
    flood(bench, sink, bench.scaled(2.0))  # until every queue has been full, and the set saved
    before, steps = served.megabytes(), 0
    while steps < bench.scaled(STEPS):
        steps += flood(bench, sink, bench.scaled(1.0))[0]
    after = served.megabytes()
    bench.report("Resident memory, 30 small sets", max(before, after), "MB", under=300)
    bench.report(f"Its growth over {bench.scaled(STEPS):,} steps", after - before, "MB", under=2)


def _idle(bench: Bench) -> None:
    served = bench.serve({"arm": work.spec()})
    publishers = {"ours": TimedPublisher(subscribe(bench, served, "arm"), [served.process]), "floor": metronome(bench)}
    shares: dict[str, list[float]] = {name: [] for name in publishers}
    for name in turns(list(publishers), bench.scaled(3)):
        socket, processes = publishers[name]
        pause(process for publisher in publishers.values() for process in publisher.processes)
        wake(processes)
        shares[name].append(percent_of_a_core(processes[0], partial(listen, socket, bench.scaled(1.0))))
    ours, floor = (float(np.mean(shares[name])) for name in ("ours", "floor"))
    bench.report("Share of a core, publishing at 1 kHz to one subscriber", ours, "%", "C publisher", floor, under=8)
