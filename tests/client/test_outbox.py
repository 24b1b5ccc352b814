"""Over shared memory, input behaves as it does on a socket."""

import math
import signal
import subprocess
import sys
from contextlib import contextmanager

import numpy as np
import pytest

from adaptd.client import channel
from tests.support import spec, until


@contextmanager
def paused(served):
    served.pause()
    try:
        yield
    finally:
        served.process.send_signal(signal.SIGCONT)


@pytest.mark.parametrize("then", ["step", "close"])
def test_a_burst_that_overflows_the_ring_arrives_whole_and_in_order(serve, then, monkeypatch):
    monkeypatch.setattr("adaptd.client.shared_link.LINGER", 30)
    table = spec(1000, param={"min": -1.0, "max": 1.0}, rate_hz=0.1, max_age=math.inf, screen=False)
    served, gradient, expected = serve({"s": table}), np.empty(1000), np.zeros(1000)
    with served.connect(timeout=30) as client, served.connect(timeout=30) as sender:
        opened, random = sender.open("s"), np.random.default_rng(0)
        with paused(served):
            accepted = 0
            while opened.push(random.standard_normal(out=gradient)):
                accepted, expected = accepted + 1, np.clip(expected - gradient, -1, 1)
        assert accepted == 1000
        if then == "step":
            assert opened.step(np.zeros(1000)).values.tolist() == expected.tolist()
        sender.close()
        until(lambda: client.open("s").latest().values.tolist() == expected.tolist())


@pytest.mark.parametrize("insists", [None, True])
def test_a_push_wakes_the_engine_unless_a_publication_soon_will(serve, monkeypatch, insists):
    rings = []
    monkeypatch.setattr(channel, "_add_to_eventfd", lambda *arguments: rings.append(arguments))
    with serve({"slow": spec(rate_hz=100), "fast": spec(rate_hz=500)}).connect(shared_memory=insists) as client:
        slow, fast = client.open("slow"), client.open("fast")
        until(lambda: fast.push([1, 0, 0]))
        assert not rings
        until(lambda: slow.push([1, 0, 0]))
        assert len(rings) == 1


@pytest.mark.parametrize("call", ["wait", "freeze"])
def test_a_blocking_call_wakes_the_engine_for_what_was_pushed(serve, monkeypatch, call):
    served, rings = serve({"s": spec(rate_hz=500, max_age=math.inf)}), []
    with served.connect(timeout=30) as client:
        opened = client.open("s")
        with paused(served):
            monkeypatch.setattr(
                channel, "_add_to_eventfd", lambda *_: rings.append(served.process.send_signal(signal.SIGCONT))
            )
            assert opened._link.push(*opened._packer.gradient([1, 0, 0], None, 0, 1, opened.latest().basis))
            getattr(opened, call)()
        assert rings


def test_the_first_open_loads_no_module(daemon, client, shared_memory):
    """Loading one holds the GIL, which would stall a loop that runs on a fallback meanwhile."""
    client.create("s", spec(param={"max_rate": 1.0}))
    program = f"""
import sys, adaptd
client = adaptd.connect({daemon.endpoint!r}, shared_memory={shared_memory})
before = set(sys.modules)
opened = client.open("s", fallback={{"x": [1, 1, 1]}})
while opened.latest().stale:
    pass
assert set(sys.modules) == before, set(sys.modules) - before
assert not before & {{"numba", "llvmlite", "pydantic"}}
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=60)
