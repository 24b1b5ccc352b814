"""Each slow thing is held still here, rather than timed: a freeze that waited for it would never be answered."""

import numpy as np
import pytest

from adaptd.daemon.control import server
from adaptd.daemon.hosting import engine_log, registry
from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.requests import queries
from adaptd.daemon.store import saved_sets, saver
from adaptd.daemon.store.snapshots import Snapshots
from adaptd.protocol import wire
from adaptd.protocol.limits import SMALL_SET_ELEMENTS
from tests.daemon.holding import held, peer_of
from tests.daemon.store.helpers import running
from tests.support import spec, until

LARGE = SMALL_SET_ELEMENTS + 1


def mode(client, name="s"):
    return client.request("get", set=name, binary=True)["mode"]


SLOW = {
    "create": (registry.Registry, "build", {"op": "create", "set": "new", "spec": spec()}),
    "configure": (HostedSet, "reconfigure", {"op": "configure", "set": "s", "changes": {"lr": 0.5}}),
    "assign": (HostedSet, "assign", {"op": "assign", "set": "s", "values": [1, 2, 3]}),
    "status": (queries, "set_status", {"op": "status", "set": "s"}),
    "long request": (server, "_unpacked", {"op": "assign", "set": "large", "values": np.ones(2**18)}),
    "long reply": (wire, "array_parts", {"op": "get", "set": "large", "binary": True}),
    "chore": (engine_log.EngineLog, "_log_refusals", {"op": "sets"}),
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


def test_a_freezes_reply_does_not_wait_for_a_large_save_that_was_asked_for_after_it(folder, monkeypatch):
    for name in ("DISK_PATIENCE", "_SHORT_PATIENCE", "_INTERVAL"):
        monkeypatch.setattr(saver, name, 600)
    with running(folder, {"s": spec(), "large": spec(LARGE)}) as client, peer_of(client) as peer:
        client.manage("large").reset()
        with held(Snapshots, "add_automatic"):  # only a set whose values have moved gets there
            with held(Snapshots, "listing") as entered:
                peer.send(wire.pack({"op": "snapshots", "set": "s"}))
                assert entered.wait(60)
                peer.send(wire.pack({"op": "freeze", "set": "s"}))
                peer.send(wire.pack({"op": "assign", "set": "large", "values": np.ones(LARGE)}))
                peer.send(wire.pack({"op": "spec", "set": "s"}))
                assert "spec" in wire.unpack(peer.recv())
            replies = wire.unpack(peer.recv()) | wire.unpack(peer.recv())  # a freeze's may overtake the other
            assert "snapshots" in replies and replies["saved"]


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
