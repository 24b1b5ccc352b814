"""Ways to time contenders in turns, so that they all meet the same noise."""

import gc
import random
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from time import perf_counter_ns
from typing import Any, TypeVar

import numpy as np

from benchmarks.harness.processes import timed_run

Call = Callable[[], Any]
Burst = Callable[[int], Sequence[int]]  # makes that many calls, and gives the nanoseconds of each
Name = TypeVar("Name")

_TURN_SECONDS = 0.002
_FEWEST_ROUNDS = 3


def turns(names: Sequence[Name], rounds: int) -> Iterator[Name]:
    """Each name once a round, in a new order every time, so that no contender always follows the same one."""
    shuffler = random.Random(0)
    for _ in range(rounds):
        yield from shuffler.sample(names, len(names))


def timed(call: Call) -> Burst:
    def burst(count: int) -> list[int]:
        times = []
        for _ in range(count):
            start = perf_counter_ns()
            call()
            times.append(perf_counter_ns() - start)
        return times

    return burst


def medians(calls: Mapping[Name, Call], seconds: float) -> dict[Name, float]:
    return burst_medians({name: timed(call) for name, call in calls.items()}, seconds)


def burst_medians(bursts: Mapping[Name, Burst], seconds: float, turn_s: float = _TURN_SECONDS) -> dict[Name, float]:
    """Seconds a call, from turns of about `turn_s` each. A turn's first call only warms the caches."""
    trial = {name: min(burst(3)) for name, burst in bursts.items()}
    counts = {name: 1 + max(int(turn_s * 1e9 / took), 1) for name, took in trial.items()}
    rounds = max(int(seconds * 1e9 / sum(counts[name] * trial[name] for name in bursts)), _FEWEST_ROUNDS)
    times: dict[Name, list[int]] = {name: [] for name in bursts}
    deadline = time.monotonic() + 2 * seconds
    with _no_collection():
        for turn, name in enumerate(turns(list(bursts), rounds)):
            if turn >= _FEWEST_ROUNDS * len(bursts) and not turn % len(bursts) and time.monotonic() > deadline:
                break
            times[name] += bursts[name](counts[name])[1:]
    return {name: float(np.median(found)) * 1e-9 for name, found in times.items()}


def process_medians(commands: Mapping[Name, list[str]], rounds: int) -> dict[Name, float]:
    """Seconds for each whole process."""
    times: dict[Name, list[float]] = {name: [] for name in commands}
    for name in turns(list(commands), rounds):
        times[name].append(timed_run(commands[name])[0])
    return {name: float(np.median(found)) for name, found in times.items()}


def paced(loops: Mapping[Name, Sequence[Call]], rate_hz: float, ticks: int, rounds: int) -> dict[Name, np.ndarray]:
    """Seconds by tick and call, in a loop that sleeps until halfway between two publications.

    Each contender keeps the loop for `ticks` at a time, after one that only warms the caches.
    """
    period = round(1e9 / rate_hz)
    times: dict[Name, list[list[int]]] = {name: [] for name in loops}
    with _no_collection():
        for name in turns(list(loops), rounds):
            for tick in range(ticks + 1):
                time.sleep((period // 2 - time.monotonic_ns()) % period * 1e-9)
                marks = [perf_counter_ns()]
                for call in loops[name]:
                    call()
                    marks.append(perf_counter_ns())
                if tick:
                    times[name].append(marks)
    return {name: np.diff(marks) * 1e-9 for name, marks in times.items()}


@contextmanager
def _no_collection() -> Iterator[None]:
    """The growing lists of times would otherwise start the garbage collector inside a timed call."""
    gc.disable()
    try:
        yield
    finally:
        gc.enable()
