"""Without `shared_memory`, a client takes shared memory where it can have some, and otherwise ZeroMQ in silence."""

import math
import select

import pytest

import adaptd
from adaptd.daemon.hosting import sharing
from tests.clients.relay import Relay
from tests.support import spec, until


def channels(client):
    return client.status()["shared_memory_channels"]


def works(node):
    return node.step(numbers=[1, 2, 3])["values"] == [-1, -2, -3] and not node.log


@pytest.mark.parametrize("endpoint", [None, "tcp://127.0.0.1:0"])
def test_on_the_daemons_host_it_is_shared_memory(node, endpoint):
    with adaptd.Daemon({"sets": {"s": spec()}}, endpoint) as daemon, adaptd.connect(daemon.endpoint) as client:
        node.connect(daemon.endpoint, None)
        node.sets()
        assert channels(client) == 0
        node.open(name="s")
        assert works(node) and channels(client) == 1


def test_without_the_daemons_socket_it_is_zeromq(node, daemon, client, folder):
    client.request("create", set="s", spec=spec())
    used = client.status()["memory"]["used"]
    with Relay(daemon.endpoint, folder / "relay") as relay:
        (folder / "relay/shared").unlink()
        node.connect(relay.endpoint, None)
        node.open(name="s")
        assert works(node) and channels(client) == 0 and client.status()["memory"]["used"] == used
        node.connect(relay.endpoint, True)
        with pytest.raises(adaptd.Unavailable, match="gave no shared memory"):
            node.open(name="s")


def test_without_room_in_the_budget_it_is_zeromq(node, serve):
    served = serve({"s": spec()}, "--memory-budget", 2)
    node.connect(served.endpoint, None)
    node.open(name="s")
    with served.connect() as client:
        assert works(node) and channels(client) == 0


def test_it_leaves_channels_for_those_who_insist(node, daemon, client, monkeypatch):
    monkeypatch.setattr(sharing, "MAX_CHANNELS", 8)
    client.request("create", set="s", spec=spec())
    node.connect(daemon.endpoint, None)
    for _ in range(9):
        node.open_another(name="s")
    node.open(name="s")
    assert works(node) and channels(client) == 2
    with adaptd.connect(daemon.endpoint, shared_memory=True) as insisting:
        assert insisting.open("s").step([1, 1, 1])["x"][0] == -2


def test_opened_sets_leave_the_whole_budget_for_new_sets(serve):
    with serve({"s": spec()}, "--memory-budget", 20).connect() as client:
        used = client.status()["memory"]["used"]
        opened = [client.open("s") for _ in range(12)]
        assert channels(client) == 2 and client.status()["memory"]["used"] == used
        opened.clear()
        until(lambda: channels(client) == 0)
        opened.append(client.open("s"))
        assert channels(client) == 1


def test_a_push_fails_soon_after_the_daemon_is_killed(node, serve):
    """With one publication in ten seconds, the values would take 100 s to go stale."""
    served = serve({"s": spec(rate_hz=0.1, max_age=math.inf)})
    node.connect(served.endpoint, None)
    node.open(name="s")
    assert node.push(numbers=[1, 0, 0])
    served.kill()
    until(lambda: not node.push(numbers=[1, 0, 0]), 20)


def test_a_channel_that_the_daemon_took_back_is_replaced(node, daemon, client, monkeypatch):
    client.request("create", set="s", spec=spec(max_age=math.inf))
    node.connect(daemon.endpoint, None)
    node.open(name="s")
    offer = sharing.Sharing.offer

    def cut_all_once(self, *arguments):
        monkeypatch.setattr(sharing.Sharing, "offer", count_offers)
        self.keep_only(())
        return offer(self, *arguments)

    def count_offers(self, *arguments):
        offers.append(offer(self, *arguments))
        return offers[-1]

    offers = []
    monkeypatch.setattr(sharing.Sharing, "offer", cut_all_once)
    client.request("share", set="s", set_id=client.request("open", set="s")["set_id"])
    until(lambda: offers)
    assert node.step(numbers=[1, 2, 3])["values"] == [-1, -2, -3]


def test_a_push_to_a_slow_set_does_not_wait_for_the_engine_to_wake(node, daemon, client, monkeypatch):
    doorbells = []
    monkeypatch.setattr(daemon._registry.engines.small, "wake_on", doorbells.append)
    monkeypatch.setattr(daemon._registry.engines.small, "stop_waking_on", doorbells.remove)
    client.request("create", set="s", spec=spec(rate_hz=0.1, max_age=math.inf))
    node.connect(daemon.endpoint, None)
    node.open(name="s")
    until(lambda: node.push(numbers=[1e-6] * 3) and select.select(doorbells, [], [], 0.005)[0])
