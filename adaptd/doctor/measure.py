"""The measurements. Each is paced like a control loop, so none floods a daemon that others use."""

import logging
import os
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import numpy as np

import adaptd
from adaptd.protocol.errors import AdaptdError, quoted

log = logging.getLogger("adaptd")

SIZE = 16
_WARM_UP = 10  # steps that are not counted

Timing = dict[str, float]  # see `summarised`


def summarised(nanoseconds: Sequence[int]) -> Timing:
    median, p99, most = np.percentile(nanoseconds, [50, 99, 100]) / 1000
    return {"samples": len(nanoseconds), "median_us": median, "p99_us": p99, "max_us": most}


def measure(client: adaptd.Client, key: Path | None, rate_hz: float, seconds: float) -> dict[str, Any]:
    """Spends `seconds` on each measurement, all on a set of its own. Lateness is over the default transport."""
    period, timings, no_shared_memory = round(1e9 / rate_hz), {}, None
    # Other connections open the set, and close before it is deleted, or they would log that it has gone.
    connect = partial(adaptd.connect, client.endpoint, key, timeout=client.timeout)
    with _own_set(client, rate_hz) as name:
        for transport, shared in (("zeromq", False), ("shared_memory", True)):
            with connect(shared_memory=shared) as other:
                try:
                    sender = other.open(name)
                except AdaptdError as error:
                    if not shared:
                        raise
                    no_shared_memory = str(error)
                else:
                    timings[f"round_trip_{transport}"] = summarised(_round_trips(sender, period, seconds))
        same_host = no_shared_memory is None or client.dialer.endpoint.folder is not None
        with connect() as other:
            opened = other.open(name)
            missed = opened.status()["missed"]
            timings["values_lateness"] = summarised(_lateness(opened, period, seconds, same_host))
            missed = opened.status()["missed"] - missed
    timings["sleep_lateness"] = summarised(list(_paced(period, seconds)))
    return {
        "rate_hz": rate_hz,
        "timings": timings,
        "missed": missed,
        "no_shared_memory": no_shared_memory,
        "realtime": client.status()["realtime"],
    }


@contextmanager
def _own_set(client: adaptd.Client, rate_hz: float) -> Iterator[str]:
    name = f"doctor-{os.urandom(6).hex()}"
    x = {"init": 0.0, "shape": [SIZE], "min": -1.0, "max": 1.0}
    spec = {"rate_hz": rate_hz, "optimizer": "adam", "params": {"x": x}, "persist": False, "max_age": np.inf}
    try:
        client.request("create", set=name, spec=spec)
        yield name
    finally:
        try:
            if name in client.sets():
                client.delete(name)
        except AdaptdError as error:
            log.warning("set %s may be left on the daemon: %s", quoted(name), error)


def _paced(period: int, seconds: float) -> Iterator[int]:
    """Wakes on absolute deadlines, skipping those missed, and yields how late it woke."""
    end = time.monotonic_ns() + seconds * 1e9
    while True:
        now = time.monotonic_ns()
        # Between two of the engine's deadlines, so that a step does not always find it awake.
        due = next_deadline(now - period // 2, period) + period // 2
        time.sleep((due - now) * 1e-9)
        yield time.monotonic_ns() - due
        if due >= end:
            return


def next_deadline(stamp: int, period: int) -> int:
    """The engine publishes at multiples of the period."""
    return (stamp // period + 1) * period


def _lateness(opened: adaptd.OpenedSet, period: int, seconds: float, same_host: bool) -> list[int]:
    def arrival() -> tuple[int, int]:
        return opened.wait().basis[2], time.monotonic_ns()

    arrivals, end = [arrival(), arrival()], time.monotonic() + seconds
    while time.monotonic() < end:
        arrivals.append(arrival())
    return lateness_of(arrivals, period, same_host)


def lateness_of(arrivals: Sequence[tuple[int, int]], period: int, same_host: bool) -> list[int]:
    """From (stamp, time of arrival) pairs: how long after each one's next deadline the next values came.

    A publication that was skipped or overwritten thus counts in full. The offset of another host's clock is unknown,
    so there the fastest delivery counts as instant.
    """
    offset = 0 if same_host else min(arrived - stamp for stamp, arrived in arrivals)
    return [max(0, arrived - offset - next_deadline(stamp, period)) for (stamp, _), (_, arrived) in pairwise(arrivals)]


def _round_trips(opened: adaptd.OpenedSet, period: int, seconds: float) -> list[int]:
    gradient, trips = np.ones(SIZE), []
    for _ in range(_WARM_UP):
        opened.step(gradient)
    for _ in _paced(period, seconds):
        gradient *= -1
        start = time.monotonic_ns()
        opened.step(gradient)
        trips.append(time.monotonic_ns() - start)
    return trips
