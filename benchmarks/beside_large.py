"""A 1 kHz set beside a million-parameter set that is stepped, published and saved."""

import time

import numpy as np

from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.processes import module
from benchmarks.harness.subscriber import PERIOD, listen, subscribe

RATE_HZ = 10


def measure(bench: Bench) -> None:
    served = bench.serve({"arm": work.spec(), "net": work.spec(1_000_000, RATE_HZ)})
    client, socket = bench.connect(served), subscribe(bench, served, "arm")
    bench.start(module("benchmarks.harness.loads", "feed", served.endpoint, "net"))
    start, steps, saved_at = time.monotonic(), work.steps(client, "net"), client.status()["store"]["saved_at"]
    lateness, made = listen(socket, bench.scaled(20.0))  # a set of this size is saved every 15 s or so
    rate = (work.steps(client, "net") - steps) / (time.monotonic() - start)
    if not bench.quick and (rate < 0.9 * RATE_HZ or client.status()["store"]["saved_at"] == saved_at):
        raise RuntimeError(f"the large set took {rate:.1f} steps a second, or was never saved")
    measure = "lateness beside a million parameters at 10 Hz"
    bench.report(f"p99 {measure}", float(np.percentile(lateness, 99)), under=PERIOD * 1e-9 / 2)
    bench.report("The same, as the frame is made", float(np.percentile(made, 99)))
    bench.report(f"Greatest {measure}", float(lateness.max()))
