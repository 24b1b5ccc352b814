"""`adaptd replay` of a 1 kHz recording, as a whole command with its plot.

The recordings are as `record --inputs` writes them. The peer's time is that of a Python loop over the same number of
inputs, from the median of one: padasip's RLS on each row, or Adam in NumPy. It reads no file and draws no plot. A short
replay is nearly all start-up, so it stands beside that.
"""

import json
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from adaptd.monitor.exporters import recording
from adaptd.protocol.entries import ENTRY, ENTRY_BYTES, EntryKind
from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.processes import timed_run
from benchmarks.harness.timing import medians
from benchmarks.peers.numpy_adam import NumpyAdam
from benchmarks.peers.settings import RATE_HZ

_HOUR = 3600
_IMPORTS = "import matplotlib.figure, mcap.reader, numba, pydantic, typer"
# It reports its own peak memory, since the figure that a parent can ask for includes the parent's.
_COMMAND = """import atexit, pathlib, adaptd.cli
atexit.register(lambda: print("STATUS", pathlib.Path("/proc/self/status").read_text()))
adaptd.cli.main()"""


class Recorded(NamedTuple):
    seconds: int
    size: int
    rows: int  # in each input; 0 for gradients


class Cost(NamedTuple):
    seconds: float
    megabytes: float


def measure(bench: Bench) -> None:
    from benchmarks.peers.least_squares import PadasipRule

    recording.FLUSH_SECONDS = 0.0  # a flush for each second of inputs, as there is live
    hour = bench.scaled(_HOUR)
    _replay(bench, Recorded(1, work.SIZE, 1))  # compiles
    short, imports = _replay(bench, Recorded(10, 3, 1)), timed_run([sys.executable, "-c", _IMPORTS])[0]
    bench.report("Replay of 10 s of observations, 3", short.seconds, "s", "importing its libraries", imports)
    for name, recorded, under in (
        ("30 s of 6 rows of 84", Recorded(bench.scaled(30), 84, 6), None),
        ("an hour of gradients", Recorded(hour, work.SIZE, 0), 10),
        ("an hour of observations", Recorded(hour, work.SIZE, 1), 10),
    ):
        cost = _replay(bench, recorded)
        if recorded.rows:
            peer, call = "padasip", work.fed(PadasipRule(recorded.size).observe, work.observations(recorded.size))
        else:
            peer, call = "NumPy", work.fed(NumpyAdam(recorded.size).step, [(each,) for each in work.gradients()])
        theirs = medians({peer: call}, 0.1)[peer] * recorded.seconds * RATE_HZ * max(recorded.rows, 1)
        bench.report(f"Replay of {name}", cost.seconds, "s", peer, theirs, under=under)
    shorter = _replay(bench, Recorded(hour // 10, work.SIZE, 1))
    bench.report("Its peak memory", cost.megabytes, "MB", "a tenth as long", shorter.megabytes, within=1.2)


def _replay(bench: Bench, recorded: Recorded) -> Cost:
    path = _recording(bench, recorded)
    seconds, printed = timed_run([sys.executable, "-c", _COMMAND, "replay", str(path), "--json"])
    path.unlink()
    report, _, status = printed.partition("STATUS")
    found, inputs = json.loads(report), recorded.seconds * RATE_HZ
    if found["accepted"] != inputs or sum(found["screened"].values()) > inputs / 1000:
        raise RuntimeError(f"of {inputs:,} inputs, {found['refused']} were refused and {found['screened']} screened")
    return Cost(seconds, int(status.partition("VmHWM:")[2].split()[0]) * 1024 / 1e6)


def _first_excerpt(bench: Bench, recorded: Recorded) -> dict[str, Any]:
    """The settings and the state of a new set."""
    spec = work.spec(recorded.size, rule="rls" if recorded.rows else "adam", names=recorded.size)
    with bench.scope():
        return bench.connect(bench.serve({"arm": spec})).request("dump", set="arm")


def _recording(bench: Bench, recorded: Recorded) -> Path:
    """The entries are made here, since the daemon's clock cannot be hurried."""
    (seconds, size, rows), start = recorded, _first_excerpt(bench, recorded)
    path, random = bench.path("recording"), np.random.default_rng(0)
    inputs = np.zeros(RATE_HZ, [("header", ENTRY), ("numbers", float, rows * (size + 1) or size)])
    header, numbers, truth = inputs["header"], inputs["numbers"], random.normal(0, 0.2, size)
    header["length"], header["kind"], header["submitted"] = inputs.itemsize - ENTRY_BYTES, EntryKind.INPUT, 1
    header["rows"], header["at"] = rows, time.monotonic_ns() + np.arange(RATE_HZ) * (10**9 // RATE_HZ)
    header["loss"] = work.LOSS
    with recording.Recording(path, has_inputs=True) as out:
        out.write_inputs({"arm": start})
        for second in range(seconds):
            numbers[:] = random.normal(size=numbers.shape)
            if rows:
                regressors = numbers[:, :-rows].reshape(RATE_HZ, rows, size)
                numbers[:, -rows:] = regressors @ truth + 0.05 * numbers[:, -rows:]
            else:
                numbers += 3 * (-1) ** second  # the screen would hold back noise alone
            out.write_inputs({"arm": {**start, "entries": inputs.tobytes()}})
            out.write(None)
            header["at"] += 10**9
    return path
