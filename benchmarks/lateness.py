"""Publishing at 1 kHz while the control plane is busy, against a Python publisher and a C one."""

import subprocess

import zmq

from adaptd.protocol.endpoints import Port
from benchmarks.harness import work
from benchmarks.harness.bench import Bench, Served
from benchmarks.harness.processes import module
from benchmarks.harness.subscriber import Publisher, metronome, p99s, subscribe

PYTHON, FLOOR = "Python publisher", "C publisher"


def measure(bench: Bench) -> None:
    wide = work.spec(400, rate_hz=0.1, names=100)
    ours = bench.serve({"arm": work.spec(), "wide": wide})
    endpoint, config = f"ipc://{bench.path('run')}", bench.config({"arm": work.spec(rate_hz=0.1), "wide": wide})
    arguments = f"ipc://{bench.path('python')}", work.SIZE, config, endpoint, bench.path("state")
    process, address = bench.start(module("benchmarks.peers.publisher", *arguments))
    contenders = {
        "ours": (ours, subscribe(bench, ours, "arm")),
        "python": (Served(process, endpoint), bench.dial(zmq.SUB, address, subscribe=b"")),
    }

    publishers = {}
    for name, (served, socket) in contenders.items():
        publishers[name, "idle"] = Publisher(socket, [served.process])
        publishers[name, "busy"] = Publisher(socket, [served.process, _asker(bench, served, "arm", "wide")])
        publishers[name, "light"] = Publisher(socket, [served.process, _asker(bench, served, "arm")])
    publishers["floor", "idle"] = metronome(bench)
    late = p99s(publishers, 0.2, bench.scaled(30))
    p99 = {name: found.arrived for name, found in late.items()}
    bench.report("p99 lateness, control plane busy", p99["ours", "busy"], "s", PYTHON, p99["python", "busy"], better=10)
    bench.report("The same, as the frame is made", late["ours", "busy"].made, "s", PYTHON, late["python", "busy"].made)
    bench.report("p99 lateness, short requests only", p99["ours", "light"], "s", PYTHON, p99["python", "light"])
    bench.report("p99 lateness, no requests", p99["ours", "idle"], "s", PYTHON, p99["python", "idle"])
    bench.report("p99 lateness, no requests, against the floor", p99["ours", "idle"], "s", FLOOR, p99["floor", "idle"])


def _asker(bench: Bench, served: Served, *names: str) -> subprocess.Popen:
    return bench.start(module("benchmarks.harness.loads", "ask", served.address(Port.CONTROL), *names))[0]
