"""What tracking costs: CPU time, and the lateness of a control loop beside it."""

import contextlib
import time

import numpy as np

from adaptd.models import Dynamics
from benchmarks.tracking import leg
from clients.python import car

_LOOP_HZ, _LOOP_S = 1000, 20


def _models(rate_hz):
    """With their samples. Numba cannot compile a call to a plain function, so the second car runs as Python."""
    plain = Dynamics(lambda x, u, p: car.change(x, u, p), car.PARAMS, [0.0, 0.0], lambda x, u, p: x[1], "delay")
    drive = car.drive(seconds=_LOOP_S, rate_hz=rate_hz)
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


def deadlines(client) -> None:
    """A loop that sleeps until each tick, and then calls `add` and `latest`. It needs a quiet machine."""
    print(
        "\n| A 1 kHz loop | Ticks over 1 ms late | Lateness, p99 (µs) | `add`, median and p99 (µs) | Samples skipped |"
    )
    print("|---|---|---|---|---|")
    for name, (model, log) in {
        "alone": (None, car.drive(seconds=_LOOP_S, rate_hz=_LOOP_HZ)),
        **_models(_LOOP_HZ),
    }.items():
        with client.track(name, model) if model else contextlib.nullcontext() as tracker:
            late, adding, first = [], [], time.monotonic()
            for tick, sample in zip(range(_LOOP_HZ * _LOOP_S), zip(*log, strict=True), strict=False):
                due = first + tick / _LOOP_HZ
                time.sleep(max(0.0, due - time.monotonic()))
                woke = time.monotonic()
                if tracker:
                    tracker.add(*sample)
                    adding.append(time.monotonic() - woke)
                    tracker.latest()
                late.append(time.monotonic() - due)
            cost = "{:.0f} and {:.0f}".format(*1e6 * np.percentile(adding, [50, 99])) if tracker else ""
            missed, skipped = sum(each > 1 / _LOOP_HZ for each in late), tracker.status()["skipped"] if tracker else ""
        print(
            f"| {name} | {missed} of {len(late):,} | {1e6 * np.percentile(late, 99):.0f} | {cost} | {skipped} |",
            flush=True,
        )
        if model:
            client.delete(name)
