import ctypes
import logging
import mmap
import platform
import re
import signal
import subprocess
from contextlib import suppress

import numpy as np
import pytest
from mcap.reader import make_reader

import adaptd
from adaptd.daemon.recorder import rings, trips
from adaptd.daemon.security.keyring import Keyring
from adaptd.monitor.exporters.inputs import InputStream
from adaptd.monitor.exporters.recording import Recording
from adaptd.native.foreign import libc
from adaptd.protocol.keys import Role
from adaptd.protocol.limits import DEFAULT_MEMORY_BUDGET, MAX_SETS
from adaptd.schema.sets import SetSpec
from tests.replay.support import dumped, fit_rows, fitting, replayed
from tests.support import ADAPTD, missing, spec, until

GUARDED = spec(guard={"max_loss": 1.0, "smooth_s": 0.0, "for_s": 0.0})


def test_the_ring_holds_a_minute_of_a_small_set_and_counts_in_the_budget(daemon, folder):
    with adaptd.connect(daemon.endpoint, shared_memory=True) as client:
        opened, row = client.create("s", spec(16, {"name": "rls"})), np.ones(16)
        for _ in range(7):  # at several points of a lap
            for _ in range(11_000):
                opened.fit(row, 1.0)
            sent, found = opened.status()["accepted"], replayed(dumped(client, folder))
            assert found["exact"] and found["inputs"] >= min(sent, 60_000)
        assert found["inputs"] < sent
    assert 10e6 < daemon._registry.get("s").ring.size < daemon._registry.memory_used


