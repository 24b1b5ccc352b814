"""A 1 kHz set beside a heavy one. Lateness is as in the `lateness` group.

The million float64 parameters are read and fed at 10 Hz by another client until they have been saved, which takes
about half a minute. The group fails unless that set kept its rate. The observations are the largest that the first
engine takes, sent every 20 ms to an `rls` set on the same engine as the 1 kHz set. Each takes a step, though the screen
may hold back some of its rows.
"""

import threading
import time

import numpy as np

from adaptd.protocol.frames import INPUT_BYTES
from adaptd.protocol.limits import MAX_SMALL_FRAME_BYTES, SMALL_RLS_ELEMENTS
from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.checked_set import CheckedSet
from benchmarks.harness.loads import start_feeder
from benchmarks.harness.subscriber import PERIOD, listen, subscribe

LARGE_RATE_HZ = 10
STRETCH_S, LONGEST_S = 4.0, 75  # between two looks at the store, and until a save is overdue


def measure(bench: Bench) -> None:
    for part in (_beside_a_million, _beside_observations):
        with bench.scope():
            part(bench)


def _beside_a_million(bench: Bench) -> None:
    served = bench.serve({"arm": work.spec()})
    net, socket = CheckedSet(bench, served, work.spec(1_000_000, LARGE_RATE_HZ), "net"), subscribe(bench, served, "arm")
    start_feeder(bench, net)
    start, steps, stretches = time.monotonic(), net.steps(), [listen(socket, bench.scaled(STRETCH_S))]
    saved_at = net.client.status()["store"]["saved_at"]  # by now the save that follows its creation is over
    while not bench.quick and net.client.status()["store"]["saved_at"] == saved_at:
        if time.monotonic() - start > LONGEST_S:
            raise RuntimeError(f"the large set was not saved within {LONGEST_S} s")
        stretches.append(listen(socket, STRETCH_S))
    lateness, made = np.hstack(stretches)
    rate = (net.steps() - steps) / (time.monotonic() - start)
    if not bench.quick and rate < 0.9 * LARGE_RATE_HZ:
        raise RuntimeError(f"the large set took only {rate:.1f} steps a second")
    name = "lateness beside a million parameters"
    bench.report(f"p99 {name}", float(np.percentile(lateness, 99)), under=PERIOD * 1e-9 / 2, headline=True)
    bench.report("The same, as the frame is made", float(np.percentile(made, 99)))
    bench.report(f"Greatest {name}", float(lateness.max()))


def _beside_observations(bench: Bench) -> None:
    served, done = bench.serve({"arm": work.spec()}), threading.Event()
    bulk = CheckedSet(bench, served, work.spec(SMALL_RLS_ELEMENTS, rule="rls"), "bulk")
    bulk.most_screened = 1.0  # an observation counts as screened if any of its rows is
    rows = (MAX_SMALL_FRAME_BYTES - INPUT_BYTES) // 8 // (SMALL_RLS_ELEMENTS + 1)
    fit = bulk.fed(bulk.open(shared_memory=False).fit, work.observations(SMALL_RLS_ELEMENTS, rows, count=8))

    def feed() -> None:
        while not done.wait(0.02):
            fit()

    feeder = threading.Thread(target=feed)
    feeder.start()
    try:
        made = listen(subscribe(bench, served, "arm"), bench.scaled(5.0))[1]
    finally:
        done.set()
        feeder.join()
    bulk.check()
    name = f"p99 lateness beside observations of {rows:,} rows over ZeroMQ, as the frame is made"
    bench.report(name, float(np.percentile(made, 99)), under=PERIOD * 1e-9)
