"""What reading and sending cost a Python loop.

The loop sleeps until halfway between two publications at 1 kHz, then reads and sends. A loop that has just woken has
cold caches, so calls cost more here than back to back. The peer receives from a conflating socket and sends a prepared
frame to the same daemon, and decodes nothing. The row by name has four named parameters. The large set runs at 4 Hz.

`tracker.add` gets a sample of the car in `clients/python/car.py`, whose worker runs meanwhile. Its peer is `observe`
with one row of as many elements. Samples leave in batches, so the mean is given too.
"""

import itertools

import numpy as np

from benchmarks.harness import work
from benchmarks.harness.bench import Bench, Served
from benchmarks.harness.checked_set import CheckedSet
from benchmarks.harness.peer_clients import BARE, bare_calls
from benchmarks.harness.timing import paced
from benchmarks.peers.settings import RATE_HZ
from clients.python import car

NAMES = 4
LARGE_RATE_HZ = 4


def measure(bench: Bench) -> None:
    served = bench.serve({})
    for part in (_small, _tracked, _large):
        with bench.scope():
            part(bench, served)


def _small(bench: Bench, served: Served) -> None:
    arm = CheckedSet(bench, served, work.spec(names=NAMES))
    axis = CheckedSet(bench, served, work.spec(rule="rls"), "axis")
    pushing, over_zeromq, observing = arm.open(), arm.open(shared_memory=False), axis.open()
    flat, named = work.with_losses(work.gradients()), work.with_losses(work.by_name(work.gradients(), NAMES))
    loops = {  # with the target of each
        "`latest` + `push`": ((pushing.latest, arm.fed(pushing.push, flat)), 2),
        "`latest` + `push` by name": ((pushing.latest, arm.fed(pushing.push, named)), 1),
        "`latest` + `observe`": ((observing.latest, axis.fed(observing.observe, work.observations())), 1),
        "`latest` + `push` over ZeroMQ": ((over_zeromq.latest, arm.fed(over_zeromq.push, flat)), None),
    }
    contenders = {name: calls for name, (calls, _) in loops.items()} | {BARE: bare_calls(bench, arm)}
    times = {name: found.sum(axis=1) for name, found in paced(contenders, RATE_HZ, 20, bench.scaled(120)).items()}
    arm.check()
    axis.check()
    for name, (_, better) in loops.items():
        ours, bare = (float(np.median(times[who])) for who in (name, BARE))
        bench.report(name, ours, "s", BARE, bare, better=better, headline=better == 2)
    ours, bare = (float(np.percentile(times[who], 99.9)) for who in ("`latest` + `push`", BARE))
    bench.report("`latest` + `push`, p99.9", ours, "s", BARE, bare)


def _tracked(bench: Bench, served: Served) -> None:
    size, ticks, rounds = len(car.PARAMS), 20, bench.scaled(120)
    axis = CheckedSet(bench, served, work.spec(size, rule="rls"), "axis")
    tracker = bench.connect(served).track("car", car.CAR)
    bench.at_end(tracker.close)
    t, inputs, outputs = car.drive(seconds=(ticks + 1) * rounds // RATE_HZ + 1, rate_hz=RATE_HZ)
    samples = list(zip(t.tolist(), inputs, outputs, strict=True))
    tracker.add(*samples[0])  # the first is checked against the model
    loops = {
        "ours": [itertools.starmap(tracker.add, samples[1:]).__next__],
        "observe": [axis.fed(axis.open().observe, work.observations(size))],
    }
    times = paced(loops, RATE_HZ, ticks, rounds)
    axis.check()
    tracker.flush()
    if (status := tracker.status())["samples"] != 1 + (ticks + 1) * rounds or tracker.findings:
        raise RuntimeError(f"the tracker did not learn from its samples: {status}, {tracker.findings}")
    for name, average in (("`tracker.add`", np.median), ("`tracker.add`, mean", np.mean)):
        ours, bare = (float(average(times[who])) for who in loops)
        bench.report(name, ours, "s", "`observe`", bare, within=1.5)


def _large(bench: Bench, served: Served) -> None:
    net = CheckedSet(bench, served, work.spec(work.LARGEST_SIZE, LARGE_RATE_HZ))
    opened, gradients = net.open(), work.with_losses(work.gradients(work.LARGEST_SIZE))
    loops = {"ours": (opened.latest, net.fed(opened.push, gradients)), BARE: bare_calls(bench, net)}
    times = paced(loops, LARGE_RATE_HZ, 3, bench.scaled(3))
    net.check()
    (latest, push), (receive, send) = (np.median(times[who], axis=0).tolist() for who in ("ours", BARE))
    bench.report(f"`latest`, {work.LARGEST_SIZE:,}", latest, "s", f"{BARE} receive", receive, within=2.5)
    bench.report(f"`push`, {work.LARGEST_SIZE:,}", push, "s", f"{BARE} send", send)
