"""Round trips from Python on every transport: at every size, with gradients by name, and in plain msgpack."""

import msgpack
import zmq

from adaptd.protocol.endpoints import Port
from adaptd.protocol.keys import Key
from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.routes import Route, provide, start_routes
from benchmarks.harness.timing import Call, medians

RATE_HZ = 0.1  # so that publishing millions of parameters does not drown the round trips


def measure(bench: Bench) -> None:
    routes = start_routes(bench)
    for name, route in routes.items():
        with bench.scope():
            _other_ways_in(bench, name, route)
        for size in work.SIZES:
            with bench.scope():
                _step(bench, name, route, size)


def _step(bench: Bench, name: str, route: Route, size: int) -> None:
    arm = provide(bench, route, "arm", work.spec(size, RATE_HZ)).open("arm")
    floor = ("one memory copy", work.copy_call(size)) if route.shared_memory else None
    peer, call = floor or (work.ECHO, work.echo_call(bench, route.echo, size))
    took = medians({"ours": work.fed(arm.step, work.gradients(size)), peer: call}, bench.scaled(0.6))
    bench.report(f"`step`, {size:,}, {name}", took["ours"], "s", peer, took[peer])


def _other_ways_in(bench: Bench, name: str, route: Route) -> None:
    arm = provide(bench, route, "arm", work.spec(names=4)).open("arm")
    by_name = [dict(zip(arm.latest(), gradient.reshape(4, -1), strict=True)) for gradient in work.gradients()]
    calls = {
        "`step`": work.fed(arm.step, work.gradients()),
        "`step` by name": work.fed(arm.step, by_name),
        "`fit`": work.fed(lambda row: arm.fit(*row), work.observations()),
        **({} if route.shared_memory else {"msgpack `step`": _msgpack_step(bench, route)}),
    }
    took = medians({**calls, work.ECHO: work.echo_call(bench, route.echo)}, bench.scaled(1.2))
    for call in calls:
        bench.report(f"{call}, {name}", took[call], "s", work.ECHO, took[work.ECHO])


def _msgpack_step(bench: Bench, route: Route) -> Call:
    options = Key.load(route.key).client_options() if route.key else {}
    socket = bench.dial(zmq.DEALER, route.served.address(Port.CONTROL), **options)

    def step(gradient: list[float]) -> None:
        socket.send(msgpack.packb({"op": "step", "set": "arm", "gradient": gradient}))
        if not (reply := msgpack.unpackb(socket.recv()))["ok"]:
            raise RuntimeError(reply["error"])

    return work.fed(step, [gradient.tolist() for gradient in work.gradients()])
