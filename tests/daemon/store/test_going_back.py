"""Snapshots, rollback, the history, and the bounds on all three."""

import time
from contextlib import closing

import numpy as np
import pytest

import adaptd
from adaptd.cli.durations import seconds
from adaptd.daemon.store import history, snapshots
from adaptd.daemon.store.database import Database
from adaptd.daemon.store.snapshots import Snapshot, Snapshots
from adaptd.protocol.layout import Layout
from tests.daemon.store.helpers import after_next_save, running, stored, values
from tests.support import cli, cli_json, spec

NUMBER = {"init": 0.0, "min": -10.0, "max": 10.0}
TWO = {**spec(), "params": {"a": NUMBER, "b": NUMBER}}


def test_snapshot_diff_and_restore(client):
    opened = client.create("s", TWO)
    opened.step([-1, -2])
    opened.snapshot("one")
    opened.step([-4, 1])
    opened.snapshot("two'; --")
    assert [(entry["name"], entry["steps"]) for entry in opened.snapshots()] == [("one", 1), ("two'; --", 2)]
    assert opened.diff("one", "two'; --")["b"] == {"before": 2, "after": 1, "change": -1, "largest": 1}
    opened.restore("one", "b")
    assert opened.latest() == {"a": 5, "b": 2} and opened.diff("one")["a"]["change"] == 4
    opened.restore("one")
    assert opened.latest() == {"a": 1, "b": 2}
    opened.delete_snapshot("two'; --")
    for call in (opened.restore, opened.diff, opened.delete_snapshot):
        with pytest.raises(adaptd.Refused, match='no snapshot "two"; it has "one"'):
            call("two")


def test_a_restore_keeps_to_max_rate_unless_it_is_immediate(client):
    opened = client.create("s", spec(1, param={"max_rate": 0.01}))
    opened.snapshot("far", {"x": [50.0]})
    opened.restore("far")
    assert opened.latest().mode == "settling" and opened.latest()["x"][0] < 5
    opened.restore("far", immediate=True)
    assert opened.latest()["x"][0] == 50


@pytest.mark.parametrize(
    ("b", "message"), [({**NUMBER, "max": 1.0}, "above max 1.0; widen"), ({**NUMBER, "shape": [2]}, "has shape")]
)
def test_a_snapshot_that_no_longer_fits_changes_nothing(client, b, message):
    client.create("s", TWO).snapshot("old", {"a": 1.0, "b": 2.0})
    client.delete("s")
    opened = client.create("s", {**TWO, "params": {"a": NUMBER, "b": b}})
    with pytest.raises(adaptd.Invalid, match=message):
        opened.restore("old")
    assert values(client)["a"] == 0
    assert opened.restore("old", "a")["left"] == ["b"] and values(client)["a"] == 1


def test_rollback_returns_to_a_background_save_across_a_restart(folder):
    with running(folder, {"s": TWO}) as client:
        opened = client.open("s")
        after_next_save(client, lambda: opened.step([-1, -2]))
        good_at = time.time()
        opened.step([-5, -5])
    with running(folder, {"s": TWO}) as client:
        managed = client.manage("s")
        with pytest.raises(adaptd.Refused, match="no automatic save from that long ago; the oldest is"):
            managed.rollback(3600)
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr(time, "time", lambda: good_at + 30)
            assert managed.rollback(30)["ago"] >= 30
        assert values(client) == {"a": 1, "b": 2}


def test_the_history_says_who_changed_what(client):
    opened = client.create("s", TWO)
    client.create("other", TWO)
    opened.configure(lr=0.5)
    opened.assign({"a": 2.0})
    with pytest.raises(adaptd.Invalid):
        opened.assign({"a": 99.0})
    client.request("freeze", set="s", params=["b"], by="night\nshift\x1b[2J")
    events = opened.history(3)
    expected = [("configure", "optimizer.lr: 1.0 -> 0.5"), ("assign", "{a = 2.0}"), ("freeze", "b")]
    assert [(event["action"], event["detail"]) for event in events] == expected
    assert "@" in events[0]["who"] and events[2]["who"] == r"night\nshift\u001b[2J"


def test_the_commands(daemon, client, monkeypatch):
    monkeypatch.setenv("ADAPTD_ENDPOINT", daemon.endpoint)
    opened = client.create("s", TWO)
    assert cli("snapshot", "s", "start").stdout == "kept snapshot start of s\n"
    opened.assign([1, 2])
    assert [entry["name"] for entry in cli_json("snapshots", "s")] == ["start"]
    assert cli("diff", "s", "start").stdout.splitlines()[2].split() == ["b", "0", "2", "2"]
    assert "back to the save of" in cli("rollback", "s", "--ago", "0s").stdout
    cli("restore", "s", "start", "a")
    assert values(client) == {"a": 0, "b": 2}
    assert cli("history", "s").stdout.splitlines()[-1].split()[-3:] == ["restore", "start:", "a"]


def test_durations():
    assert [seconds(text) for text in ("30", "30s", "250ms", "5m", "1.5 h", "2d")] == [30, 30, 0.25, 300, 5400, 172800]
    for text in ("", "-3s", "soon", "3 weeks", "nan"):
        with pytest.raises(adaptd.Invalid, match="such as 30s"):
            seconds(text)


def test_automatic_saves_are_thinned_in_proportion_to_their_age():
    layout, now = Layout([("x", (), None)]), 5000
    with closing(Database(None)) as database:
        kept = Snapshots(database, None)
        for second in range(now + 1):
            kept.add_automatic("s", Snapshot(layout, np.zeros(1), second, second))
        assert database.execute("SELECT count(*) FROM snapshots").fetchone() == (200,)
        for ago in range(now + 1):
            assert ago <= now - kept.before("s", now - ago).time <= 1.1 * ago


def test_the_store_stops_growing(folder, monkeypatch):
    monkeypatch.setattr(history, "HISTORY_ROWS", 10)
    monkeypatch.setattr(snapshots, "_AUTOMATIC_BYTES", 50_000)
    sizes = []
    for _ in range(2):
        with running(folder, {"s": spec(1000)}) as client:
            for value in range(30):
                client.manage("s").assign(np.full(1000, value))
        sizes.append((folder / "state" / "state.db").stat().st_size)
    assert sizes[1] <= sizes[0] + 8192
    assert stored(folder, "SELECT count(*) FROM history UNION ALL SELECT count(*) FROM snapshots") == [(10,), (6,)]


def test_deleting_gives_the_space_back(folder):
    with running(folder) as client:
        client.create("s", spec(100_000)).snapshot("kept")
        client.delete("s")
        client.manage("s").delete_snapshot("kept")
    assert (folder / "state" / "state.db").stat().st_size < 100_000


@pytest.mark.parametrize(("limit", "value"), [("MAX_SNAPSHOTS", 2), ("MAX_SNAPSHOT_BYTES", 20_000)])
def test_past_the_limit_a_snapshot_is_refused_and_none_is_dropped(client, monkeypatch, limit, value):
    monkeypatch.setattr(snapshots, limit, value)
    opened = client.create("s", spec(1000))
    for name in ("one", "two", "one"):
        opened.snapshot(name)
    with pytest.raises(adaptd.Refused, match="--delete"):
        opened.snapshot("three")
    assert {entry["name"] for entry in opened.snapshots()} == {"one", "two"}
