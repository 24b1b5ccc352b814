"""A set with `outputs`, with bounds, `disturbance_s = 0` and no other settings. The features are random.

A sample's cost is the mean over whole blocks, through `adaptd.optim.Optimizer`. The peer is a bare Kalman filter in
NumPy with one covariance for all outputs: it has no check or bounds, and is told its noise and process noise.

The share of a core is that of all the daemon's threads, while a Python loop sends a sample and reads the weights every
millisecond.
"""

import time
from itertools import cycle, islice

import numpy as np

from adaptd.optim import Optimizer
from benchmarks.harness.bench import Bench
from benchmarks.harness.checked_set import CheckedSet
from benchmarks.harness.processes import percent_of_a_core
from benchmarks.harness.timing import turns
from benchmarks.peers.layer_kalman import LayerKalman
from benchmarks.peers.settings import RATE_HZ

SIZES, HEADLINE = ((32, 3), (128, 12), (512, 64)), (128, 12)
NOISE, BOUNDS = 0.1, {"min": -10.0, "max": 10.0}


def measure(bench: Bench) -> None:
    for features, outputs in SIZES[: 2 if bench.quick else None]:
        _compare_samples(bench, features, outputs)
    _share_of_a_core(bench, *HEADLINE)


def _samples(features: int, outputs: int) -> list[tuple[np.ndarray, np.ndarray]]:
    random = np.random.default_rng(0)
    rows = np.tanh(random.normal(size=(8192, features)))
    truth = rows @ random.normal(0, features**-0.5, (features, outputs))
    return list(zip(rows, truth + random.normal(0, NOISE, truth.shape), strict=True))


def _compare_samples(bench: Bench, features: int, outputs: int) -> None:
    weights, samples = np.zeros((outputs, features)), _samples(features, outputs)
    settings = {"outputs": outputs, "rate_hz": RATE_HZ, "screen": True, "disturbance_s": 0, **BOUNDS}
    learners = {
        "ours": Optimizer(weights.copy(), "rls", **settings),
        "peer": LayerKalman(weights, 1.0, 1e-6, NOISE**2),
    }
    took: dict[str, list[float]] = {name: [] for name in learners}
    for name in turns(list(learners), 3):
        observe, start = learners[name].observe, time.perf_counter()
        for sample in samples[: bench.scaled(len(samples))]:
            observe(*sample)
        took[name].append((time.perf_counter() - start) / bench.scaled(len(samples)))
    ours, peer = (float(np.median(took[name])) for name in ("ours", "peer"))
    name, is_headline = f"A layer's sample, {features} by {outputs}", (features, outputs) == HEADLINE
    bench.report(name, ours, "s", "NumPy Kalman filter", peer, better=2, headline=is_headline)


def _share_of_a_core(bench: Bench, features: int, outputs: int) -> None:
    weights = {"init": 0.0, "shape": [outputs, features], **BOUNDS}
    rule = {"name": "rls", "outputs": outputs}
    spec = {"rate_hz": RATE_HZ, "disturbance_s": 0, "optimizer": rule, "params": {"weights": weights}}
    served, samples = bench.serve({}), cycle(_samples(features, outputs))
    checked = CheckedSet(bench, served, spec)
    layer = checked.open()

    def run() -> None:
        for sample in islice(samples, bench.scaled(5 * RATE_HZ)):
            layer.wait()
            checked.sent += layer.observe(*sample)

    share = percent_of_a_core(served.process, run)
    checked.check()
    bench.report(f"Share of a core, {features} by {outputs} at 1 kHz", share, "%", under=20)
