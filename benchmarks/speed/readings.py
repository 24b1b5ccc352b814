"""What `std`, `trusted`, `candidate` and `expect_change` cost a loop, in Python and C++.

The loop sleeps until halfway between two publications at 1 kHz, reads, and sends one observation, so that every frame
has new values. A loop that never asks for `std` or `candidate` still receives them. So the first two rows of each size
compare its `latest` with that on an `nlms` set, whose frames have only values. The others time each feature just after
a `latest` on a shadow set. The largest set is a layer of 12 outputs.
"""

import json
import subprocess
from typing import Any

import numpy as np

from benchmarks.harness import work
from benchmarks.harness.bench import Bench, Served
from benchmarks.harness.timing import Call, paced
from benchmarks.peers.settings import RATE_HZ

SHAPES = ((1, 4), (1, 84), (12, 128))  # outputs and features
SETS = ("nlms", "rls", "shadow", "features")  # only the last one's loop uses the features
FEATURES = ("`std`", "`trusted`", "`candidate`", "`expect_change`")
TICKS, ROUNDS = 8, 40

Times = dict[str, Any]  # by set, the seconds of each tick's `latest`, and then of any features


def measure(bench: Bench) -> None:
    served = bench.serve({})
    for language, timed in (("", _in_python), ("C++ ", _in_cpp)):
        with bench.if_installed(f"{language}readings"):
            for outputs, features in SHAPES:
                with bench.scope():
                    for name in SETS:
                        _create(bench, served, name, outputs, features)
                    _report(bench, language, outputs * features, timed(bench, served, outputs))


def _create(bench: Bench, served: Served, name: str, outputs: int, features: int) -> None:
    spec = {**work.spec(outputs * features, rule="rls"), "shadow": name in ("shadow", "features")}
    if name == "nlms":
        spec["optimizer"] = "nlms"
    elif outputs > 1:
        spec["optimizer"] = {"name": "rls", "outputs": outputs}
        spec["params"]["x0"]["shape"] = [outputs, features]
    client = bench.connect(served)
    client.request("create", set=name, spec=spec)
    bench.at_end(lambda: client.delete(name))


def _report(bench: Bench, language: str, size: int, times: Times) -> None:
    took = {name: np.median(times[name], axis=0).tolist() for name in SETS}
    for name, words in (("rls", "with `rls`"), ("shadow", "in shadow")):
        bench.report(f"{language}`latest` {words}, {size:,}", took[name][0], "s", "`nlms`", took["nlms"][0], within=1.1)
    for name, seconds in zip(FEATURES, took["features"][1:], strict=False):
        bench.report(f"{language}{name}, {size:,}", seconds, "s", "`latest`", took["shadow"][0])


def _in_python(bench: Bench, served: Served, _: int) -> Times:
    with bench.connect(served) as client:
        loops = {name: _loop(client.open(name)) for name in SETS}
        return paced(loops, RATE_HZ, TICKS, bench.scaled(ROUNDS))


def _loop(opened: Any) -> list[Call]:
    p, random = opened.latest(), np.random.default_rng(0)
    regressors = random.normal(size=(256, p.values.size // opened.targets))
    targets = regressors[:, : opened.targets] + random.normal(0, 0.1, (256, opened.targets))

    def read() -> None:
        nonlocal p
        p = opened.latest()

    features = [lambda: p.std["x0"], lambda: p.trusted["x0"], lambda: p.candidate, lambda: opened.expect_change("x0")]
    observe = work.fed(opened.observe, list(zip(regressors, targets, strict=True)))
    return [read, *features, observe] if opened.name == "features" else [read, observe]


def _in_cpp(bench: Bench, served: Served, outputs: int) -> Times:
    command = [bench.program("harness/cpp_readings.cpp"), served.endpoint, outputs, TICKS, bench.scaled(ROUNDS), *SETS]
    times: Times = {name: [] for name in SETS}
    for name, *nanoseconds in map(json.loads, subprocess.check_output(list(map(str, command))).splitlines()):
        times[name].append(np.multiply(nanoseconds, 1e-9))
    return times
