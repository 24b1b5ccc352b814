"""`step()` through the Python client.

The echo server does no work. A bare pyzmq socket sends it a prepared frame of the same size, over the same transport;
against shared memory that is ipc. The peer daemons speak msgpack, and torch's Adam is fused. adaptd stays awake between
steps that come back to back, so where waking an idle core is slow, even ZeroMQ can beat the echo server.

Over shared memory the client and the engine spin for each other if Linux has given them a core each, which it does
while one is free. Otherwise every step costs two context switches, as the row for one core shows. torch is timed in
turns of its own, since its OpenMP threads spin for milliseconds after each step, and would take that free core.

The row by name has four named parameters, and msgpack `step` is a plain request to the control socket. For the rows
with a size, the set is published at 0.1 Hz, so that publishing does not drown the round trips.
"""

import os

import msgpack
import zmq

from adaptd.protocol.endpoints import Port
from benchmarks.harness import work
from benchmarks.harness.bench import Bench, Served
from benchmarks.harness.checked_set import CheckedSet
from benchmarks.harness.peer_clients import ECHO, Echo, echo_call, python_daemon_step, start_echo
from benchmarks.harness.timing import Call, medians

NAMES = 4
ARM_ELEMENTS, ARM_JOINTS = 84, 6


def measure(bench: Bench) -> None:
    with bench.scope():
        served, echo = bench.serve({}), start_echo(bench)
        for part in (_against_peers, _against_torch, _other_ways_in):
            with bench.scope():
                part(bench, served, echo)
        for size in (20_000, work.LARGEST_SIZE):
            with bench.scope():
                _at_size(bench, served, echo, size)
    for keys in (False, True):
        with bench.scope():
            _over_tcp(bench, keys)
    with bench.scope():
        _on_one_core(bench)


def _against_peers(bench: Bench, served: Served, echo: Echo) -> None:
    arm = CheckedSet(bench, served, work.spec())
    calls = {"default": arm.stepping(), "zeromq": arm.stepping(shared_memory=False), ECHO: echo_call(bench, echo)}
    calls["NumPy"] = python_daemon_step(bench, "numpy")
    took = medians(calls, bench.scaled(4.0))
    arm.check()
    bench.report("`step`", took["default"], "s", ECHO, took[ECHO], better=15, headline=True)
    bench.report("`step` over ZeroMQ", took["zeromq"], "s", ECHO, took[ECHO], within=1.2, headline=True)
    _report_against(bench, took, "NumPy", better=1.5)


def _against_torch(bench: Bench, served: Served, _: Echo) -> None:
    with bench.if_installed("`step` over ZeroMQ against torch"):
        import torch  # noqa: F401

        arm = CheckedSet(bench, served, work.spec())
        calls = {"zeromq": arm.stepping(shared_memory=False), "torch": python_daemon_step(bench, "torch")}
        took = medians(calls, bench.scaled(2.0))
        arm.check()
        _report_against(bench, took, "torch", better=3)


def _report_against(bench: Bench, took: dict[str, float], peer: str, better: float) -> None:
    name = f"`step` over ZeroMQ against {peer}"
    bench.report(name, took["zeromq"], "s", f"pyzmq daemon on {peer}", took[peer], better=better)


def _on_one_core(bench: Bench) -> None:
    cpus = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cpus)})  # the servers inherit it
    bench.at_end(lambda: os.sched_setaffinity(0, cpus))
    arm = CheckedSet(bench, bench.serve({}), work.spec())
    took = medians({"ours": arm.stepping(), ECHO: echo_call(bench, start_echo(bench))}, bench.scaled(1.5))
    arm.check()
    bench.report("`step`, all on one core", took["ours"], "s", ECHO, took[ECHO])


def _other_ways_in(bench: Bench, served: Served, echo: Echo) -> None:
    arm = CheckedSet(bench, served, work.spec(names=NAMES))
    axis = CheckedSet(bench, served, work.spec(rule="rls"), "axis")
    links = CheckedSet(bench, served, work.spec(ARM_ELEMENTS, rule="rls"), "links")
    whole_arm = f"`fit`, {ARM_JOINTS} rows of {ARM_ELEMENTS}"
    calls = {
        "`step` by name": arm.fed(arm.open().step, work.with_losses(work.by_name(work.gradients(), NAMES))),
        "`fit`": axis.fed(axis.open().fit, work.observations()),
        whole_arm: links.fed(links.open().fit, work.observations(ARM_ELEMENTS, ARM_JOINTS)),
        "msgpack `step`": _msgpack_step(bench, arm),
    }
    took = medians({**calls, ECHO: echo_call(bench, echo)}, bench.scaled(2.0))
    for each in (arm, axis, links):
        each.check()
    for name in calls:
        bench.report(name, took[name], "s", ECHO, took[ECHO], under=1e-3 if name == whole_arm else None)


def _msgpack_step(bench: Bench, arm: CheckedSet) -> Call:
    socket = bench.dial(zmq.DEALER, arm.served.address(Port.CONTROL))

    def step(gradient: list[float], loss: float) -> None:
        socket.send(msgpack.packb({"op": "step", "set": arm.name, "gradient": gradient, "loss": loss}))
        msgpack.unpackb(socket.recv())

    return arm.fed(step, work.with_losses([gradient.tolist() for gradient in work.gradients()]))


def _at_size(bench: Bench, served: Served, echo: Echo, size: int) -> None:
    arm = CheckedSet(bench, served, work.spec(size, rate_hz=0.1))
    calls = {f"`step`, {size:,}": arm.stepping(), f"`step` over ZeroMQ, {size:,}": arm.stepping(shared_memory=False)}
    took = medians({**calls, ECHO: echo_call(bench, echo, size)}, bench.scaled(1.5))
    arm.check()
    for name in calls:
        bench.report(name, took[name], "s", ECHO, took[ECHO])


def _over_tcp(bench: Bench, keys: bool) -> None:
    arm = CheckedSet(bench, bench.serve({}, endpoint="tcp://127.0.0.1:0", keys=keys), work.spec())
    calls = {"ours": arm.stepping(shared_memory=False), ECHO: echo_call(bench, start_echo(bench, True, keys))}
    took = medians(calls, bench.scaled(1.5))
    arm.check()
    bench.report(f"`step` over ZeroMQ, TCP{' with keys' * keys}", took["ours"], "s", ECHO, took[ECHO])
