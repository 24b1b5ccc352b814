"""One step of each rule, with the whole envelope, against the fastest peer.

`adaptd.optim.Optimizer` is the engine's own learner without its flight recorder, called from Python. It has the screen
on, a guard, `scale`, `clip_norm`, `max_rate` and bounds. The peers check, scale, clip, limit the rate and bound too,
and must first reach the same values as adaptd. optax also screens for spikes and keeps a second array for the output.
Neither has a guard or counts anything for telemetry. Each may use every core. torch is fused wherever it has a fused
rule. optax is one jitted function with donated buffers, and gets its gradient as a JAX array. Each row names the faster
peer. For the lightest rules, a further row shows "bare optax", which has no screen and no output.

`rls` tunes itself, and its peers have a fixed forgetting factor. An observation is one row, and its time is the mean
over a turn, so that the work at the end of each block counts. padasip and filterpy multiply whole matrices, so their
cost grows with the cube of the size.
"""

from collections.abc import Callable
from itertools import product
from typing import Any

import numpy as np

from adaptd.optim import Optimizer
from adaptd.schema.optimizers import OPTIMIZERS
from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.timing import Burst, burst_medians, timed
from benchmarks.peers.settings import CLIP_NORM, LR, RATE_HZ

MILLION = 1_000_000
TIMES_FASTER = {work.SIZE: 10, 1024: 10, 20_000: 2, MILLION: 1}  # the target, by size
ALSO_AT_THE_LARGEST_SIZE = ("sgd", "adam")  # the lightest rule, and the usual one
ALSO_AGAINST_BARE_OPTAX = ("sgd", "momentum")  # at a million elements, where a second array costs them most
OBSERVING_SIZES = (4, 84, 256)
HEADLINES = ("`rls`, 84", "`adam`, 1,024 float32", "`adam`, 1,000,000 float32")


def measure(bench: Bench) -> None:
    for rule, size in product(("rls", "nlms"), OBSERVING_SIZES):
        if bench.wants(name := f"`{rule}`, {size}"):
            _compare_observations(bench, name, rule, size)
    for rule in (rule for rule in OPTIMIZERS if rule not in ("rls", "nlms")):
        sizes = [*TIMES_FASTER, *[work.LARGEST_SIZE] * (rule in ALSO_AT_THE_LARGEST_SIZE)]
        for dtype, size in product(("float64", "float32"), (work.SIZE, 20_000) if bench.quick else sizes):
            if bench.wants(name := f"`{rule}`, {size:,} {dtype}"):
                _compare_gradients(bench, name, rule, size, dtype)


def optimizer(rule: str, size: int, dtype: str = "float64", **settings: Any) -> Optimizer:
    envelope = {**work.LIMITS, "rate_hz": RATE_HZ, "guard": work.GUARD, "screen": True}
    return Optimizer(np.zeros(size, dtype), rule, **envelope, **settings)


def _compare_gradients(bench: Bench, name: str, rule: str, size: int, dtype: str) -> None:
    from benchmarks.peers.optax_rules import OptaxRule
    from benchmarks.peers.torch_rules import TorchRule

    ours, gradients = optimizer(rule, size, dtype, lr=LR, clip_norm=CLIP_NORM), work.gradients(size, dtype)
    bursts = {"ours": _stepping(ours, ours.step, work.with_losses(gradients))}
    for _ in range(3):
        ours.step(gradients[0], work.LOSS)
    peers: dict[str, Any] = {"torch": TorchRule(size, rule, dtype), "optax": OptaxRule(size, rule, dtype)}
    if rule in ALSO_AGAINST_BARE_OPTAX and size == MILLION:
        peers["bare optax"] = OptaxRule(size, rule, dtype, bare=True)
    for peer_name, peer in peers.items():
        prepared = [peer.prepare(gradient) for gradient in gradients]
        for _ in range(3):
            peer.step(prepared[0])
        if peer.values.dtype != dtype or not np.allclose(peer.values, ours.x, rtol=1e-2, atol=0):
            raise RuntimeError(f"{peer_name} does other work than adaptd in {name}")
        bursts[peer_name] = timed(work.fed(peer.step, [(gradient,) for gradient in prepared]))
    # A peer's threads spin for a few milliseconds after its turn, so turns that may use threads are long.
    seconds, turn_s = (0.4, 0.04) if size >= MILLION else (0.2, 0.015) if size > 1024 else (0.1, 0.002)
    better = 2 if (rule, size) == ("adam", MILLION) else TIMES_FASTER.get(size, 1)
    took = burst_medians(bursts, bench.scaled(seconds), turn_s)
    bare = took.pop("bare optax", None)
    _report(bench, name, took, better=better, point=(f"{rule} {dtype}", size), headline=name in HEADLINES)
    if bare:
        bench.report(f"{name}, against the bare rule", took["ours"], "s", "bare optax", bare)


def _compare_observations(bench: Bench, name: str, rule: str, size: int) -> None:
    from benchmarks.peers.least_squares import FilterpyRls, PadasipRule

    ours, rows = optimizer(rule, size), work.observations(size)
    peers: dict[str, Any] = {"padasip": PadasipRule(size, rule)}
    if rule == "rls":
        peers["filterpy"] = FilterpyRls(size)
    for row in rows:  # the steady state is what is timed
        ours.observe(*row)
    bursts = {peer_name: timed(work.fed(peer.observe, rows)) for peer_name, peer in peers.items()}
    bursts["ours"] = _stepping(ours, ours.observe, rows)
    took = burst_medians({who: _averaged(burst) for who, burst in bursts.items()}, bench.scaled(0.5), 0.015)
    _report(bench, name, took, better=15 if rule == "rls" else None, headline=name in HEADLINES)


def _averaged(burst: Burst) -> Burst:
    """`rls` does more work at the end of each block, which a median of single calls would leave out."""
    return lambda count: [sum(burst(count)) // count] * count


def _stepping(ours: Optimizer, call: Callable[..., Any], arguments: list[Any]) -> Burst:
    """An input that the screen holds back is cheaper than a step, so it ends the run. A tripped guard raises."""
    burst = timed(work.fed(call, arguments))

    def checked(count: int) -> Any:
        before, times = ours.steps, burst(count)
        if ours.steps - before != count:
            raise RuntimeError(f"only {ours.steps - before} of {count} inputs took a step")
        return times

    return checked


def _report(bench: Bench, name: str, took: dict[str, float], **details: Any) -> None:
    fastest = min(took.keys() - {"ours"}, key=took.__getitem__)
    bench.report(name, took["ours"], "s", fastest, took[fastest], **details)
