"""The C++ client against a bare ZeroMQ client in C.

A turn is one run of a program, of up to 300 calls. The paced loops read and send halfway between two publications.
The C++ client's `push` only hands the gradient over, to a ring or to a thread, so each has a second row: the delay from
the start of the tick until the engine takes the gradient, as the flight recorder notes it. The engine reads a ring
when it next wakes, which here is at the next publication. The large set is published at 0.1 Hz.
"""

import json
import subprocess
import time
from typing import Any

import numpy as np

from adaptd.protocol.endpoints import Port
from adaptd.protocol.entries import ENTRY, ENTRY_BYTES, EntryKind
from benchmarks.harness import work
from benchmarks.harness.bench import Bench, Served
from benchmarks.harness.checked_set import CheckedSet
from benchmarks.harness.peer_clients import BARE, ECHO, Echo, echo_frame, start_echo
from benchmarks.harness.timing import turns

TRANSPORTS = {"default": "", "zeromq": " over ZeroMQ"}  # with what each adds to a row's name
_LOSS_PER_NS = 1e-15  # a paced program sends the time as its loss, scaled so that it stays below the guard's limit


def measure(bench: Bench) -> None:
    bench.program("harness/cpp_client.cpp")
    served, echo = bench.serve({}), start_echo(bench)
    with bench.scope():
        _paced(bench, served)
    with bench.scope():
        took = _steps(bench, CheckedSet(bench, served, work.spec()), echo, calls=300, rounds=20)
    bench.report("C++ `step`", took["default"], "s", ECHO, took[ECHO], better=30, headline=True)
    bench.report("C++ `step` over ZeroMQ", took["zeromq"], "s", ECHO, took[ECHO])
    took = _steps(bench, CheckedSet(bench, served, work.spec(work.LARGEST_SIZE, 0.1)), echo, calls=10, rounds=2)
    for transport, over in TRANSPORTS.items():
        bench.report(f"C++ `step`{over}, {work.LARGEST_SIZE:,}", took[transport], "s", ECHO, took[ECHO], within=2.5)


def _paced(bench: Bench, served: Served) -> None:
    arm = CheckedSet(bench, served, work.spec())
    frame, sockets = work.frame(arm.description, work.gradients()[0]), (Port.SMALL_IN, Port.SMALL_OUT)
    commands = {transport: _ours(bench, arm, transport, "paced", 100) for transport in TRANSPORTS}
    commands[BARE] = _bare(bench, frame, 100, *map(served.address, sockets))
    costs, began = _in_turns(arm, commands, bench.scaled(25))
    sent_at, taken_at = _recorded_times(arm)
    sender = np.array(list(began.values()))[np.searchsorted(list(began), sent_at) - 1]
    delays = {name: float(np.median((taken_at - sent_at)[sender == name])) * 1e-9 for name in commands}
    for transport, over in TRANSPORTS.items():
        name, better = f"C++ `latest` + `push`{over}", 10 if transport == "default" else None
        bench.report(name, _median(costs[transport]), "s", BARE, _median(costs[BARE]), better=better)
        bench.report(f"The delay until the daemon has that gradient{over}", delays[transport], "s", BARE, delays[BARE])
    ours, bare = (float(np.percentile(costs[name], 99.9)) for name in ("default", BARE))
    bench.report("C++ `latest` + `push`, p99.9", ours, "s", BARE, bare)


def _recorded_times(arm: CheckedSet) -> tuple[np.ndarray, np.ndarray]:
    """For each paced gradient, the nanoseconds at which it was sent and at which the engine took it."""
    entries, offset, times = arm.client.request("dump", set=arm.name)["entries"], 0, []
    while offset < len(entries):
        entry = np.frombuffer(entries, ENTRY, 1, offset)[0]
        if entry["kind"] == EntryKind.INPUT and entry["loss"] != work.LOSS:
            times.append((entry["loss"] / _LOSS_PER_NS, entry["at"]))
        offset += ENTRY_BYTES + (int(entry["length"]) + 7) // 8 * 8
    return tuple(np.transpose(times))


def _steps(bench: Bench, arm: CheckedSet, echo: Echo, calls: int, rounds: int) -> dict[str, float]:
    commands = {transport: _ours(bench, arm, transport, "step", calls) for transport in TRANSPORTS}
    commands[ECHO] = _bare(bench, echo_frame(arm.description["size"]), calls, echo.address)
    return {name: _median(times) for name, times in _in_turns(arm, commands, bench.scaled(rounds))[0].items()}


def _ours(bench: Bench, arm: CheckedSet, transport: str, mode: str, calls: int) -> list[Any]:
    return [bench.program("harness/cpp_client.cpp"), arm.served.endpoint, arm.name, transport, mode, calls]


def _bare(bench: Bench, frame: bytes, calls: int, *addresses: str) -> list[Any]:
    file = bench.path("frame")
    file.write_bytes(frame)
    return [bench.program("peers/bare_client.c"), file, calls, *addresses]


def _in_turns(arm: CheckedSet, commands: dict[str, list[Any]], rounds: int) -> tuple[dict[str, list], dict[int, str]]:
    """The seconds of each contender's calls, and whose turn began at which nanosecond."""
    seconds: dict[str, list] = {name: [] for name in commands}
    began = {}
    for name in turns(list(commands), rounds):
        began[time.monotonic_ns()] = name
        found = json.loads(subprocess.check_output(list(map(str, commands[name]))))
        seconds[name] += [nanoseconds * 1e-9 for nanoseconds in found["ns"]]
        arm.sent += found["sent"] * (name != ECHO)
    arm.check()
    return seconds, began


def _median(times: Any) -> float:
    return float(np.median(times))
