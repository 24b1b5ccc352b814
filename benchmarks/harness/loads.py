"""Clients that keep a daemon busy from a process of their own. Each prints a line once it is under way."""

import json
import subprocess
import sys
import time
from collections.abc import Callable
from itertools import count, cycle
from typing import Any
from urllib.request import ProxyHandler, build_opener

import msgpack
import zmq

import adaptd
from adaptd.protocol.endpoints import Port
from benchmarks.harness import work
from benchmarks.harness.bench import Bench, Served
from benchmarks.harness.checked_set import CheckedSet
from benchmarks.harness.processes import module

_IN_FLIGHT = 3
PAGE_PERIOD = 0.5  # seconds between the dashboard page's requests


def start_asker(bench: Bench, served: Served, *names: str) -> subprocess.Popen:
    return bench.start(module(__name__, "ask", served.address(Port.CONTROL), *names))[0]


def start_feeder(bench: Bench, target: CheckedSet) -> subprocess.Popen:
    return bench.start(module(__name__, "feed", target.served.endpoint, target.name))[0]


def ask(address: str, *names: str) -> None:
    """Asks for these sets' status in turn, with the next requests always waiting."""
    socket = zmq.Context().socket(zmq.DEALER)
    socket.connect(address)
    requests = cycle([msgpack.packb({"op": "status", "set": name}) for name in names])
    for _ in range(_IN_FLIGHT):
        socket.send(next(requests))
    for answered in count(1):
        reply = socket.recv()
        socket.send(next(requests))
        if answered <= len(names):
            assert msgpack.unpackb(reply)["ok"], reply
        if answered == len(names):
            print("asking", flush=True)


def feed(endpoint: str, name: str) -> None:
    """Answers each publication with a gradient, as a robot's node would."""
    with adaptd.connect(endpoint, timeout=600) as client:
        opened = client.open(name)
        stream = cycle(work.gradients(opened.latest().values.size))
        print("feeding", flush=True)
        while True:
            opened.wait()
            opened.push(next(stream), work.LOSS)


def page(url: str) -> Callable[[], dict[str, Any]]:
    """A function that asks the dashboard what is new, as its page does."""
    opener, query = build_opener(ProxyHandler({})), ""

    def refresh() -> dict[str, Any]:
        nonlocal query
        with opener.open(f"{url.rstrip('/')}/api/state{query}") as response:
            state = json.load(response)
        query = f"?since={state['now']}"
        return state

    return refresh


def view(url: str) -> None:
    refresh = page(url)
    print("viewing", flush=True)
    while True:
        refresh()
        time.sleep(PAGE_PERIOD)


if __name__ == "__main__":
    {"ask": ask, "feed": feed, "view": view}[sys.argv[1]](*sys.argv[2:])
