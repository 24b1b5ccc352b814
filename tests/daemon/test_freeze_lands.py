"""Each slow thing is held still here, rather than timed: a freeze that waited for it would never be answered."""

import shutil
import threading
from contextlib import contextmanager

import numpy as np
import pytest
import zmq

import adaptd
from adaptd.daemon.control import long_messages
from adaptd.daemon.hosting import engine_log as watch
from adaptd.daemon.hosting import registry
from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.requests import queries
from adaptd.daemon.security.listener import Listener
from adaptd.daemon.store import saved_sets, saver
from adaptd.daemon.store.snapshots import Snapshots
from adaptd.protocol import wire
from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.limits import SMALL_SET_ELEMENTS
from tests.daemon.store.helpers import running
from tests.support import cli, spec, until

LARGE = SMALL_SET_ELEMENTS + 1


@contextmanager
def held(owner, name):
    """Calls of `owner.name` wait until the block ends. Gives an event for the first of them."""
    entered, released, original = threading.Event(), threading.Event(), getattr(owner, name)

    def waiting(*arguments, **keywords):
        entered.set()
        released.wait(120)
        return original(*arguments, **keywords)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(owner, name, waiting)
        try:
            yield entered
        finally:
            released.set()


@contextmanager
def peer_of(client):
    with client.dialer.dial(zmq.DEALER, Port.CONTROL, rcvtimeo=60_000) as peer:
        yield peer


def mode(client, name="s"):
    return client.request("get", set=name, binary=True)["mode"]


SLOW = {
    "create": (registry.Registry, "build", {"op": "create", "set": "new", "spec": spec()}),
    "configure": (HostedSet, "reconfigure", {"op": "configure", "set": "s", "changes": {"lr": 0.5}}),
    "assign": (HostedSet, "checked", {"op": "assign", "set": "s", "values": [1, 2, 3]}),
    "status": (queries, "set_status", {"op": "status", "set": "s"}),
    "long request": (long_messages, "unpack", {"op": "assign", "set": "large", "values": np.ones(2**18)}),
    "long reply": (wire, "array_parts", {"op": "get", "set": "large", "binary": True}),
    "chore": (watch.Watch, "_log_refusals", {"op": "sets"}),
}


@pytest.mark.parametrize(("owner", "name", "slow"), SLOW.values(), ids=SLOW)
def test_a_freeze_does_not_wait_for_a_slow_request(client, monkeypatch, owner, name, slow):
    monkeypatch.setattr(saver, "DISK_PATIENCE", 600)
    client.timeout, message = 60, wire.pack(slow)
    client.create("large", spec(2**18, rate_hz=1))
    opened = client.create("s", spec())
    with peer_of(client) as peer:
        with held(owner, name) as entered:
            peer.send(message)
            assert entered.wait(60)
            opened.freeze()
            assert opened.latest().mode == "frozen" and client.request("hello")
        assert wire.unpack(peer.recv())["ok"]
    assert mode(client) == "frozen"


def test_a_small_sets_freeze_does_not_wait_for_the_large_engine(daemon, client):
    client.create("large", spec(LARGE))
    opened = client.create("s", spec())
    with peer_of(client) as peer:
        with held(daemon._engines.large, "run"):
            peer.send(wire.pack({"op": "freeze", "set": "large"}))
            peer.send(wire.pack({"op": "freeze", "set": "s"}))
            assert len(wire.unpack(peer.recv())["frame"]) < 1000 and opened.wait().mode == "frozen"
        assert wire.unpack(peer.recv())["ok"] and mode(client, "large") == "frozen"


def test_a_freeze_says_that_it_is_not_saved_rather_than_wait_for_a_large_save(folder, monkeypatch):
    monkeypatch.setattr(saver, "DISK_PATIENCE", 600)
    sets = {"s": spec(), "large": spec(LARGE)}
    with running(folder, sets) as client, peer_of(client) as peer:
        client.manage("s").resume()
        with held(saved_sets, "write_state") as entered:
            peer.send(wire.pack({"op": "reset", "set": "large"}))
            assert entered.wait(60)
            assert "behind slower work" in client.manage("s").freeze()["warning"]
    with running(folder, sets) as client:
        assert mode(client) == "frozen"


