"""The managing calls from Python, and commands as whole processes.

`snapshot` and `restore` return once they are on disk, which is that of `/tmp`. A trial is begun and ended at once.
`dump` saves the flight recorder of a set that has had 512 gradients, or so many that its ring is full. Every other
command costs about as much as `adaptd status`, most of which is Python's start.
"""

import os
import sys
from collections.abc import Callable
from functools import partial
from itertools import count

import numpy as np

from benchmarks.harness import work
from benchmarks.harness.bench import Bench, Served
from benchmarks.harness.checked_set import CheckedSet
from benchmarks.harness.peer_clients import ECHO, echo_call, start_echo
from benchmarks.harness.processes import module
from benchmarks.harness.timing import medians, process_medians

WRITE, COPY, IMPORTS = "writing and syncing the values", "one memory copy", "importing typer, zmq and NumPy"
WIDE = 300  # parameters, with which a set gets the largest ring


def measure(bench: Bench) -> None:
    served = bench.serve({})
    with bench.scope():
        _calls(bench, served, work.SIZE, ECHO, echo_call(bench, start_echo(bench)))
    with bench.scope():
        _calls(bench, served, work.LARGEST_SIZE, COPY, partial(np.copyto, *np.ones((2, work.LARGEST_SIZE))))
    _commands(bench, served)


def _calls(bench: Bench, served: Served, size: int, memory_floor: str, floor_call: Callable) -> None:
    checked = CheckedSet(bench, served, work.spec(size, rate_hz=0.1))
    arm, values, names = checked.client.manage(checked.name), work.gradients(size)[0], count()
    arm.snapshot("kept")
    file = os.open(bench.path("floor"), os.O_WRONLY | os.O_CREAT)
    bench.at_end(partial(os.close, file))

    def write() -> None:
        os.pwrite(file, values, 0)
        os.fsync(file)

    calls = {
        "`status`": arm.status,
        "`snapshot`": lambda: arm.snapshot(f"kept{next(names)}"),
        "`restore`": partial(arm.restore, "kept"),
        "A trial": lambda: arm.trial(values).end(),
    }
    took = medians({**calls, memory_floor: floor_call, WRITE: write}, bench.scaled(0.8))
    for name in calls:
        floor = WRITE if name in ("`snapshot`", "`restore`") else memory_floor
        bench.report(f"{name}, {size:,}", took[name], "s", floor, took[floor])


def _commands(bench: Bench, served: Served) -> None:
    CheckedSet(bench, served, work.spec(names=4))
    wide, files = CheckedSet(bench, served, work.spec(WIDE), "wide"), {}
    step = wide.stepping()
    for _ in range(bench.scaled(20_000)):
        step()
    wide.check()
    commands = {"status": ["status"], "status arm": ["status", "arm"]}
    for name in ("arm", "wide"):
        files[name] = bench.path("dump")
        commands[name] = ["dump", name, files[name], "--force"]
    commands = {name: module("adaptd", *words, "--endpoint", served.endpoint) for name, words in commands.items()}
    floor = [sys.executable, "-c", "import msgpack, numpy, typer, zmq"]
    took = process_medians({**commands, IMPORTS: floor}, bench.scaled(3))
    for name in ("status", "status arm"):
        bench.report(f"`adaptd {name}`", took[name], "s", IMPORTS, took[IMPORTS], under=0.4)
    for name, what in (("arm", "a short run"), ("wide", "a full ring")):
        bench.report(f"`adaptd dump` of {what}", took[name], "s", IMPORTS, took[IMPORTS])
