import fcntl
import math
import os
import re
import socket
import subprocess
import sys
import time
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest

import adaptd
from adaptd.client import copier
from adaptd.daemon.hosting import sharing
from adaptd.protocol import channel
from tests.support import spec, until


@pytest.fixture
def shared_memory():
    return True


@pytest.fixture
def pushes_wake_nobody(monkeypatch):
    """As for a set of 500 Hz or more, but with periods long enough to aim a push between two publications."""
    monkeypatch.setattr("adaptd.client.shared_link._FAST_RATE_HZ", 0)


class Sliced:
    def __init__(self, copy):
        self.copy = copy

    def __getitem__(self, part):
        return self.copy(part)


def test_it_needs_nothing_that_python_from_conda_forge_lacks(daemon, monkeypatch):
    for module, prefixes in ((os, ("memfd_", "MFD_")), (fcntl, ("F_ADD_SEALS", "F_SEAL_"))):
        for name in [name for name in dir(module) if name.startswith(prefixes)]:
            monkeypatch.delattr(module, name)
    with adaptd.connect(daemon.endpoint, shared_memory=True) as client:
        assert client.create("s", spec()).step([1, 2, 3]).values.tolist() == [-1, -2, -3]


def test_a_daemon_that_fails_to_make_a_channel_says_so_at_once(daemon, monkeypatch, caplog):
    monkeypatch.setattr(sharing, "sealed_memory", Mock(side_effect=AttributeError("no memfd_create")))
    monkeypatch.setattr(sharing, "_TICKET_SECONDS", 600.0)
    with (
        adaptd.connect(daemon.endpoint, shared_memory=True) as client,
        pytest.raises(adaptd.Unavailable, match="hung up"),
    ):
        client.create("s", spec())
    assert [record.getMessage() for record in caplog.records] == ['no shared memory for set "s": no memfd_create']


def test_a_large_sets_room_for_sections_takes_no_memory_until_it_is_used(client):
    def shared_bytes():
        return 1024 * int(re.search(r"RssShmem:\s*(\d+)", Path("/proc/self/status").read_text())[1])

    before, size = shared_bytes(), 2**19
    opened = client.create("s", spec(size, rate_hz=10))
    plain = channel.geometry(size, 8).total_bytes
    assert shared_bytes() - before == pytest.approx(2 * plain, rel=0.1)  # the daemon and the client each map it
    assert opened.wait().values.size == size


def test_a_reader_never_sees_torn_values(client):
    writer, reader = client.create("s", spec(1000, rate_hz=0.1, max_age=math.inf)), client.open("s")
    memory, overtakes = reader._link._memory, [2]

    def publish():
        writer.step(np.ones(1000))
        writer.resume()  # every command publishes

    def overtaken_copy(part):
        """The engine writes to both buffers in the middle of it."""
        first_half = memory[part.start : part.start + 4000]
        for _ in range(overtakes.pop() if overtakes else 0):
            publish()
        return first_half + memory[part.start + 4000 : part.stop]

    publish()
    reader._link._publications.memory = Sliced(overtaken_copy)
    p = reader.latest()
    assert (p.version, set(p.values.tolist())) == (3, {-3})


def test_frames_of_every_length_wrap_round_the_ring(client):
    opened = client.create("s", spec(3, {"name": "rls", "forgetting": 1}, dtype="float32", max_age=math.inf))
    random, sent = np.random.default_rng(0), 0
    while sent < 3 * channel.geometry(3, 4).ring_bytes:
        rows = random.normal(size=(random.integers(1, 3000), 3))
        until(lambda rows=rows: opened.observe(rows, rows @ [1, 2, 3]))
        sent += rows.size * 4
    np.testing.assert_allclose(opened.fit([0, 0, 0], 0).values, [1, 2, 3], rtol=1e-5)
    assert opened.refused == 0


