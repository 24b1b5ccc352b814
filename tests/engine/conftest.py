import math
import time

import numpy as np
import pytest
import zmq

from adaptd.protocol.endpoints import Endpoint, Port, engine_ports
from adaptd.protocol.frames import INPUT_RECORD, MAGIC, OUTPUT_BYTES, OUTPUT_RECORD, PROTOCOL, WANTS_REPLY, Kind, topic


class Raw:
    """A peer that speaks the frames itself, and may get them wrong."""

    def __init__(self, client):
        self.client, self.context, self.sockets = client, zmq.Context(), []

    def socket(self, kind, port=Port.SMALL_IN):
        socket = self.context.socket(kind)
        socket.linger, socket.rcvtimeo = 0, 30_000
        socket.connect(Endpoint.parse(self.client.endpoint).address(port))
        self.sockets.append(socket)
        return socket

    def subscribe(self, name):
        description = self.client.request("open", set=name)
        socket = self.socket(zmq.SUB, engine_ports(description["large"])[1])
        socket.subscribe(topic(description["set_id"]))
        return socket

    def frame(self, name, gradient, **fields):
        header = np.zeros(1, INPUT_RECORD)
        usual = {"magic": MAGIC, "protocol": PROTOCOL, "kind": Kind.GRADIENT, "flags": WANTS_REPLY, "loss": math.nan}
        usual |= {"set_id": self.client.request("open", set=name)["set_id"], "stamp": time.monotonic_ns()}
        for key, value in {**usual, **fields}.items():
            header[key] = value
        return header.tobytes() + np.array(gradient, float).tobytes()

    @staticmethod
    def receive(socket):
        frame = socket.recv()
        return np.frombuffer(frame, OUTPUT_RECORD, 1)[0], np.frombuffer(frame, float, offset=OUTPUT_BYTES)


@pytest.fixture
def raw(client):
    peer = Raw(client)
    yield peer
    peer.context.destroy()