@pytest.mark.parametrize("size", [3, LARGE])
@pytest.mark.parametrize(
    ("ops", "expected"),
    [
        ("resume freeze", "frozen"),
        ("freeze resume", "learning"),
        ("resume freeze resume", "learning"),
        ("resume freeze resume freeze", "frozen"),
        ("delete create freeze", "frozen"),
    ],
)
def test_the_end_is_as_if_a_freeze_had_waited_its_turn(client, size, ops, expected):
    client.timeout = 60
    client.create("s", spec(size))
    with peer_of(client) as peer:
        with held(registry.Registry, "build") as entered:
            peer.send(wire.pack({"op": "create", "set": "other", "spec": spec()}))
            assert entered.wait(60)
            for op in ops.split():
                peer.send(wire.pack({"op": op, "set": "s", **({"spec": spec(size)} if op == "create" else {})}))
            peer.send(wire.pack({"op": "hello"}))
            replies = [wire.unpack(peer.recv()) for _ in range(ops.count("freeze") + 1)]
        replies += [wire.unpack(peer.recv()) for _ in range(len(ops.split()) + 2 - len(replies))]
    assert all(reply["ok"] for reply in replies) and mode(client) == expected


@pytest.mark.parametrize("resumed", [False, True])
def test_a_freeze_also_stops_a_restore_that_was_waiting_for_the_store(client, resumed):
    client.create("s", spec(param={"max_rate": 1e-3})).snapshot("far", {"x": [50, 50, 50]})
    with peer_of(client) as peer:
        with held(Snapshots, "named") as entered:
            peer.send(wire.pack({"op": "restore", "set": "s", "name": "far"}))
            assert entered.wait(60)
            for op in ("freeze", "resume")[: 1 + resumed]:
                peer.send(wire.pack({"op": op, "set": "s"}))
                until(lambda op=op: (mode(client) == "frozen") == (op == "freeze"))
        assert all(wire.unpack(peer.recv())["ok"] for _ in range(2 + resumed))
    actions = [event["action"] for event in client.manage("s").history()]
    assert actions[-3:] == (["freeze", "resume", "restore"] if resumed else ["freeze", "restore", "freeze"])


@pytest.mark.parametrize(("deleted", "shared_memory"), [("", False), ("", True), ("small_in", False)])
def test_a_daemon_listens_again_after_its_sockets_are_deleted(serve, shared_memory, deleted):
    served = serve({"s": spec(), "large": spec(LARGE)})
    sockets = Endpoint.parse(served.endpoint).folder
    modes = {path: path.stat().st_mode for path in (sockets, *sockets.iterdir())}
    with served.connect(shared_memory=shared_memory, timeout=60) as robot:
        opened = robot.open("s")
        opened.step([1, 1, 1])
        (sockets / deleted).unlink() if deleted else shutil.rmtree(sockets.rename(sockets.with_name("gone")))
        until(lambda: all(path.exists() and path.stat().st_mode == modes[path] for path in modes))
        assert opened.step([1, 1, 1])["x"][0] == -2
        with served.connect(shared_memory=shared_memory, timeout=60) as newcomer:
            assert newcomer.open("s").step([1, 1, 1])["x"][0] == -3
            assert newcomer.open("large").step(np.ones(LARGE))["x"][0] == -1
            with newcomer.dialer.dial(zmq.SUB, Port.TELEMETRY, subscribe=b"") as telemetry:
                assert telemetry.poll(60_000)
        cli("freeze", "s", "--endpoint", served.endpoint, check=False)
        until(lambda: opened.latest().mode == "frozen")
    assert served.stop() == 0 and not any(sockets.iterdir())


def test_a_daemon_neither_takes_nor_removes_anothers_sockets(folder, caplog):
    endpoint = f"ipc://{folder}/run"
    with adaptd.Daemon({"sets": {"second": spec()}}, f"ipc://{folder}/other"):
        with adaptd.Daemon({"sets": {"first": spec()}}, endpoint):
            with held(Listener, "reclaim") as entered:
                assert entered.wait(60)
                shutil.rmtree(folder / "run")
                (folder / "other").rename(folder / "run")
            until(lambda: "another daemon is serving" in caplog.text)
        with adaptd.connect(endpoint, timeout=60) as client:
            assert client.open("second").step([1, 1, 1])["x"][0] == -1
