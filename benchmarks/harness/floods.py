"""Inputs absorbed per second. One C program sends prepared frames to every contender."""

import subprocess
from collections.abc import Callable, Mapping
from typing import NamedTuple

import msgpack
import numpy as np
import zmq

from adaptd.protocol.endpoints import Port
from adaptd.protocol.frames import WANTS_REPLY
from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.checked_set import MOST_SCREENED, CheckedSet
from benchmarks.harness.peer_clients import start_python_daemon
from benchmarks.harness.timing import Name, turns


class Sink(NamedTuple):
    """A server, and what to flood it with."""

    address: str
    frames: list[bytes]  # of one length; the last wants a reply
    steps: Callable[[], int] | None  # the server's own count; the echo server has none
    senders: int = 1


def adaptd_sink(target: CheckedSet, payloads: list[np.ndarray], rows: int = 0) -> Sink:
    frames = [work.frame(target.description, payload, rows) for payload in payloads]
    last = work.frame(target.description, payloads[0], rows, WANTS_REPLY)
    return Sink(target.served.address(Port.SMALL_IN), [*frames, last], target.steps)


def peer_sink(bench: Bench, learner: str, payloads: list[np.ndarray]) -> Sink:
    address = start_python_daemon(bench, learner)
    socket = bench.dial(zmq.DEALER, address)

    def steps() -> int:
        socket.send(msgpack.packb([True, None]))
        return msgpack.unpackb(socket.recv())[0]

    frames = [msgpack.packb([False, payload.tobytes()]) for payload in payloads]
    return Sink(address, [*frames, msgpack.packb([True, payloads[0].tobytes()])], steps)


def flood(bench: Bench, sink: Sink, seconds: float) -> tuple[int, float]:
    """How many inputs were stepped on, and in what time, which includes emptying every queue."""
    file = bench.path("frames")
    file.write_bytes(b"".join(sink.frames))
    before = sink.steps() if sink.steps else 0
    command = [bench.program("harness/flood.c"), sink.address, sink.senders, seconds, len(sink.frames[0]), file]
    sent, nanoseconds = map(int, subprocess.check_output(list(map(str, command))).split())
    stepped = sink.steps() - before - sink.senders if sink.steps else sent
    if not (1 - MOST_SCREENED) * sent <= stepped <= sent:
        raise RuntimeError(f"{sink.address} stepped on {stepped:,} of {sent:,} inputs")
    return stepped, nanoseconds * 1e-9


def rates(bench: Bench, sinks: Mapping[Name, Sink]) -> dict[Name, float]:
    found: dict[Name, list[float]] = {name: [] for name in sinks}
    for name in turns(list(sinks), bench.scaled(11)):
        stepped, seconds = flood(bench, sinks[name], 0.1)
        found[name].append(stepped / seconds)
    return {name: float(np.median(values)) for name, values in found.items()}
