"""Gradients and observations absorbed each second, over ZeroMQ.

One C program sends prepared frames to every contender as fast as it takes them, for 0.1 s a turn, and then waits for a
reply to the last. What counts is each server's own count of steps. The floor only receives and drops the frames, which
shows what the sender and ZeroMQ can carry. An observation is one row.
"""

import numpy as np

from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.checked_set import CheckedSet
from benchmarks.harness.floods import adaptd_sink, peer_sink, rates
from benchmarks.harness.peer_clients import start_echo

FLOOR = "C server that drops them"


def measure(bench: Bench) -> None:
    with bench.scope():
        _gradients(bench)
    import padasip  # noqa: F401

    rows = [np.append(regressor, target) for regressor, target in work.observations()]
    ours = adaptd_sink(CheckedSet(bench, bench.serve({}), work.spec(rule="rls")), rows, rows=1)
    rate = rates(bench, {"ours": ours, "padasip": peer_sink(bench, "padasip", rows)})
    bench.report("Observations absorbed", rate["ours"], "/s", "pyzmq daemon on padasip", rate["padasip"], better=15)


def _gradients(bench: Bench) -> None:
    ours = adaptd_sink(CheckedSet(bench, bench.serve({}), work.spec()), work.gradients())
    floor = ours._replace(address=start_echo(bench).address, steps=None)
    sinks = {"ours": ours, "floor": floor, "numpy": peer_sink(bench, "numpy", work.gradients())}
    rate = rates(bench, sinks)
    peer = "pyzmq daemon on NumPy"
    bench.report("Gradients absorbed", rate["ours"], "/s", peer, rate["numpy"], better=15, headline=True)
    bench.report("The same against the floor", rate["ours"], "/s", FLOOR, rate["floor"])
