"""What tracking costs: CPU time, and the lateness of a control loop beside it."""

import time

import numpy as np

from adaptd.models import Dynamics
from benchmarks.tracking import leg
from clients.python import car

_LOOP_HZ, _TURNS = 1000, 8


def _models(rate_hz):
    """With their samples. Numba cannot compile a call to a plain function, so the second car runs as Python."""
    plain = Dynamics(lambda x, u, p: car.change(x, u, p), car.PARAMS, [0.0, 0.0], lambda x, u, p: x[1], "delay")
    drive = car.drive(seconds=20, rate_hz=rate_hz)
    return {"compiled car": (car.CAR, drive), "Python car": (plain, drive), "MuJoCo leg": (leg.LEG, leg.swing(0)[:3])}


def speed(client) -> None:
    """Each at 500 Hz, since the cost of a window is shared among its samples. The daemon's work is included."""
    print("\n| Model | CPU time for a sample (µs) | Of a core at 500 Hz |\n|---|---|---|")
    for name, (model, (t, inputs, outputs)) in _models(500).items():
        tracker, started = client.track(name, model, clock="steps", rate_hz=500), time.process_time()
        for sample in zip(t, inputs, outputs, strict=True):
            tracker.add(*sample)
        seconds = (time.process_time() - started) / len(t)
        print(f"| {name} | {1e6 * seconds:.0f} | {500 * seconds:.0%} |", flush=True)
        client.delete(name)


def _lateness(tracker, samples) -> list[float]:
    """Of each tick in one second of a loop that sleeps, adds the next of `samples` if there is one, and reads."""
    late, first = [], time.monotonic()
    for tick in range(_LOOP_HZ):
        due = first + tick / _LOOP_HZ
        time.sleep(max(0.0, due - time.monotonic()))
        if sample := next(samples, None):
            tracker.add(*sample)
        tracker.latest()
        late.append(time.monotonic() - due)
    return late


def deadlines(client) -> None:
    """The loop feeds the tracker in every other second, so that both columns meet the same noise of the machine."""
    print("\n| Ticks over 1 ms late; p99 of lateness | Feeding the tracker | Not feeding it | Samples skipped |")
    print("|---|---|---|---|")
    for name, (model, log) in _models(_LOOP_HZ).items():
        samples = zip(*log, strict=True)
        with client.track(name, model) as tracker:
            turns = [(_lateness(tracker, samples), _lateness(tracker, iter(()))) for _ in range(_TURNS)]
        cells = [
            f"{(late > 1 / _LOOP_HZ).sum()} of {late.size:,}; {1e6 * np.percentile(late, 99):.0f} µs"
            for late in np.swapaxes(turns, 0, 1)
        ]
        print(f"| {name} | {' | '.join(cells)} | {tracker.status()['skipped']} |", flush=True)
        client.delete(name)
