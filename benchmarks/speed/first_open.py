"""What a process pays for its first `open`, beside the same over ZeroMQ.

Each run is a new Python process that has imported adaptd. The time is from `connect` until the first `step` has
returned. The memory is how much its resident size has grown after a further 0.3 s of a 1 kHz loop. With a fallback,
`open` returns at once, and the loop runs until 0.3 s after the daemon's values have arrived. A stall is from the
moment at which a tick was due until its `latest` and `push` have returned, so it includes the loop's own wake-up.
Each figure is the median of five runs.
"""

import json
import subprocess

import numpy as np

from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.checked_set import CheckedSet
from benchmarks.harness.processes import module
from benchmarks.harness.timing import turns

ZEROMQ = "over ZeroMQ"


def measure(bench: Bench) -> None:
    arm = CheckedSet(bench, bench.serve({}), work.spec())
    watcher = arm.open()
    runs: dict[tuple[str, str], list[dict]] = {
        (transport, mode): [] for transport in ("default", "zeromq") for mode in ("waiting", "fallback")
    }
    for transport, mode in turns(list(runs), bench.scaled(5)):
        # Gradients are refused while a loop's values are far behind the daemon's, so the fallback is near them.
        fallback = {"x0": watcher.latest().values.round(1).tolist()} if mode == "fallback" else None
        command = module(
            "benchmarks.harness.first_open", arm.served.endpoint, arm.name, transport, json.dumps(fallback)
        )
        runs[transport, mode].append(found := json.loads(subprocess.check_output(command)))
        arm.sent += found["sent"]
    arm.check()
    for name, mode, figure, unit, under in (
        ("The first `open`", "waiting", "seconds", "s", 0.2),
        ("The memory that it adds", "waiting", "megabytes", "MB", 60),
        ("The longest stall of a loop with a fallback", "fallback", "stall", "s", 2e-3),
    ):
        ours, theirs = (float(np.median([run[figure] for run in runs[way, mode]])) for way in ("default", "zeromq"))
        bench.report(name, ours, unit, ZEROMQ, theirs, under=under)