def test_a_client_that_scribbles_harms_nobody_else(client):
    bystander, other = client.create("s", spec(max_age=math.inf)), client.create("other", spec())
    vandal, random = client.open("s"), np.random.default_rng(0)
    link = vandal._link
    memory = np.frombuffer(link._memory, np.int64)
    for count in range(1, 61):
        memory[:] = (
            random.integers(-(2**63), 2**63 - 1, memory.size) if count % 2 else random.integers(0, 200, memory.size)
        )
        memory[channel.HEAD // 8] = random.choice([-1, 2**63 - 1, -(2**63), count * 1001, count * 4096])
        assert bystander.step([1, 0, 0]).values.tolist() == [-count, 0, 0]
    assert bystander.status()["refused"].keys() == {"malformed"}
    assert other.status()["steps"] == 0


def test_a_ring_carries_only_its_own_sets_frames(client):
    mine, other = client.create("mine", spec()), client.create("other", spec())
    header, payload = other._packer.gradient([1, 1, 1], None, 0, 1, other.latest().basis)
    mine._link.push(header, payload)
    until(lambda: mine.refused)
    assert mine.status()["steps"] == other.status()["steps"] == 0


def test_the_memory_cannot_be_resized_and_a_ticket_works_once(client):
    client.request("create", set="s", spec=spec())
    offer = client.request("share", set="s", set_id=client.request("open", set="s")["set_id"])
    for expected in (2, 0):
        with socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as connection:
            connection.connect(str(client.dialer.endpoint.folder / offer["socket"]))
            connection.send(offer["ticket"])
            descriptors = socket.recv_fds(connection, 1, 2)[1]
            assert len(descriptors) == expected
            for descriptor in descriptors[:1]:
                with pytest.raises(PermissionError):
                    os.ftruncate(descriptor, 0)
            for descriptor in descriptors:
                os.close(descriptor)


def test_a_killed_clients_memory_is_reclaimed(daemon, client):
    client.request("create", set="s", spec=spec(param={"min": -1e12}))
    before = client.status()["memory"]["used"]
    program = f"""
import adaptd
opened = adaptd.connect({daemon.endpoint!r}, shared_memory=True).open("s")
while True:
    opened.push([1, 1, 1])
"""
    with subprocess.Popen([sys.executable, "-c", program]) as node:
        try:
            until(lambda: client.manage("s").status()["steps"] > 100, 90)
            assert client.status()["shared_memory_channels"] == 1
        finally:
            node.kill()
    until(lambda: client.status()["shared_memory_channels"] == 0)
    assert client.status()["memory"]["used"] == before
    assert len(set(client.open("s").step([0, 0, 0]).values)) == 1


def test_it_works_with_a_daemon_on_loopback_tcp():
    daemon = adaptd.Daemon({"sets": {"s": spec()}}, "tcp://127.0.0.1:0")
    with daemon, adaptd.connect(daemon.endpoint, shared_memory=True) as client:
        opened = client.open("s")
        assert opened.step([1, 2, 3]).values.tolist() == [-1, -2, -3]
        assert client.status()["shared_memory_channels"] == 1


def test_long_values_never_change_though_their_arrays_are_used_again(client):
    opened, kept, places = client.create("s", spec(200_000, rate_hz=0.1)), {}, set()
    for value in range(1, 31):
        client.manage("s").assign({"x": np.full(200_000, float(value))})
        p = until(lambda value=value: (p := opened.latest())["x"][0] == value and p)
        places.add(p.values.ctypes.data)
        if value % 5 == 0:
            kept[value] = p["x"][1:]  # a view alone must keep its array from being filled again
    assert not p.values.flags.writeable and len(places) < 20
    client.close()
    assert all(np.all(part == value) for value, part in kept.items())


def test_long_values_are_read_directly_while_their_thread_is_behind(client, monkeypatch):
    monkeypatch.setattr(copier.Copier, "_run", lambda self: None)
    opened = client.create("s", spec(200_000, rate_hz=0.1))
    for value in (1.0, 2.0):
        client.manage("s").assign({"x": np.full(200_000, value)})
    assert opened.latest()["x"][0] == 2


def test_a_processor_that_reorders_gets_a_fence_wherever_the_argument_needs_one(client, monkeypatch):
    opened, seen = client.create("s", spec(rate_hz=0.1, max_age=math.inf)), []
    ring, publications = opened._link._inputs._ring, opened._link._publications
    monkeypatch.setattr("adaptd.client.channel.REORDERS", True)
    assert opened.step([1, 2, 3]).values.tolist() == [-1, -2, -3]

    payload, head = np.full(3, 0.125).tobytes(), ring._head[0]
    ring._fence = lambda: seen.append((ring._memory.find(payload, 0) >= 0, ring._head[0] == head))
    ring._free_until = 0  # so that it looks at the tail
    assert opened.push([0.125] * 3)
    assert seen == [(False, True), (True, True)]  # before the frame is written, and between that and the head

    seen.clear()
    client.manage("s").freeze()
    publications._fence, memory = lambda: seen.append("fence"), publications.memory
    publications.memory = Sliced(lambda part: seen.append("copy") or memory[part])
    assert opened.latest().mode == "frozen" and seen == ["fence", "copy", "fence"]


def next_publication(opened, last):
    """Unlike `wait`, it does not wake the engine."""
    return until(lambda: (p := opened.latest()).basis != last.basis and [p])[0]


def published_with_the_next(opened, send, tries):
    """How often what is sent just after one publication shows in the next."""
    count = 0
    for _ in range(tries):
        before = next_publication(opened, opened.latest())
        time.sleep(0.001)  # the engine has gone back to sleep
        send()
        after = next_publication(opened, before)
        count += after.version != before.version
    return count


def test_a_push_shows_in_the_next_publication(client, pushes_wake_nobody):
    opened = client.create("s", spec(rate_hz=100, screen=False))
    assert published_with_the_next(opened, lambda: opened.push([0.01] * 3), 60) > 20


def test_a_slow_step_waits_until_after_the_publication(client, pushes_wake_nobody):
    opened = client.create("s", spec(200, {"name": "rls", "forgetting": 0.99}, rate_hz=100, screen=False))
    random = np.random.default_rng(0)

    def send():
        opened.observe(random.normal(size=(20, 200)), random.normal(size=20))

    def shows_at_once():
        accepted = opened.status()["accepted"]
        shown = published_with_the_next(opened, send, 1)
        until(lambda: opened.status()["accepted"] > accepted)
        opened.wait()
        return shown

    shows_at_once()  # the engine times it
    assert not all(shows_at_once() for _ in range(30))
