"""Starting the peers' servers, and calling them from Python."""

from typing import Any, NamedTuple

import msgpack
import numpy as np
import zmq

from adaptd.protocol.endpoints import engine_ports
from adaptd.protocol.frames import WANTS_REPLY, topic
from adaptd.protocol.keys import Key
from adaptd.protocol.limits import SMALL_SET_ELEMENTS
from benchmarks.harness import work
from benchmarks.harness.bench import Bench
from benchmarks.harness.checked_set import CheckedSet
from benchmarks.harness.processes import module
from benchmarks.harness.timing import Call

ECHO, BARE = "C echo server", "bare ZeroMQ"


class Echo(NamedTuple):
    address: str
    key: Key | None = None


def start_echo(bench: Bench, tcp: bool = False, keys: bool = False) -> Echo:
    address = "tcp://127.0.0.1:*" if tcp else f"ipc://{bench.path('echo')}"
    if not keys:
        return Echo(bench.start([bench.program("peers/echo.c"), address])[1])
    public, secret, server, servers_secret = (part.decode() for part in (*zmq.curve_keypair(), *zmq.curve_keypair()))
    _, address = bench.start([bench.program("peers/echo.c"), address, servers_secret])
    return Echo(address, Key(public, secret, server))


def echo_frame(size: int) -> bytes:
    return work.frame({"set_id": 0, "stamp": 0}, np.zeros(size), flags=WANTS_REPLY)


def echo_call(bench: Bench, echo: Echo, size: int = work.SIZE) -> Call:
    """One prepared frame there and back. Large ones are not copied on this side."""
    socket = bench.dial(zmq.DEALER, echo.address, **(echo.key.client_options() if echo.key else {}))
    copy = size <= SMALL_SET_ELEMENTS
    send, receive = zmq.backend.Socket.send, zmq.backend.Socket.recv  # without pyzmq's Python wrappers
    prepared = echo_frame(size)

    def call() -> Any:
        send(socket, prepared, 0, copy)
        return receive(socket, 0, copy)

    return call


def start_python_daemon(bench: Bench, learner: str) -> str:
    """Returns its address."""
    return bench.start(module("benchmarks.peers.zmq_daemon", learner, work.SIZE, f"ipc://{bench.path('peer')}"))[1]


def python_daemon_step(bench: Bench, learner: str) -> Call:
    socket, pack = bench.dial(zmq.DEALER, start_python_daemon(bench, learner)), msgpack.Packer().pack

    def step(gradient: np.ndarray) -> np.ndarray:
        socket.send(pack([True, gradient.tobytes()]))
        return np.frombuffer(msgpack.unpackb(socket.recv())[1])

    return work.fed(step, [(gradient,) for gradient in work.gradients()])


def bare_calls(bench: Bench, target: CheckedSet) -> tuple[Call, Call]:
    """A loop on bare sockets to adaptd: receiving the newest frame if there is one, and sending a prepared one."""
    description = target.description
    inputs, outputs = map(target.served.address, engine_ports(description["large"]))
    values = bench.dial(zmq.SUB, outputs, conflate=1, subscribe=topic(description["set_id"]))
    gradients = bench.dial(zmq.DEALER, inputs)
    values.recv()
    dont_wait, copy = int(zmq.DONTWAIT), not description["large"]

    def receive() -> Any:
        try:
            return values.recv(dont_wait, copy)
        except zmq.Again:
            return None

    frames = [(work.frame(description, gradient), dont_wait) for gradient in work.gradients(description["size"])]
    return receive, target.fed(gradients.send, frames)
