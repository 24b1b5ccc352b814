"""`adaptd tune` as a whole command, on a cost that takes no time, so that all of its time is its own.

The cost is a chain of curved valleys that 400 rollouts do not solve, and the figure is the time for each rollout. The
peer is a whole script with the same budget. It keeps no journal and draws no plot, and it calls the cost in its own
process. `python -m benchmarks.tuning` counts the rollouts that each method needs, which is what matters once a rollout
takes a tenth of a second.
"""

import json

from benchmarks.harness.bench import Bench
from benchmarks.harness.processes import module, timed_run
from benchmarks.peers.pycma_script import BOUND

SIZES = (6, 200)
ROLLOUTS = 400


def measure(bench: Bench) -> None:
    import cma  # noqa: F401

    rollouts = bench.scaled(ROLLOUTS)
    for size in SIZES:
        param = {"init": 0.0, "shape": [size], "min": -BOUND, "max": BOUND}
        config = bench.config({"gains": {"rate_hz": 10, "params": {"x": param}}})
        options = ["--rollouts", rollouts, "--own", "--out", bench.path("tune"), "--json"]
        command = module("adaptd", "tune", config, "gains", "benchmarks.peers.pycma_script:cost", *options)
        seconds, printed = timed_run(command, check=False)  # it exits with 1 if it found nothing better
        ours = seconds / json.loads(printed)["rollouts"]
        theirs = timed_run(module("benchmarks.peers.pycma_script", size, rollouts))[0] / rollouts
        bench.report(f"`adaptd tune` for each rollout, {size}", ours, "s", "pycma", theirs)
