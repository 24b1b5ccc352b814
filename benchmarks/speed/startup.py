"""From starting `adaptd serve` until a client has values.

The first start has an empty cache. In the large store every set has learned and has a snapshot, and one has 3 million
parameters and five snapshots.
"""

import os
import statistics
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

from benchmarks.harness import work
from benchmarks.harness.bench import Bench, Served
from benchmarks.harness.processes import module

FLOOR = "importing its libraries"
_IMPORTS = "import msgpack, numba, pydantic, typer, zmq"


def measure(bench: Bench) -> None:
    sets = {"arm": work.spec()}
    _compare(bench, "Start to first publication", bench.config(sets), bench.path("state"), 3, under=2)
    if not bench.quick:
        took, log = _start(bench, bench.config(sets), bench.path("state"), ADAPTD_CACHE=str(bench.path("cache")))
        if "compiling" not in log:
            raise RuntimeError(f"the first start did not say that it compiles: {log}")
        bench.report("The first start, which compiles", took, under=30, headline=True)

    sets |= {f"arm{index}": work.spec(rate_hz=1, names=4) for index in range(bench.scaled(1000))}
    sets["net"] = work.spec(bench.scaled(work.LARGEST_SIZE), rate_hz=1)
    state = _filled_store(bench, sets)
    megabytes = sum(file.stat().st_size for file in state.iterdir()) / 1e6
    _compare(bench, f"Start with {len(sets):,} sets in a store of {megabytes:.0f} MB", bench.config(sets), state, 2)


def _compare(bench: Bench, measure: str, config: Path, state: Path, runs: int, **target: float) -> None:
    ours, floor = [], []
    for _ in range(bench.scaled(runs)):
        ours.append(_start(bench, config, state)[0])
        start = time.monotonic()
        subprocess.run([sys.executable, "-c", _IMPORTS], check=True)
        floor.append(time.monotonic() - start)
    bench.report(measure, statistics.median(ours), "s", FLOOR, statistics.median(floor), **target)


def _start(bench: Bench, config: Path, state: Path, **variables: str) -> tuple[float, str]:
    """The seconds, and the daemon's log."""
    endpoint, log = f"ipc://{bench.path('run')}", bench.path("log")
    command = module("adaptd", "serve", config, "--endpoint", endpoint, "--state", state)
    with bench.scope(), log.open("w") as errors:
        start = time.monotonic()
        process = bench.spawn(command, stderr=errors, env={**os.environ, **variables})
        bench.connect(Served(process, endpoint)).open("arm").latest()
        return time.monotonic() - start, log.read_text()


def _filled_store(bench: Bench, sets: dict[str, Any]) -> Path:
    """Every set has learned, and has a snapshot; the large one has five."""
    state = bench.path("state")
    with bench.scope():
        served = bench.serve(sets, state=state)
        client = bench.connect(served)
        for name, status in client.status()["sets"].items():
            client.request("step", set=name, gradient=work.gradients(status["size"])[0], loss=work.LOSS, binary=True)
            for number in range(5 if name == "net" else 1):
                client.manage(name).snapshot(f"kept{number}")
        served.process.terminate()
        served.process.wait()
    return state
