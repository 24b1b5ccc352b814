import math
import re
import signal
import time

import msgpack
import pytest
import zmq

import adaptd
from adaptd.monitor.exporters.plotjuggler import Relay
from tests.monitor.dashboard.helpers import running
from tests.support import spec


def series(value, name):
    """Named as PlotJuggler names them."""
    if isinstance(value, dict):
        return {k: v for key, item in value.items() for k, v in series(item, f"{name}/{key}").items()}
    if isinstance(value, list):
        return {k: v for index, item in enumerate(value) for k, v in series(item, f"{name}[{index}]").items()}
    return {name: value}


def test_the_relay_sends_a_topic_and_a_map_of_finite_numbers(client):
    opened = client.create("arm", spec(2, {"name": "sgd", "lr": 0.5}, {"max": math.inf}))
    opened.step([2.0, -4.0])
    with running("relay", "--port", 0, "-e", client.endpoint) as process, zmq.Context() as context:
        with context.socket(zmq.SUB) as socket:
            socket.rcvtimeo, socket.linger, socket.subscribe = 30_000, 0, b""
            socket.connect(re.search(r"tcp://127\.0\.0\.1:\d+", process.stdout.readline())[0])
            found = {}
            while not found.get("arm/loss"):
                opened.step([0.0, 0.0], loss=3.0)
                topic, payload = socket.recv_multipart()
                found = series(msgpack.unpackb(payload), topic.decode())
        process.send_signal(signal.SIGINT)
        assert process.wait(30) == 0
    assert (found["arm/params/x/value[1]"], found["arm/params/x/effective_lr[0]"], found["arm/loss"]) == (2, 0.5, 3)
    assert found["arm/mode/learning"] is True and abs(found["arm/timestamp"] - time.time()) < 120
    assert all(value is None or math.isfinite(value) for value in found.values())


def test_a_taken_port_is_explained():
    with Relay("127.0.0.1", 0) as first, pytest.raises(adaptd.AdaptdError, match="in use; choose another"):
        Relay("localhost", int(first.address.rpartition(":")[2]))
