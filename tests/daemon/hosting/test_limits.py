import numpy as np
import pytest
import zmq

import adaptd
from adaptd.daemon.hosting import sharing
from adaptd.protocol.endpoints import Port
from adaptd.protocol.limits import MAX_ELEMENTS, MAX_MESSAGE_BYTES, MAX_PARAMS, MAX_SETS, MAX_SMALL_FRAME_BYTES
from tests.daemon.store.helpers import running
from tests.support import spec


@pytest.mark.parametrize("most", [40, pytest.param(MAX_SETS, marks=pytest.mark.slow)])
def test_all_sets_are_served_and_saved_and_one_more_is_refused(folder, monkeypatch, most):
    for module in ("adaptd.daemon.hosting.registry", "adaptd.schema.config"):
        monkeypatch.setattr(f"{module}.MAX_SETS", most)
    sets = {f"s{index}": spec(rate_hz=0.1) for index in range(most)}
    with running(folder, sets) as client:
        with pytest.raises(adaptd.Refused, match=f"{most:,} sets, which is the limit"):
            client.create("more", spec())
        client.delete("s7")
        client.create("more", spec()).step([1, 1, 1])
    del sets["s7"]
    with running(folder, sets) as client:
        assert len(client.status()["sets"]) == most and client.open("more").latest()["x"][0] == -1
    with pytest.raises(adaptd.Invalid, match=f"past the limit of {most:,}"):
        adaptd.Daemon({"sets": {**sets, "one": spec(), "two": spec()}})


def test_a_set_of_the_largest_size_takes_a_step(client):
    client.timeout = 120
    opened = client.create("s", spec(MAX_ELEMENTS, dtype="float32", rate_hz=0.1, persist=False))
    assert np.all(opened.step(np.ones(MAX_ELEMENTS, np.float32)).values == -1)


@pytest.mark.parametrize(
    ("table", "message"),
    [
        (spec(MAX_ELEMENTS + 1), "past the limit of 16,777,216"),
        (spec(param={"init": 0.0, "shape": [2**40, 2**40]}), "past the limit"),
        ({**spec(), "params": dict.fromkeys("ab", spec(MAX_ELEMENTS)["params"]["x"])}, "past the limit"),
        ({**spec(), "params": dict.fromkeys(map(str, range(MAX_PARAMS + 1)), spec()["params"]["x"])}, "1 to 4,096"),
        (spec(257, {"name": "rls", "forgetting": 1.0}), "past the limit of 256"),
    ],
)
def test_a_set_past_a_limit_is_refused(client, table, message):
    with pytest.raises(adaptd.Invalid, match=message):
        client.create("s", table)
    assert client.status()["memory"]["used"] == 0


def test_the_memory_budget_covers_creating_changing_and_many_names():
    names = {**spec(), "params": dict.fromkeys(map(str, range(MAX_PARAMS)), spec(1)["params"]["x"])}
    with adaptd.Daemon(memory_budget=6 * 2**20) as daemon, adaptd.connect(daemon.endpoint, timeout=60) as client:
        opened = client.create("s", spec(200_000, rate_hz=1))
        for call in (
            lambda: client.create("second", spec(200_000)),
            lambda: client.create("names", names),
            lambda: opened.configure(optimizer="adam"),
        ):
            with pytest.raises(adaptd.Refused, match="of the memory budget are left") as caught:
                call()
            assert caught.value.reason == "limit"
        client.delete("s")
        assert client.status()["memory"]["used"] == 0


def test_shared_memory_channels_are_limited(daemon, monkeypatch):
    monkeypatch.setattr(sharing, "MAX_CHANNELS", 1)
    with adaptd.connect(daemon.endpoint, shared_memory=True, timeout=60) as client:
        opened = client.create("s", spec())
        with pytest.raises(adaptd.Refused, match="which is the limit"):
            client.open("s")
        assert opened.step([1, 1, 1])["x"][0] == -1


@pytest.mark.parametrize(
    ("port", "size"), [(Port.CONTROL, MAX_MESSAGE_BYTES + 1), (Port.SMALL_IN, 2 * MAX_SMALL_FRAME_BYTES + 1)]
)
def test_an_oversized_message_costs_only_its_senders_connection(client, port, size):
    opened = client.create("s", spec())
    with client.dialer.dial(zmq.DEALER, port) as peer, peer.get_monitor_socket(zmq.EVENT_DISCONNECTED) as monitor:
        peer.send(np.zeros(size, np.uint8), copy=False)
        assert monitor.poll(60_000)
        peer.disable_monitor()
    assert opened.step([1, 1, 1])["x"][0] == -1
