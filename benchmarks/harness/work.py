"""The work that every contender does: its sets, its inputs, and the clients of the peers."""

import math
from collections.abc import Callable, Iterator
from itertools import cycle
from typing import Any, NamedTuple

import msgpack
import numpy as np
import zmq

import adaptd
from adaptd.protocol.frames import INPUT_HEADER, MAGIC, PROTOCOL, WANTS_REPLY, Kind
from adaptd.protocol.keys import Key
from adaptd.protocol.limits import SMALL_SET_ELEMENTS
from benchmarks.harness.bench import Bench
from benchmarks.harness.processes import module
from benchmarks.harness.timing import Call
from benchmarks.peers.settings import BOUND, CLIP_NORM, FORGETTING, LR, MAX_RATE, SCALE

SIZE = 16
SIZES = (4, 300, 20_000, 3_000_000)
ECHO = "C echo server"
LIMITS = {"min": -BOUND, "max": BOUND, "scale": SCALE, "max_rate": MAX_RATE}
GUARD = {"max_loss": 1000.0}
LOSS = 1.0  # sent with every gradient, for the guard


def spec(size: int = SIZE, rate_hz: float = 1000, rule: str = "adam", names: int = 1) -> dict[str, Any]:
    """A set's table. Age is checked but unlimited, since a contender waits for its turn."""
    param = {"init": 0.0, "shape": [size // names], "min": -BOUND, "max": BOUND}
    table = {"rate_hz": rate_hz, "max_age": math.inf, "params": {f"x{index}": param for index in range(names)}}
    if rule == "rls":
        return {**table, "optimizer": {"name": rule, "forgetting": FORGETTING}}
    return {**table, "optimizer": {"name": rule, "lr": LR}, "clip_norm": CLIP_NORM}


def gradients(size: int = SIZE, dtype: str = "float64") -> list[np.ndarray]:
    """Both need clipping. In turn they keep the values moving, and away from their bounds.

    A small set gets each many times in a row, or its screen would take them for noise and spare itself the step.
    """
    gradient = (1 + np.random.default_rng(0).random(size)).astype(dtype)
    run = 128 if size <= SMALL_SET_ELEMENTS else 1
    return [gradient] * run + [-gradient] * run


def observations(size: int = SIZE, dtype: str = "float64") -> list[tuple[np.ndarray, float]]:
    """Noisy rows that excite every direction."""
    random = np.random.default_rng(0)
    rows = random.normal(size=(4096, size)).astype(dtype)
    targets = rows @ random.uniform(-1, 1, size) + random.normal(0, 0.1, len(rows))
    return list(zip(rows, targets.tolist(), strict=True))


def fed(take: Callable[[Any], Any], inputs: list[Any]) -> Call:
    """A call that takes the inputs in turn."""
    stream: Iterator[Any] = cycle(inputs)
    return lambda: take(next(stream))


def frame(description: dict[str, Any], payload: np.ndarray, rows: int = 0, flags: int = 0) -> bytes:
    """An input frame for the set that `open` described."""
    kind, set_id, stamp = Kind.OBSERVATION if rows else Kind.GRADIENT, description["set_id"], description["stamp"]
    return INPUT_HEADER.pack(MAGIC, PROTOCOL, kind, flags, set_id, 0, rows, 0, stamp, math.nan) + payload.tobytes()


def steps(client: adaptd.Client, name: str) -> int:
    """How many steps the set has taken. A refusal would have been cheaper than a step, so it ends the run."""
    status = client.status()["sets"][name]
    if status["refused"]:
        raise RuntimeError(f"set {name} refused input: {status['refused']}")
    return status["steps"]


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
    return frame({"set_id": 0, "stamp": 0}, np.zeros(size), flags=WANTS_REPLY)


def echo_call(bench: Bench, echo: Echo, size: int = SIZE) -> Call:
    """One prepared frame there and back. Large ones are not copied on this side."""
    socket = bench.dial(zmq.DEALER, echo.address, **(echo.key.client_options() if echo.key else {}))
    copy = size <= SMALL_SET_ELEMENTS
    send, receive = zmq.backend.Socket.send, zmq.backend.Socket.recv  # without pyzmq's Python wrappers
    prepared = echo_frame(size)

    def call() -> Any:
        send(socket, prepared, 0, copy)
        return receive(socket, 0, copy)

    return call


def copy_call(size: int) -> Call:
    source, target = np.ones(size), np.ones(size)
    return lambda: np.copyto(target, source)


def start_peer(bench: Bench, learner: str) -> str:
    """The address of a new pyzmq daemon."""
    return bench.start(module("benchmarks.peers.zmq_daemon", learner, SIZE, f"ipc://{bench.path('peer')}"))[1]


def peer_step(bench: Bench, address: str) -> Call:
    socket, pack = bench.dial(zmq.DEALER, address), msgpack.Packer().pack

    def step(gradient: np.ndarray) -> np.ndarray:
        socket.send(pack([True, gradient.tobytes()]))
        return np.frombuffer(msgpack.unpackb(socket.recv())[1])

    return fed(step, gradients())
