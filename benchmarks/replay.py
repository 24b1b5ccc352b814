"""`adaptd replay` of an hour at 1 kHz, as a whole command with its plot."""

import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import numpy as np

from adaptd.monitor.exporters import recording
from adaptd.protocol.entries import ENTRY, ENTRY_BYTES, EntryKind
from benchmarks.harness import work
from benchmarks.harness.bench import Bench

_SIZE, _RATE, _HOUR = 16, 1000, 3600
# It reports its own peak memory, since the figure that a parent can ask for includes the parent's.
_COMMAND = """import atexit, pathlib, adaptd.cli
atexit.register(lambda: print(pathlib.Path("/proc/self/status").read_text()))
adaptd.cli.main()"""


def measure(bench: Bench) -> None:
    recording.FLUSH_SECONDS = 0.0  # a flush for each second of inputs, as there is live
    adam = work.spec(_SIZE, _RATE, names=_SIZE)
    sets = {"rls": {**adam, "optimizer": "rls"}, "adam": adam}
    with bench.scope():
        client = bench.connect(bench.serve(sets))
        starts = {name: client.request("dump", set=name) for name in sets}
    _replay(_recording(bench, starts["rls"], 1, 1))  # compiles
    short = _replay(_recording(bench, starts["rls"], bench.scaled(_HOUR // 10), 1))[1]
    for name, what, rows in (("rls", "observations, `rls`", 1), ("adam", "gradients, `adam`", 0)):
        seconds, megabytes = _replay(_recording(bench, starts[name], bench.scaled(_HOUR), rows))
        bench.report(f"Replay of an hour of {what}", seconds, under=10)
        if rows:
            bench.report("Its peak memory", megabytes, "MB", "a tenth as long", short, within=1.2)


def _recording(bench: Bench, start: dict[str, Any], seconds: int, rows: int) -> Path:
    """As `record --inputs` writes it. The entries are made here, since the daemon's clock cannot be hurried."""
    path, random = bench.path("recording"), np.random.default_rng(0)
    inputs = np.zeros(_RATE, [("header", ENTRY), ("numbers", float, _SIZE + rows)])
    header, numbers, truth = inputs["header"], inputs["numbers"], random.normal(0, 0.2, _SIZE)
    header["length"], header["kind"], header["submitted"] = inputs.itemsize - ENTRY_BYTES, EntryKind.INPUT, 1
    header["rows"], header["at"] = rows, time.monotonic_ns() + np.arange(_RATE) * (10**9 // _RATE)
    with recording.Recording(path, has_inputs=True) as out:
        out.write_inputs({"arm": start})
        for _ in range(seconds):
            numbers[:] = random.normal(size=numbers.shape)
            if rows:
                numbers[:, -1] = numbers[:, :-1] @ truth + 0.05 * numbers[:, -1]
            out.write_inputs({"arm": {**start, "entries": inputs.tobytes()}})
            out.write(None)
            header["at"] += 10**9
    return path


def _replay(path: Path) -> tuple[float, float]:
    """Seconds and megabytes."""
    began = time.perf_counter()
    done = subprocess.run([sys.executable, "-c", _COMMAND, "replay", path], capture_output=True, text=True, check=True)
    seconds = time.perf_counter() - began
    path.unlink()
    return seconds, int(done.stdout.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6
