"""Gradients and observations absorbed per second, from one sender and from 32."""

import numpy as np

from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.floods import adaptd_sink, peer_sink, rates

FLOOR = "C server that drops them"


def measure(bench: Bench) -> None:
    with bench.scope():
        _gradients(bench)
    import padasip  # noqa: F401

    rows = [np.append(regressor, target) for regressor, target in work.observations()]
    ours = adaptd_sink(bench, bench.serve({"arm": work.spec(rule="rls")}), "arm", rows, rows=1)
    rate = rates(bench, {"ours": ours, "padasip": peer_sink(bench, "padasip", rows)})
    bench.report("`rls` observations", rate["ours"], "/s", "pyzmq daemon on padasip", rate["padasip"], better=10)


def _gradients(bench: Bench) -> None:
    ours = adaptd_sink(bench, bench.serve({"arm": work.spec()}), "arm", work.gradients())
    floor = ours._replace(address=work.start_echo(bench).address, steps=None)
    sinks = {"ours": ours, "floor": floor, "numpy": peer_sink(bench, "numpy", work.gradients())}
    rate = rates(bench, {**sinks, "ours 32": ours._replace(senders=32), "floor 32": floor._replace(senders=32)})
    bench.report("Gradients against NumPy", rate["ours"], "/s", "pyzmq daemon on NumPy", rate["numpy"], better=15)
    bench.report("Gradients against the floor", rate["ours"], "/s", FLOOR, rate["floor"])
    bench.report("Gradients from 32 senders against the floor", rate["ours 32"], "/s", FLOOR, rate["floor 32"])
    bench.report("Gradients from 32 senders against one", rate["ours 32"], "/s", "one sender", rate["ours"])
