"""`status`, `snapshot` and `restore` from Python."""

import os
from functools import partial
from itertools import count

from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.timing import medians

WRITE = "writing and syncing the values"


def measure(bench: Bench) -> None:
    echo = work.start_echo(bench)
    for size in work.SIZES:
        with bench.scope():
            _at_size(bench, size, echo)


def _at_size(bench: Bench, size: int, echo: work.Echo) -> None:
    client = bench.connect(bench.serve({"arm": work.spec(size, rate_hz=0.1)}))
    arm, gradient = client.manage("arm"), work.gradients(size)[0]
    client.request("step", set="arm", gradient=gradient, binary=True)
    arm.snapshot("kept")
    file = os.open(bench.path("floor"), os.O_WRONLY | os.O_CREAT)
    bench.at_end(partial(os.close, file))
    names = count()

    def write() -> None:
        os.pwrite(file, gradient, 0)
        os.fsync(file)

    floor, bare = (
        ("one memory copy", work.copy_call(size)) if size > 10**6 else (work.ECHO, work.echo_call(bench, echo))
    )
    calls = {
        "status": arm.status,
        "snapshot": lambda: arm.snapshot(f"kept{next(names)}"),
        "restore": partial(arm.restore, "kept"),
        floor: bare,
        WRITE: write,
    }
    took = medians(calls, bench.scaled(0.6))
    for call, peer in (("status", floor), ("snapshot", WRITE), ("restore", WRITE)):
        bench.report(f"`{call}`, {size:,}", took[call], "s", peer, took[peer])