def test_a_ring_takes_memory_just_ahead_of_its_inputs(daemon, client):
    def resident():
        pages = np.zeros(-(-ring.size // mmap.PAGESIZE), np.uint8)
        assert libc.mincore(ring._data.ctypes.data_as(ctypes.c_void_p), ctypes.c_size_t(ring.size), pages.ctypes) == 0
        return int((pages & 1).sum()) * mmap.PAGESIZE

    opened, ring = client.create("s", fitting()), daemon._registry.get("s").ring
    assert resident() < ring.size / 32
    if tuple(map(int, re.findall(r"\d+", platform.release())[:2])) >= (5, 14):
        fit_rows(opened, 5000)
        until(lambda: resident() >= ring.written + ring.size // 64)


@pytest.mark.slow
def test_all_of_the_most_sets_are_recorded_within_an_eighth_of_the_budget(daemon):
    registry, table = daemon._registry, SetSpec.check(spec(rate_hz=0.1, persist=False))
    sizes = [registry.add(str(n), registry.build("s", table), table, "create").ring.size for n in range(MAX_SETS)]
    assert sum(sizes) <= DEFAULT_MEMORY_BUDGET / 8 and min(sizes) >= 2**17 and sizes[30] == sizes[0]
    for hosted in registry.all():
        registry.remove(hosted)
    assert registry.memory_used == 0
    assert registry.add("s", registry.build("s", table), table, "create").ring.size == sizes[0]


def test_a_large_set_is_recorded_and_a_huge_one_says_why_not(client, folder):
    opened = client.create("s", spec(50_000, rate_hz=1))
    for _ in range(100):
        values = opened.step(np.full(50_000, 0.01))
    found = replayed(dumped(client, folder))
    assert found["exact"] and 50 < found["inputs"] < 100 and np.array_equal(found["values"]["x"], values["x"])
    client.create("huge", spec(10**6, rate_hz=1))
    with pytest.raises(adaptd.Refused, match="too large for the flight recorder"):
        client.request("dump", set="huge")
    assert client.request("inputs")["unrecorded"] == ["huge"]


def test_an_input_larger_than_the_ring_only_empties_it(client, folder, monkeypatch):
    monkeypatch.setattr(rings, "_MOST_WANTED", 2**17)
    opened = client.create("s", fitting())
    fit_rows(opened, 10)
    values = opened.fit(np.ones((5000, 3)), np.ones(5000))
    found = replayed(dumped(client, folder))
    assert found["inputs"] == 0 and np.array_equal(found["values"]["x"], values["x"])
    fit_rows(opened, 7)
    found = replayed(dumped(client, folder))
    assert found["inputs"] == 7 and found["exact"]


def test_a_trip_saves_what_led_to_it_even_in_the_last_moment(folder, caplog):
    name = "../arm 1"
    with adaptd.Daemon({"sets": {name: GUARDED}}, state=folder) as daemon, adaptd.connect(daemon.endpoint) as client:
        opened = client.open(name)
        for loss in (0.1, 0.1, 50.0):
            opened.step([1, 1, 1], loss=loss)
    (path,) = (folder / "trips").iterdir()
    found = replayed(path)
    assert (found["set"], found["inputs"], len(found["trips"]), found["exact"]) == (name, 3, 1, True)
    assert f"adaptd replay {path}" in caplog.text


def test_a_trip_that_cannot_be_saved_is_logged(folder, caplog):
    (folder / "trips").touch()
    with adaptd.Daemon({"sets": {"s": GUARDED}}, state=folder) as daemon, adaptd.connect(daemon.endpoint) as client:
        client.open("s").step([1, 1, 1], loss=50.0)
        until(lambda: "could not be saved" in caplog.text)
        assert client.manage("s").status()["guard"]["tripped"]


def test_the_trips_folder_keeps_the_newest_within_its_bounds(client, folder, monkeypatch):
    client.create("s", spec())
    excerpt, place = client.request("dump", set="s"), folder / "trips"
    place.mkdir()
    (place / "mine.mcap").touch()
    paths = [trips.save_trip(place, "s", excerpt) for _ in range(25)]
    assert sorted(place.iterdir()) == [*paths[5:], place / "mine.mcap"]
    monkeypatch.setattr(trips, "MOST_BYTES", 2.5 * paths[-1].stat().st_size)
    newest = trips.save_trip(place, "s", excerpt)
    assert sorted(place.iterdir()) == [paths[-1], newest, place / "mine.mcap"]


def test_inputs_need_a_nodes_key_and_are_put_down_to_it(folder):
    keys = {role: Keyring(folder / "keys").grant(f"the-{role}", role) for role in Role}
    with adaptd.Daemon({"sets": {"s": spec()}}, "tcp://127.0.0.1:0", keys=folder / "keys") as daemon:
        with adaptd.connect(daemon.endpoint, keys[Role.MONITOR]) as client:
            for op, body in (("dump", {"set": "s"}), ("inputs", {})):
                with pytest.raises(adaptd.Refused, match="needs the node role"):
                    client.request(op, **body)
        with adaptd.connect(daemon.endpoint, keys[Role.NODE], shared_memory=False) as client:
            client.open("s").step([1, 1, 1])
            assert replayed(dumped(client, folder))["senders"][0]["name"] == "key the-node, 127.0.0.1"


def test_senders_outside_the_daemons_pid_namespace_are_told_apart(serve, folder, monkeypatch):
    apart = ["unshare", "--map-root-user", "--pid", "--mount-proc", "--kill-child"]
    if subprocess.run([*apart, "true"], capture_output=True).returncode:
        missing("permission to make a PID namespace")
    monkeypatch.setattr("tests.support.ADAPTD", [*apart, *ADAPTD])
    served = serve({"s": spec()}, fresh=True)
    for shared_memory in (True, True, False):
        with served.connect(shared_memory=shared_memory) as client:
            client.open("s").step([1, 1, 1])
    with served.connect() as client:
        client.request("step", set="s", gradient=[1, 1, 1])
        names = [sender["name"] for sender in replayed(dumped(client, folder))["senders"]]
    outside = "a process outside the daemon's PID namespace"
    shared = f"{outside} over shared memory"
    assert names == [shared, f"{shared}, connection 2", outside, "the control socket"]


def test_the_inputs_channel_has_a_schema_as_plotjuggler_needs(client, folder):
    client.create("s", spec()).step([1, 1, 1])
    with dumped(client, folder).open("rb") as file:
        summary = make_reader(file).get_summary()
    assert [summary.schemas[channel.schema_id].name for channel in summary.channels.values()] == ["adaptd/inputs"]


def test_a_stream_outlasts_the_ring_and_marks_what_it_missed(client, folder, monkeypatch, caplog):
    monkeypatch.setattr(rings, "_MOST_WANTED", 2**17)
    opened, stream, path = client.create("s", fitting()), InputStream(client), folder / "long.mcap"
    fit_rows(opened, 50)
    with Recording(path) as out, caplog.at_level(logging.WARNING):
        out.write_inputs(stream.news())
        for seed in range(10):
            fit_rows(opened, 500, seed=seed)
            out.write_inputs(stream.news())
        out._flush()
        found = replayed(path)
        assert (found["inputs"], found["gaps"], found["exact"], stream.news()) == (5000, 0, True, {})
        values = fit_rows(opened, 4000)
        client.create("later", spec()).step([1, 1, 1])
        out.write_inputs(stream.news(last=True))
    found = replayed(path, {"forgetting": 0.9}, "s")
    assert found["gaps"] == stream.gaps == 1 and 5500 < found["inputs"] < 9000 and "missed" in caplog.text
    assert found["exact"] and np.array_equal(found["values"]["x"], values["x"])
    assert replayed(path, name="later")["inputs"] == 1
    with pytest.raises(adaptd.Invalid, match='"s" and "later"; choose one with --set'):
        replayed(path)
    with pytest.raises(adaptd.Invalid, match='no set "t", but "s" and "later"'):
        replayed(path, name="t")


def test_a_replay_ends_where_a_set_was_made_anew_with_other_parameters(client, folder):
    opened, stream, path = client.create("s", spec()), InputStream(client), folder / "long.mcap"
    with Recording(path) as out:
        out.write_inputs(stream.news())
        opened.step([1, 1, 1])
        out.write_inputs(stream.news())
        client.delete("s")
        client.create("s", spec(4)).step([1, 1, 1, 1])
        out.write_inputs(stream.news(last=True))
    found = replayed(path)
    assert found["values"]["x"].tolist() == [-1] * 3 and "other parameters" in found["ended_early"]


def test_record_follows_the_inputs_across_a_restart(serve, folder):
    served, path = serve({"s": fitting()}), folder / "run.mcap"

    def inputs():
        with suppress(adaptd.Invalid):
            return replayed(path)["inputs"]

    command = [*ADAPTD, "record", path, "--inputs", "-e", served.endpoint]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as process:
        try:
            assert "Recording" in process.stderr.readline()
            with served.connect() as client:
                fit_rows(client.open("s"), 100)
            until(lambda: inputs() == 100)
            served.stop()
            with serve({"s": fitting()}).connect() as client:
                values = fit_rows(client.open("s"), 50, seed=1)
            until(lambda: inputs() == 150)
            process.send_signal(signal.SIGINT)
            assert "gaps in the inputs: 1" in process.communicate(timeout=60)[0]
        finally:
            process.kill()
    found = replayed(path)
    assert found["exact"] and found["gaps"] == 1 and np.array_equal(found["values"]["x"], values["x"])
    with path.open("rb") as file:
        assert {"/sets/s", "/inputs/s"} <= {one.topic for one in make_reader(file).get_summary().channels.values()}
