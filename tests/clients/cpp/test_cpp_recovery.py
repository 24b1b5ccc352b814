"""The C++ client when its daemon is away, comes back changed, or turns it down."""

import contextlib
import math
import time

import pytest

import adaptd
from adaptd.daemon.security.keyring import Keyring
from adaptd.protocol.errors import Invalid, Refused, Unavailable
from adaptd.protocol.keys import Role
from tests.support import spec, until


def param(init, **more):
    return {"init": init, "min": -100.0, "max": 100.0, **more}


@pytest.fixture
def endpoint(folder):
    return f"ipc://{folder}/run"


@contextlib.contextmanager
def serving(endpoint, params, **settings):
    """A daemon that starts afresh, with one set."""
    with adaptd.Daemon(endpoint=endpoint) as daemon, adaptd.connect(daemon.endpoint) as client:
        client.request("create", set="s", spec=spec(params=params, **settings))
        yield client.manage("s")


def test_says_that_no_daemon_answers(cpp, endpoint):
    cpp.connect(endpoint, timeout=0.05)
    with pytest.raises(Unavailable, match=f'no daemon answers at {endpoint}; start one with "adaptd serve"'):
        cpp.open(name="s")
    for fallback in ({}, {"x": math.nan}):
        with pytest.raises(Invalid, match="a fallback must hold finite numbers"):
            cpp.open(name="s", fallback=fallback)
    cpp.open(name="s", fallback={"x": 1.0})
    with pytest.raises(Unavailable, match="cannot be reached: no daemon"):
        cpp.step(numbers=[1])


def test_ramps_from_a_fallback_and_after_a_restart(cpp, endpoint, shared_memory):
    def ramp(start, goal, since):
        previous, version = start, None
        while previous != goal:
            before, p = time.monotonic(), cpp.latest()
            assert abs(p["values"][0] - previous) <= 4.0 * (time.monotonic() - since)
            assert version is None or (p["version"] != version) == (p["values"][0] != previous)
            previous, version, since = p["values"][0], p["version"], before
            time.sleep(0.002)

    cpp.connect(endpoint, shared_memory)
    cpp.open(name="s", fallback={"x": 1.0})
    p = cpp.latest()
    assert (p["values"], p["stale"], p["mode"], p["age"]) == ([1], True, "fallback", math.inf)
    assert not cpp.push(numbers=[1])
    for start, goal in ((1.0, 2.0), (2.0, 0.5)):
        with adaptd.Daemon(endpoint=endpoint), adaptd.connect(endpoint) as client:
            since = time.monotonic()
            assert cpp.latest()["values"] == [start]
            client.request("create", set="s", spec=spec(params={"x": param(goal, max_rate=4.0)}))
            ramp(start, goal, since)
        until(lambda: cpp.latest()["stale"])
        assert not cpp.push(numbers=[1])


def test_keeps_the_opened_order_across_restarts(cpp, endpoint, shared_memory):
    cpp.connect(endpoint, shared_memory)
    with serving(endpoint, {"a": param(1.0, unit="kg"), "b": param([2.0, 3.0])}):
        cpp.open(name="s")
        old = cpp.latest()
    with serving(endpoint, {"b": param([5.0, 6.0]), "a": param(4.0)}, dtype="float32"):
        until(lambda: cpp.latest()["values"] == [4, 5, 6])
        with pytest.raises(Refused, match="outdated"):
            cpp.step(numbers=[1, 0, 0], at=old["basis"])
        assert cpp.step(numbers=[1, 2, 4])["values"] == [3, 3, 2]
        assert cpp.fit(numbers=[1, 0, 0], target=[0])["values"][1:] == [3, 2]
    with serving(endpoint, {"new": param(7.0), "b": param([8.0, 9.0]), "a": param(0.0)}) as managed:
        until(lambda: cpp.latest()["values"] == [0, 8, 9])
        stepped = cpp.step(numbers=[1, 2, 4])
        assert (stepped["values"], managed.status()["params"]["new"]["value"]) == ([-1, 6, 5], 7)
        cpp.assign(values={"new": 1.0})
        assert cpp.latest()["version"] == stepped["version"]
        with pytest.raises(Invalid, match="parameters that this program did not open"):
            cpp.fit(numbers=[1, 0, 0], target=[0])
    for params, problem in (
        ({"a": param(1.0)}, 'there is no parameter "b"'),
        ({"a": param(1.0), "b": param([[1.0, 2.0]])}, '"b" has shape [1, 2], not [2]'),
        ({"a": param(1.0, unit="g"), "b": param([1.0, 2.0])}, '"a" is in "g", not "kg"'),
    ):
        with serving(endpoint, params):
            until(lambda problem=problem: problem in cpp.problem())
            with pytest.raises(Refused, match="no longer fits this program"):
                cpp.step(numbers=[1, 2, 4])
            assert (cpp.latest()["values"], cpp.refusals()[1]) == ([-1, 6, 5], "layout_changed")


def test_keys(cpp, folder, daemon, shared_memory):
    keyring = Keyring(folder / "keys")
    keys = {role: keyring.grant(str(role), role) for role in Role}
    revoked = keyring.grant("gone", Role.NODE, folder / "gone.key")
    keyring.revoke("gone")
    stranger = Keyring(folder / "others").grant("stranger", Role.NODE)
    with adaptd.Daemon(endpoint="tcp://127.0.0.1:*", keys=folder / "keys") as guarded:
        cpp.connect(guarded.endpoint, shared_memory, keys[Role.OPERATOR])
        cpp.create(name="s", spec=spec(rate_hz=1))
        cpp.connect(guarded.endpoint, shared_memory, keys[Role.NODE])
        cpp.open(name="s")
        assert cpp.step(numbers=[1, 2, 3])["values"] == [-1, -2, -3]
        with pytest.raises(Refused, match="needs the operator role"):
            cpp.reset()
        cpp.connect(guarded.endpoint, shared_memory, keys[Role.MONITOR])
        cpp.open(name="s")
        assert cpp.latest()["values"] == [-1, -2, -3]
        assert (cpp.push(numbers=[1, 2, 3]), cpp.refusals()) == (False, [1, "forbidden"])
        with pytest.raises(Refused, match="a monitor key may read"):
            cpp.step(numbers=[1, 2, 3])
        for target, key, message in (
            (guarded, "", "needs a key"),
            (guarded, revoked, "has not granted this key"),
            (guarded, stranger, "made for another daemon"),
            (daemon, stranger, "runs without keys"),
        ):
            cpp.connect(target.endpoint, shared_memory, key)
            with pytest.raises(Refused, match=message):
                cpp.sets()


def test_bad_key_files(cpp, folder, endpoint):
    key = Keyring(folder / "keys").grant("robot", Role.NODE)
    good = key.read_text()
    for text in ("", "{}", good[:70], good.replace('"secret": "', '"secret": "0'), good.replace("public", "x")):
        key.write_text(text)
        with pytest.raises(Invalid, match="not a key file"):
            cpp.connect(endpoint, key=key)
    key.chmod(0o644)
    with pytest.raises(Invalid, match="run chmod 600"):
        cpp.connect(endpoint, key=key)
    with pytest.raises(Invalid, match="No such file"):
        cpp.connect(endpoint, key=folder / "none")
