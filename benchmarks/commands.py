"""Each command as a whole process."""

import os
import statistics
import subprocess
import sys
import time

import typer.main

from adaptd.cli import app
from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.processes import module

FLOOR = "importing typer, zmq and NumPy"
_IMPORTS = [sys.executable, "-c", "import msgpack, numpy, typer, zmq"]

# In an order in which each finds what it needs. The commands that run until they are stopped get --help.
LINES = (
    "status",
    "status arm",
    "sets",
    "get arm",
    "freeze arm",
    "resume arm",
    "assign arm x0=[1,2,3,4]",
    "configure arm lr=1e-3",
    "snapshot arm kept",
    "snapshots arm",
    "diff arm kept",
    "restore arm kept",
    "rollback arm --ago 0s",
    "reset arm",
    "history",
    "export arm values.json --force",
    "import arm values.json",
    "check arm.toml",
    "create other arm.toml",
    "delete other",
    "keys list --keys keys",
)
_UNDER = {"status": 0.4, "status arm": 0.4}


def measure(bench: Bench) -> None:
    sets = {"arm": work.spec(names=4)}
    bench.config(sets).rename(bench.folder / "arm.toml")
    environment = {**os.environ, "ADAPTD_ENDPOINT": bench.serve(sets).endpoint}
    others = getattr(typer.main.get_command(app), "commands").keys() - {line.split()[0] for line in LINES}  # noqa: B009
    lines = [*LINES, *(f"{name} --help" for name in sorted(others))]

    def run(command: list[str]) -> float:
        start = time.monotonic()
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL, cwd=bench.folder, env=environment)
        return time.monotonic() - start

    times: dict[str, list[float]] = {line: [] for line in lines}
    floors = []
    for _ in range(bench.scaled(3)):
        for index, line in enumerate(lines):
            floors += [] if index % 8 else [run(_IMPORTS)]
            times[line].append(run(module("adaptd", *line.split())))
    for line, found in times.items():
        floor = statistics.median(floors)
        bench.report(f"`adaptd {line}`", statistics.median(found), "s", FLOOR, floor, under=_UNDER.get(line))
