"""Feeds damaged frames, requests and raw bytes to a daemon of its own."""

import re
import socket
import time
from argparse import Namespace
from collections import Counter
from contextlib import suppress
from pathlib import Path
from random import Random
from typing import Any

import numpy as np
import zmq

import adaptd
from adaptd.protocol import wire
from adaptd.protocol.endpoints import Port, engine_ports
from adaptd.protocol.frames import OUTPUT_RECORD, Reason, topic
from scripts.reliability.mutations import mutated_bytes, some_frame, some_request
from tests.daemon.peers import ZMTP_DEALER, resident_mib, shake_hands
from tests.support import Served, spec

TARGETS = {
    "limited": spec(3, {"name": "adam"}, {"max_rate": 50.0}, rate_hz=20),
    "single": spec(3, {"name": "adadelta"}, dtype="float32", batch=2, rate_hz=20),
    "fitted": spec(3, {"name": "rls", "forgetting": 0.99}, rate_hz=20),
    "large": spec(20_000, {"name": "momentum"}, dtype="float32", rate_hz=1),
}
CONFIG = {**TARGETS, "bystander": spec(param={"max": 1e15}, rate_hz=20)}


class Fuzzer:
    def __init__(self, client: adaptd.Client, random: Random) -> None:
        self.client, self.random, dial = client, random, client.dialer.dial
        self.control = dial(zmq.DEALER, Port.CONTROL, rcvtimeo=60_000)
        self.inputs = {large: dial(zmq.DEALER, engine_ports(large)[0], rcvtimeo=60_000) for large in (False, True)}
        self.subscriber = dial(zmq.XSUB, Port.SMALL_OUT)
        self.requests, self.frames, self.streams = Counter[str](), 0, 0

    def send_request(self) -> None:
        request = some_request(list(TARGETS), self.random)
        try:
            message = wire.pack(request)
        except adaptd.Invalid:  # nested too deeply to be packed
            return
        if self.random.random() < 0.25:
            message = mutated_bytes(message, self.random)
        self.control.send_multipart([message] * (2 if self.random.random() < 0.01 else 1))
        reply = wire.unpack(self.control.recv_multipart()[-1])  # an empty first frame comes back, as for REQ
        assert reply["ok"] or (reply["reason"] != "failed" and reply["error"].isprintable()), (message, reply)
        self.requests[reply.get("reason", "accepted")] += 1

    def send_frames(self, name: str) -> None:
        opened = self.client.request("open", set=name)
        inputs = self.inputs[opened["large"]]
        for _ in range(4 if opened["large"] else 100):
            inputs.send_multipart([some_frame(opened, self.random)] * (2 if self.random.random() < 0.01 else 1))
            self.frames += 1
        while inputs.poll(0):
            Reason(np.frombuffer(inputs.recv(), OUTPUT_RECORD, 1)[0]["reason"])
        self.subscriber.send(mutated_bytes(b"\x01" + topic(opened["set_id"]), self.random))

    def send_stream(self) -> None:
        """Below ZeroMQ's framing, at any of the daemon's sockets."""
        path = self.random.choice(sorted(self.client.dialer.endpoint.folder.iterdir()))
        kind = socket.SOCK_SEQPACKET if path.name == "shared" else socket.SOCK_STREAM
        with socket.socket(socket.AF_UNIX, kind) as raw, suppress(ConnectionError):
            raw.connect(str(path))
            stream = b"\x00\x20" + self.random.randbytes(32)
            if path.name in ("control", "small_in", "large_in") and self.random.random() < 0.5:
                shake_hands(raw)
            else:
                stream = ZMTP_DEALER + stream
            raw.sendall(mutated_bytes(stream, self.random))
        self.streams += 1


def check_values(client: adaptd.Client, name: str) -> None:
    for param in client.manage(name).status(full=True)["params"].values():
        value = np.asarray(param["value"])
        assert np.all((value >= param["min"]) & (value <= param["max"])), (name, param)
        assert all(np.isfinite(part).all() for part in (value, *param["moments"].values())), (name, param)


def run(folder: Path, options: Namespace, random: Random) -> dict[str, Any]:
    with Served(folder, CONFIG, "--memory-budget", 256) as served, served.connect(timeout=60) as client:
        fuzzer, bystander, rounds = Fuzzer(client, random), client.open("bystander"), 0
        before, end = resident_mib(served), time.monotonic() + options.fuzz_seconds
        while time.monotonic() < end:
            name, rounds = random.choice(list(TARGETS)), rounds + 1
            fuzzer.send_frames(name)
            fuzzer.send_stream()
            for _ in range(10):
                fuzzer.send_request()
            check_values(client, name)
            assert bystander.step([-1.0] * 3).values.tolist() == [rounds] * 3
        status, after = client.status(), resident_mib(served)
        frames = Counter(status["refused"])
        for name in TARGETS:
            frames.update({"accepted": status["sets"][name]["accepted"], **status["sets"][name]["refused"]})
        assert status["store"]["ok"] and served.stop() == 0
        assert not (fault := re.search("(Traceback|Warning).{,2000}", served.log, re.DOTALL)), fault[0]
    with Served(folder, CONFIG) as served, served.connect(timeout=60) as client:
        for name in client.sets():
            check_values(client, name)
    return {
        "seconds": options.fuzz_seconds,
        "frames": fuzzer.frames,
        "inputs by outcome": dict(frames.most_common()),
        "requests": fuzzer.requests.total(),
        "requests by outcome": dict(fuzzer.requests.most_common()),
        "raw streams": fuzzer.streams,
        "resident MiB": {"before": before, "after": after},
    }
