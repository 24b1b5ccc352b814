"""A control loop's calls through the client, and the same on bare sockets."""

from collections.abc import Callable
from typing import Any

import numpy as np
import zmq

import adaptd
from adaptd.protocol.endpoints import Endpoint, engine_ports
from adaptd.protocol.frames import topic
from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.timing import Call

BARE = "bare ZeroMQ"


def handed_over(send: Callable[[Any], bool], inputs: list[Any]) -> Call:
    """An input that is dropped costs less than one that is sent, so it ends the run."""
    call = work.fed(send, inputs)
    return lambda: call() or _dropped()


def _dropped() -> None:
    raise RuntimeError("an input was not handed over; is the machine busy?")


def bare_calls(bench: Bench, client: adaptd.Client, name: str) -> tuple[Call, Call]:
    """Receiving the newest frame if there is one, and sending a prepared one, to the same daemon."""
    description, key = client.request("open", set=name), client.dialer.key
    inputs, outputs = map(Endpoint.parse(client.endpoint).address, engine_ports(description["large"]))
    options = key.client_options() if key else {}
    values = bench.dial(zmq.SUB, outputs, conflate=1, subscribe=topic(description["set_id"]), **options)
    gradients = bench.dial(zmq.DEALER, inputs, **options)
    values.recv()
    dont_wait, copy = int(zmq.DONTWAIT), not description["large"]

    def receive() -> Any:
        try:
            return values.recv(dont_wait, copy)
        except zmq.Again:
            return None

    frames = [work.frame(description, gradient) for gradient in work.gradients(description["size"])]
    return receive, work.fed(lambda frame: gradients.send(frame, dont_wait), frames)


def report_tails(bench: Bench, measure: str, ours: np.ndarray, bare: np.ndarray, better: float | None) -> None:
    bench.report(f"{measure}: median", float(np.median(ours)), "s", BARE, float(np.median(bare)), better=better)
    for name, percentile in (("p99.9", 99.9), ("maximum", 100)):
        mine, theirs = (float(np.percentile(times, percentile)) for times in (ours, bare))
        bench.report(f"{measure}: {name}", mine, "s", BARE, theirs)
