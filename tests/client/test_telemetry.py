import time

import pytest

import adaptd
from adaptd.client import telemetry as module
from adaptd.client.telemetry import Telemetry
from adaptd.daemon.security.keyring import Keyring
from adaptd.protocol.keys import Role
from tests.support import spec, until


@pytest.fixture
def shared_memory():
    """Telemetry has a socket of its own, so one transport is enough."""
    return None


@pytest.fixture(autouse=True)
def _impatient(monkeypatch):
    monkeypatch.setattr(module, "SILENCE", 0.5)


def reach(telemetry, state):
    until(lambda: telemetry.receive(0.05) is ... or telemetry.state == state)


def test_it_waits_for_the_daemon_and_follows_a_restart(folder):
    endpoint = f"ipc://{folder}/run"
    with Telemetry(endpoint) as telemetry:
        assert (telemetry.state, telemetry.receive()) == ("connecting", None)
        for name in ("first", "second"):
            reach(telemetry, "gone")
            assert telemetry.problem.startswith(f"no daemon answers at {endpoint}")
            with adaptd.Daemon(endpoint=endpoint) as daemon, adaptd.connect(daemon.endpoint) as client:
                client.create(name, spec())
                events = next(message["events"] for message in telemetry if message["events"])
                assert [(event["id"], event["set"]) for event in events] == [(1, name)]
                until(lambda name=name: telemetry.receive(0.1) and list(telemetry.sets) == [name])
                assert (telemetry.state, telemetry.problem) == ("live", None)


def test_a_monitor_key_is_enough_and_a_wrong_one_is_explained(folder):
    keyring = Keyring(folder / "keys")
    good, revoked = keyring.grant("good", Role.MONITOR), keyring.grant("old", Role.MONITOR, folder / "old.key")
    keyring.revoke("old")
    foreign = Keyring(folder / "other").grant("other", Role.MONITOR)
    with adaptd.Daemon({"sets": {"a": spec()}}, "tcp://127.0.0.1:0", keys=folder / "keys") as daemon:
        with Telemetry(daemon.endpoint, good) as telemetry:
            assert next(iter(telemetry))["names"] == ["a"]
        for key, words in ((None, "needs a key"), (revoked, "not granted"), (foreign, "another daemon")):
            with Telemetry(daemon.endpoint, key) as telemetry, pytest.raises(adaptd.Refused, match=words):
                next(iter(telemetry))


def test_a_reader_that_fell_behind_skips_to_the_present(daemon, client):
    with Telemetry(daemon.endpoint) as telemetry:
        messages = iter(telemetry)
        paused_at = next(messages)["daemon"]["uptime"]
        until(lambda: client.status()["uptime"] > paused_at + 1.5)
        resumed_at = time.time()
        assert [next(messages)["time"] > resumed_at for _ in range(2)][-1]
