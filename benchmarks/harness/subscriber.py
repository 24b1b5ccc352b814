"""Publishing lateness, as one subscriber sees it from any publisher of adaptd's frames."""

import subprocess
import time
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import zmq

from adaptd.protocol.endpoints import Port
from adaptd.protocol.frames import OUTPUT_BYTES, OUTPUT_RECORD, topic
from benchmarks.harness import work
from benchmarks.harness.bench import Bench, Served
from benchmarks.harness.processes import pause, wake
from benchmarks.harness.timing import Name, turns

PERIOD = 1_000_000  # nanoseconds
_SETTLING = 50 * PERIOD  # not measured, since the publisher may just have been woken


class TimedPublisher(NamedTuple):
    socket: zmq.Socket
    processes: Sequence[subprocess.Popen]  # the publisher and its load, which are suspended outside its turns


class Late(NamedTuple):
    """Seconds after the deadline."""

    arrived: float  # at the subscriber
    made: float  # by the stamp in the frame


def subscribe(bench: Bench, served: Served, name: str) -> zmq.Socket:
    set_id = bench.connect(served).request("open", set=name)["set_id"]
    return bench.dial(zmq.SUB, served.address(Port.SMALL_OUT), subscribe=topic(set_id))


def metronome(bench: Bench) -> TimedPublisher:
    layout = OUTPUT_BYTES + 8 * work.SIZE, OUTPUT_RECORD.fields["stamp"][1]
    process, address = bench.start([bench.program("peers/metronome.c"), f"ipc://{bench.path('beat')}", *layout])
    return TimedPublisher(bench.dial(zmq.SUB, address, subscribe=b""), [process])


def lateness_of(deadlines: np.ndarray, stamps: np.ndarray, arrivals: np.ndarray) -> np.ndarray:
    """Each deadline is met by the first frame made at or after it, so a skipped one waits for the next."""
    return arrivals[np.searchsorted(stamps, deadlines)] - deadlines


def listen(socket: zmq.Socket, seconds: float) -> np.ndarray:
    """Seconds of lateness for every deadline in a stretch of time: on arrival, and when the frame was made."""
    socket.recv()
    first = (time.monotonic_ns() + _SETTLING) // PERIOD * PERIOD
    deadlines = first + PERIOD * np.arange(max(round(seconds * 1e9 / PERIOD), 1))
    last, stamps, arrivals = int(deadlines[-1]), [0], [0]
    while stamps[-1] < last:
        frame = socket.recv()
        arrivals.append(time.monotonic_ns())
        stamps.append(int(np.frombuffer(frame[:OUTPUT_BYTES], OUTPUT_RECORD)["stamp"][0]))
    return np.array([lateness_of(deadlines, np.array(stamps), np.array(times)) for times in (arrivals, stamps)]) * 1e-9


def p99s(publishers: Mapping[Name, TimedPublisher], seconds: float, rounds: int) -> dict[Name, Late]:
    """Each publisher's p99 lateness. They share their deadlines, so all but one are suspended at any time."""
    found: dict[Name, list[np.ndarray]] = {name: [] for name in publishers}
    for publisher in publishers.values():
        pause(publisher.processes)
    for name in turns(list(publishers), rounds):
        wake(publishers[name].processes)
        found[name].append(listen(publishers[name].socket, seconds))
        pause(publishers[name].processes)
    for publisher in publishers.values():
        wake(publisher.processes)
    return {name: Late(*np.percentile(np.hstack(parts), 99, axis=1).tolist()) for name, parts in found.items()}
