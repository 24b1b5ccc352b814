"""The calls that never block, one by one in a paced loop: on every transport, and at every size."""

import numpy as np

from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.loop_calls import BARE, bare_calls, handed_over
from benchmarks.harness.routes import IPC, SHARED, Route, provide, start_routes
from benchmarks.harness.timing import Call, paced

RATES_HZ = {4: 500, 300: 500, 20_000: 200, 3_000_000: 4}
SECONDS = 2.0


def measure(bench: Bench) -> None:
    routes = start_routes(bench)
    for name, route in routes.items():
        with bench.scope():
            _every_call(bench, name, route)
    for size, rate_hz in RATES_HZ.items():
        for name in (IPC, SHARED):
            with bench.scope():
                _at_size(bench, name, routes[name], size, rate_hz)


def _every_call(bench: Bench, name: str, route: Route) -> None:
    client = provide(bench, route, "arm", work.spec(names=4))
    arm = client.open("arm")
    by_name = [dict(zip(arm.latest(), gradient.reshape(4, -1), strict=True)) for gradient in work.gradients()]
    senders = {
        "`push`": handed_over(arm.push, work.gradients()),
        "`push` by name": handed_over(arm.push, by_name),
        "`observe`": handed_over(lambda row: arm.observe(*row), work.observations()),
    }
    loops = {call: (arm.latest, send) for call, send in senders.items()}
    _compare(bench, name, loops, bare_calls(bench, client, "arm"), 1000)
    work.steps(client, "arm")


def _at_size(bench: Bench, name: str, route: Route, size: int, rate_hz: int) -> None:
    client = provide(bench, route, "arm", work.spec(size, rate_hz))
    arm = client.open("arm")
    loops = {"`push`": (arm.latest, handed_over(arm.push, work.gradients(size)))}
    _compare(bench, f"{size:,}, {name}", loops, bare_calls(bench, client, "arm"), rate_hz)
    work.steps(client, "arm")


def _compare(bench: Bench, where: str, loops: dict[str, tuple[Call, Call]], bare: tuple[Call, Call], hz: int) -> None:
    """Each loop receives, then sends."""
    ticks, loops = min(hz, 10), {**loops, BARE: bare}
    rounds = max(round(bench.scaled(SECONDS) * hz / ((ticks + 1) * len(loops))), 1)
    took = {call: np.median(times, axis=0).tolist() for call, times in paced(loops, hz, ticks, rounds).items()}
    receive, send = took.pop(BARE)
    bench.report(f"`latest`, {where}", took["`push`"][0], "s", f"{BARE} receive", receive)
    for call, (_, seconds) in took.items():
        bench.report(f"{call}, {where}", seconds, "s", f"{BARE} send", send)
