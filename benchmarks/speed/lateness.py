"""How punctually a 1 kHz set reaches a reader while the control plane is busy.

A ZeroMQ subscriber notes when each frame arrives. Deadlines are the whole milliseconds of `CLOCK_MONOTONIC`, and each
is met by the first frame made at or after it, so a skipped publication counts as late. The figures include the
subscriber's own wake-up. Since all contenders have the same deadlines, each is suspended outside its turns.

The load is a client with three requests always waiting: in turn the status of a set with one named parameter and of one
with 100. The Python publisher is a thread beside adaptd's own control plane, so both bear the same load. It waits for
the request in hand, so its lateness grows with the request's length; one row asks only for the short one. The C
publisher does nothing but sleep and send.

Jitter is how far the time between two returns of `wait()` is from the period, under that load. Its peer is a Python
loop that only sleeps until the middle of each millisecond.
"""

import time

import numpy as np
import zmq

from benchmarks.harness import work
from benchmarks.harness.bench import Bench, Served
from benchmarks.harness.loads import start_asker
from benchmarks.harness.processes import module
from benchmarks.harness.subscriber import PERIOD, TimedPublisher, metronome, p99s, subscribe
from benchmarks.harness.timing import turns

PYTHON, FLOOR = "Python publisher", "C publisher"
WIDE = work.spec(400, rate_hz=0.1, names=100)


def measure(bench: Bench) -> None:
    for part in (_publishing, _waiting):
        with bench.scope():
            part(bench)


def _publishing(bench: Bench) -> None:
    ours = bench.serve({"arm": work.spec(), "wide": WIDE})
    endpoint, config = f"ipc://{bench.path('run')}", bench.config({"arm": work.spec(rate_hz=0.1), "wide": WIDE})
    arguments = f"ipc://{bench.path('python')}", work.SIZE, config, endpoint, bench.path("state")
    process, address = bench.start(module("benchmarks.peers.publisher", *arguments))
    contenders = {
        "ours": (ours, subscribe(bench, ours, "arm")),
        "python": (Served(process, endpoint), bench.dial(zmq.SUB, address, subscribe=b"")),
    }

    publishers = {}
    for name, (served, socket) in contenders.items():
        publishers[name, "idle"] = TimedPublisher(socket, [served.process])
        publishers[name, "busy"] = TimedPublisher(socket, [served.process, start_asker(bench, served, "arm", "wide")])
        publishers[name, "light"] = TimedPublisher(socket, [served.process, start_asker(bench, served, "arm")])
    publishers["floor", "idle"] = metronome(bench)
    late = p99s(publishers, 0.2, bench.scaled(20))
    p99 = {name: found.arrived for name, found in late.items()}
    bench.report("p99 lateness, control plane busy", p99["ours", "busy"], "s", PYTHON, p99["python", "busy"], better=10)
    bench.report("The same, as the frame is made", late["ours", "busy"].made, "s", PYTHON, late["python", "busy"].made)
    bench.report("p99 lateness, short requests only", p99["ours", "light"], "s", PYTHON, p99["python", "light"])
    bench.report("p99 lateness, no requests", p99["ours", "idle"], "s", FLOOR, p99["floor", "idle"])


def _waiting(bench: Bench) -> None:
    served = bench.serve({"arm": work.spec(), "wide": WIDE})
    waits = {
        "default": bench.connect(served).open("arm").wait,
        "zeromq": bench.connect(served, shared_memory=False).open("arm").wait,
        "sleep": lambda: time.sleep((PERIOD // 2 - time.monotonic_ns()) % PERIOD * 1e-9),
    }
    start_asker(bench, served, "arm", "wide")
    jitter: dict[str, list[float]] = {name: [] for name in waits}
    for name in turns(list(waits), bench.scaled(40)):
        returns = []
        for _ in range(105):
            waits[name]()
            returns.append(time.monotonic_ns())
        jitter[name] += np.abs(np.diff(returns[4:]) - PERIOD).tolist()  # the first few catch up with the set
    p99 = {name: float(np.percentile(found, 99)) * 1e-9 for name, found in jitter.items()}
    name, peer = "p99 jitter of `wait` under load", "a sleeping loop"
    bench.report(name, p99["default"], "s", peer, p99["sleep"], within=1.5, headline=True)
    bench.report("The same over ZeroMQ", p99["zeromq"], "s", peer, p99["sleep"])
