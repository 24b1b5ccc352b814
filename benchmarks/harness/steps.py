"""One step with the envelope, in this process and on one core, against the faster of torch and optax."""

import os

import numpy as np

from adaptd.optim import Optimizer
from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.timing import medians
from benchmarks.peers.settings import BOUND, CLIP_NORM, LR

DTYPES = ("float64", "float32")


def keep_to_one_core() -> None:
    """Before torch and JAX load, since they size their thread pools by it."""
    os.sched_setaffinity(0, {max(os.sched_getaffinity(0))})


def optimizer(rule: str, size: int, dtype: str) -> Optimizer:
    return Optimizer(np.zeros(size, dtype), rule, lr=LR, min=-BOUND, max=BOUND, clip_norm=CLIP_NORM)


def compare(bench: Bench, rule: str, dtype: str, size: int, seconds: float, better: float) -> None:
    from benchmarks.peers.optax_rules import OptaxRule
    from benchmarks.peers.torch_rules import TorchRule

    gradients = work.gradients(size, dtype)
    ours = optimizer(rule, size, dtype)
    calls = {"ours": work.fed(ours.step, gradients)}
    for _ in range(3):
        ours.step(gradients[0])
    for name, peer in {"torch": TorchRule(size, rule, dtype), "optax": OptaxRule(size, rule, dtype)}.items():
        prepared = [peer.prepare(gradient) for gradient in gradients]
        for _ in range(3):
            peer.step(prepared[0])
        if peer.values.dtype != dtype or not np.allclose(peer.values, ours.x, rtol=1e-2, atol=0):
            raise RuntimeError(f"{name} does other work than adaptd for {rule} on {size:,} {dtype}")
        calls[name] = work.fed(peer.step, prepared)
    took = medians(calls, bench.scaled(seconds))
    faster, series = min(("torch", "optax"), key=took.__getitem__), f"{rule} {dtype}"
    measure = f"`{rule}`, {size:,} {dtype}"
    bench.report(measure, took["ours"], "s", faster, took[faster], better=better, point=(series, size))
