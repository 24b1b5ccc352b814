"""Each bad frame or message gets a refusal, changes nothing, and leaves other clients served."""

import socket as sockets

import msgpack
import numpy as np
import pytest
import zmq

import adaptd
from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.frames import Kind, Reason
from tests.support import spec, until


@pytest.fixture
def served(client):
    opened = client.create("s", spec(max_age=float("inf")))
    yield opened
    assert opened.step([1, 2, 3]).values.tolist() == [-1, -2, -3]
    assert opened.status()["steps"] == 1


def answer(raw, socket, *parts):
    socket.send_multipart(parts)
    header, values = raw.receive(socket)
    assert header["kind"] == Kind.REFUSAL
    assert not values.size
    return Reason(header["reason"])


def test_every_truncation(raw, served):
    socket, frame = raw.socket(zmq.DEALER), raw.frame("s", [1, 1, 1])
    reasons = [answer(raw, socket, frame[:length]) for length in range(len(frame))]
    assert reasons == [Reason.MALFORMED] * 48 + [Reason.WRONG_SIZE] * 24
    assert served.status()["refused"] == {"wrong_size": 24}
    assert raw.client.status()["refused"] == {"malformed": 48}


@pytest.mark.parametrize("extra", [1, 8, 2**20])
def test_oversized(raw, served, extra):
    assert answer(raw, raw.socket(zmq.DEALER), raw.frame("s", [1, 1, 1]) + bytes(extra)) == Reason.WRONG_SIZE


def test_a_frame_past_what_libzmq_reads_costs_only_its_own_connection(raw, served):
    socket = raw.socket(zmq.DEALER)
    with socket.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
        socket.send(raw.frame("s", [1, 1, 1]) + bytes(2**22))
        assert monitor.poll(30_000)
        socket.disable_monitor()


def test_multipart(raw, served):
    socket, frame = raw.socket(zmq.DEALER), raw.frame("s", [1, 1, 1])
    for parts in ([frame, frame], [frame[:48], frame[48:]], [b"", frame], [frame, *[b"x"] * 500]):
        assert answer(raw, socket, *parts) == Reason.MALFORMED
    assert answer(raw, socket, frame[:-1]) == Reason.WRONG_SIZE


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"magic": 7}, Reason.MALFORMED),
        ({"protocol": 2}, Reason.MALFORMED),
        ({"kind": Kind.VALUES}, Reason.MALFORMED),
        ({"flags": 0x81}, Reason.MALFORMED),
        ({"rows": 1}, Reason.MALFORMED),
        ({"kind": Kind.OBSERVATION}, Reason.MALFORMED),
        ({"kind": Kind.OBSERVATION, "rows": 2**32 - 1}, Reason.WRONG_SIZE),
        ({"set_id": 0}, Reason.UNKNOWN_SET),
        ({"set_id": -1}, Reason.UNKNOWN_SET),
        ({"stamp": 0}, Reason.OUTDATED),
        ({"stamp": 2**63 - 1}, Reason.OUTDATED),
    ],
)
def test_each_header_field(raw, served, fields, reason):
    assert answer(raw, raw.socket(zmq.DEALER), raw.frame("s", [1, 1, 1], **fields)) == reason


def test_random_frames(raw, served):
    random, socket, start = np.random.default_rng(0), raw.socket(zmq.DEALER), raw.frame("s", [1, 1, 1])
    for _ in range(1000):
        assert answer(raw, socket, start[: random.choice([0, 8, 16, 24])] + random.bytes(random.integers(200)))


def test_junk_on_the_publishing_socket(raw, served):
    socket = raw.socket(zmq.XSUB, Port.SMALL_OUT)
    for junk in (b"", b"\x01" + b"x" * 16, b"\x07junk", b"\x01"):
        socket.send(junk)
    assert raw.receive(socket)[0]["kind"] == Kind.VALUES


BAD_REQUESTS = [
    [b""],
    [b"\xc1"],
    [b"\xdd\xff\xff\xff\xff"],
    [b"\x91" * 100_000],
    [b"\x81\xa2op\xa2\xff\xfe"],
    [b"\x81\x90\x01"],
    [msgpack.packb({"op": "sets"}) + b"\x00"],
    [msgpack.packb({"op": "sets"}), b"more"],
    *(
        [msgpack.packb(message)]
        for message in (
            [1],
            {"op": 3},
            {"op": "nothing"},
            {"op": "get"},
            {"op": "get", "set": 3},
            {"op": "get", "set": "s", "more": 1},
            {"op": "get", "set": "s", b"bytes": 1},
            {"op": "step", "set": "s", "gradient": "text"},
            {"op": "step", "set": "s", "gradient": [1, [2], 3]},
            {"op": "step", "set": "s", "gradient": [1, None, 3]},
            {"op": "step", "set": "s", "gradient": {"y": 1}},
            {"op": "step", "set": "s", "gradient": [1, 2]},
            {"op": "step", "set": "s", "gradient": [1, 2, 3], "at": {"version": 2**64 - 1, "stamp": 0}},
            {"op": "step", "set": "s", "gradient": msgpack.ExtType(1, b"\x08\0\0\0\x01\0\0\0" + b"\xff" * 8)},
            {"op": "step", "set": "s", "gradient": msgpack.ExtType(9, b"")},
            {"op": "step", "set": "s", "gradient": msgpack.Timestamp(1)},
            {"op": "assign", "set": "s", "values": {"x": [1, 2, float("nan")]}},
            {"op": "configure", "set": "s", "changes": {"params": 3}},
            {"op": "create", "set": "t", "spec": {"params": {"x": 1}}},
        )
    ),
]


def test_bad_requests(raw, served):
    socket = raw.socket(zmq.DEALER, Port.CONTROL)
    random = np.random.default_rng(0)
    for parts in [*BAD_REQUESTS, *([random.bytes(random.integers(60))] for _ in range(300))]:
        socket.send_multipart(parts)
        reply = msgpack.unpackb(socket.recv())
        assert reply["ok"] is False, parts
        assert reply["reason"] != "failed", (parts, reply)


def test_an_http_request_is_not_read_as_frames():
    with (
        adaptd.Daemon({"sets": {"s": spec()}}, "tcp://127.0.0.1:0") as daemon,
        adaptd.connect(daemon.endpoint) as client,
    ):
        for port in Port:
            with sockets.create_connection(("127.0.0.1", Endpoint.parse(daemon.endpoint).port + port), 30) as stray:
                stray.sendall(b"POST / HTTP/1.1\r\n" + b"Host: x\r\n" * 50)
                until(lambda stray=stray: closed(stray))
        assert client.open("s").step([1, 1, 1]).version == 1
        assert client.status()["refused"] == {}


def closed(connection):
    try:
        return not connection.recv(4096)
    except ConnectionResetError:
        return True
