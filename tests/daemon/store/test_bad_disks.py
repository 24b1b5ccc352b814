"""Disks that are full, read-only or stuck, and stores that cannot be trusted."""

import contextlib
import os
import resource
import shutil
import sqlite3
import threading

import numpy as np
import pytest

import adaptd
from adaptd.daemon.requests import snapshots as recall
from adaptd.daemon.store import saved_sets, saver
from adaptd.daemon.store.database import Database
from tests.daemon.store.helpers import files, mounted, on_disk, running, sql, values
from tests.support import cli, spec, toml, until

SETS = {"s": spec()}


def learn(folder):
    with running(folder, SETS) as client:
        client.open("s").step([-1.25, -2.5, -3.75])
        client.manage("s").snapshot("kept")
    return folder / "state" / "state.db"


def as_after_a_crash(folder):
    """A store whose last commands are only in its write-ahead log."""
    learn(folder / "live")
    with running(folder / "live", SETS) as client:
        for value in (4, 5, 6, 7):
            on_disk(client, client.manage("s").assign([value] * 3))
        shutil.copytree(folder / "live" / "state", folder / "state")
    return folder / "state" / "state.db"


@pytest.fixture
def fill(folder):
    """Puts the store on a small disk. Calling it fills that, and returns the file that does."""

    def fill():
        filler = folder / "state" / "filler"
        with contextlib.suppress(OSError):
            filler.write_bytes(bytes(2**22))
        return filler

    with mounted(folder / "state", "-t", "tmpfs", "-o", "size=2m", "tmpfs"):
        yield fill


def assert_served_but_not_saved(client, cause):
    opened = client.open("s")
    before = opened.latest().values
    assert opened.step([1, 1, 1]).values.tolist() == (before - 1).tolist()
    receipt = opened.freeze()
    assert not receipt["saved"] and cause in receipt["warning"] and opened.latest().mode == "frozen"
    for store in (client.status()["store"], opened.status()["store"]):
        assert not store["ok"] and cause in store["error"]
    assert opened.history()[-1]["action"] == "freeze"


@pytest.mark.parametrize("when", ["before the first start", "before a later start", "while running"])
def test_a_full_disk_leaves_the_robot_served_and_saving_resumes(folder, fill, when):
    if when != "before the first start":
        learn(folder)
    filler = None if when == "while running" else fill()
    with running(folder, SETS) as client:
        if not filler:
            client.manage("s").resume()
            filler = fill()
        assert_served_but_not_saved(client, "full")
        with pytest.raises(adaptd.Refused, match="the store failed"):
            client.manage("s").snapshot("new")
        filler.unlink()
        until(lambda: client.status()["store"]["ok"])
        expected = values(client)
        shutil.copytree(folder / "state", folder / "copy" / "state")
    with running(folder / "copy", SETS) as client:
        assert values(client) == expected and client.manage("s").status()["mode"] == "frozen"
        assert [event["action"] for event in client.manage("s").history()].count("freeze") == 1


def test_going_back_works_on_a_full_disk_and_a_failed_last_save_is_an_error(folder, fill):
    learn(folder)
    fill()
    with pytest.raises(adaptd.AdaptdError, match="the last save failed"), running(folder, SETS) as client:
        client.manage("s").assign([9, 9, 9])
        assert not client.manage("s").restore("kept")["saved"]
        assert values(client) == {"x": [1.25, 2.5, 3.75]}


def test_status_recovers_from_a_failed_snapshot_though_nothing_changes(folder, fill):
    learn(folder)
    filler = fill()
    with running(folder, SETS) as client:
        with pytest.raises(adaptd.Refused):
            client.manage("s").snapshot("new")
        assert not client.status()["store"]["ok"]
        filler.unlink()
        until(lambda: client.status()["store"]["ok"])


def test_a_large_set_that_has_no_room_does_not_stop_the_small_ones_being_saved(folder, fill):
    with running(folder, SETS) as client:
        assert not client.request("create", set="large", spec=spec(300_000))["saved"]
        assert client.manage("s").freeze() == {"saved": True}
        assert not client.status()["store"]["ok"]
        client.delete("large")
        assert client.status()["store"]["ok"]


def test_the_command_line_says_what_is_not_on_disk(serve):
    served = serve(SETS, wait=True)
    with served.connect(timeout=60) as client:
        on_disk(client, client.manage("s").resume())
    # The limit covers the log's file too, but that is far smaller.
    limit = (served.state / "state.db-wal").stat().st_size
    resource.prlimit(served.process.pid, resource.RLIMIT_FSIZE, (limit, limit))
    done = cli("freeze", "s", "--endpoint", served.endpoint, check=False)
    assert done.returncode == 3 and "took effect, but it is not on disk" in done.stderr
    assert served.stop() == 1 and "adaptd: the last save failed" in served.log and "Traceback" not in served.log


@pytest.mark.parametrize(("prepare", "saved"), [(learn, [1.25, 2.5, 3.75]), (as_after_a_crash, [7, 7, 7])])
def test_a_disk_that_turned_read_only_still_gives_its_values(folder, prepare, saved):
    state = prepare(folder).parent
    with (
        mounted(state, "-o", "bind,ro", state),
        pytest.raises(adaptd.AdaptdError, match="the last save failed"),
        running(folder, SETS) as client,
    ):
        assert values(client) == {"x": saved}
        assert_served_but_not_saved(client, "state.db")
        client.manage("s").restore("kept")
        assert values(client) == {"x": [1.25, 2.5, 3.75]}


def test_a_store_removed_while_in_use_is_not_reported_as_saved(folder):
    with pytest.raises(adaptd.AdaptdError, match="the last save failed"), running(folder, SETS) as client:
        client.manage("s").resume()
        shutil.rmtree(folder / "state")
        assert_served_but_not_saved(client, "removed or replaced")


def test_a_stuck_disk_holds_up_no_command_and_nothing_moves_later(folder, monkeypatch):
    learn(folder)
    entered, released, write = threading.Event(), threading.Event(), saved_sets.write_state
    monkeypatch.setattr(saved_sets, "write_state", lambda *args: (entered.set(), released.wait(60), write(*args)))
    for module in (saver, recall):
        monkeypatch.setattr(module, "DISK_PATIENCE", 0.5)
    monkeypatch.setattr(saver, "_STUCK_AFTER", 0.1)
    with running(folder, SETS) as client:
        managed = client.manage("s")
        assert "not on disk yet" in managed.restore("kept")["warning"] and entered.wait(60)
        assert "not on disk yet" in managed.assign([9, 9, 9])["warning"]
        with pytest.raises(adaptd.Refused, match="nothing changed"):
            managed.restore("kept")
        assert "a write has taken more than" in client.status()["store"]["error"]
        released.set()
        until(lambda: client.status()["store"]["ok"])
    with running(folder, SETS) as client:
        assert values(client) == {"x": [9, 9, 9]}


def test_saving_goes_on_after_an_unforeseen_error(folder, monkeypatch):
    with running(folder, SETS) as client:
        with monkeypatch.context() as patch:
            patch.setattr(saved_sets, "write_state", lambda *_: 1 / 0)
            assert_served_but_not_saved(client, "division by zero")
        until(lambda: client.status()["store"]["ok"])


def replace(path, old, new):
    assert old in path.read_bytes()
    path.write_bytes(path.read_bytes().replace(old, new))


def someone_elses(path):
    path.unlink()
    with contextlib.closing(sqlite3.connect(path)) as connection:
        connection.execute("CREATE TABLE notes (text)")


DAMAGE = {
    "empty": lambda path: path.write_bytes(b""),
    "noise": lambda path: path.write_bytes(np.random.default_rng(0).bytes(20_000)),
    "cut short": lambda path: os.truncate(path, 3 * 4096),
    "a changed value": lambda path: replace(path, np.float64(2.5).tobytes(), np.float64(2.75).tobytes()),
    "a changed setting": lambda path: replace(path, b"rate_hz", b"rate_hx"),
    "a changed column": lambda path: replace(path, b"detail TEXT", b"detaim TEXT"),
    "a lost state": lambda path: sql(path.parents[1], "DELETE FROM states"),
    "a lost description": lambda path: sql(path.parents[1], "DELETE FROM sets"),
    "another program's": someone_elses,
}


def assert_refused_and_untouched(folder, message):
    before = files(folder / "state")
    with pytest.raises(adaptd.AdaptdError, match=message), running(folder, SETS):
        pass
    assert files(folder / "state") == before


@pytest.mark.parametrize("damage", DAMAGE)
def test_a_damaged_store_is_refused_and_untouched(folder, damage):
    DAMAGE[damage](learn(folder))
    assert_refused_and_untouched(folder, r"state.db is damaged .* Put back a copy")


@pytest.mark.parametrize("damage", [DAMAGE["noise"], os.unlink])
def test_damage_beside_a_write_ahead_log_leaves_both_untouched(folder, damage):
    damage(as_after_a_crash(folder))
    assert_refused_and_untouched(folder, "is damaged")


def test_damage_inside_the_write_ahead_log_is_refused_unless_a_crash_could_explain_it(folder):
    path = as_after_a_crash(folder)
    log = path.with_name("state.db-wal")
    content = log.read_bytes()

    def load(changed):
        log.write_bytes(changed)
        with contextlib.closing(Database(path.parent)) as database:
            try:
                database.check()
            except adaptd.Refused:
                return "refused"
            return saved_sets.read(database, "s").state.output[0]

    def flipped(at):
        return content[:at] + bytes([content[at] ^ 1]) + content[at + 1 :]

    headers_and_a_page = [*range(32 + 24), content.index(np.float64(5).tobytes() * 3)]
    assert {load(flipped(at)) for at in headers_and_a_page} == {"refused"}
    assert load(bytes(len(content))) == load(bytes(4096) + content[4096:]) == "refused"
    assert load(content) == 7 and load(flipped(len(content) - 1)) == 6
    assert {load(content[:end]) for end in range(0, len(content), 1000)} == {1.25, 4, 5, 6}
    log.write_bytes(flipped(headers_and_a_page[-1]))
    assert_refused_and_untouched(folder, "a checksum in state.db-wal does not match")


def test_a_newer_store_is_refused_in_one_line_and_untouched(folder):
    learn(folder)
    sql(folder, "PRAGMA user_version = 99")
    before = files(folder / "state")
    (folder / "config.toml").write_text(toml(SETS))
    where = ("--state", folder / "state", "--endpoint", f"ipc://{folder}/run")
    done = cli("serve", folder / "config.toml", *where, check=False)
    (line,) = done.stderr.splitlines()
    assert done.returncode == 1 and "has format 99, from a newer adaptd" in line and "Upgrade adaptd" in line
    assert files(folder / "state") == before


def test_no_flipped_bit_loads_as_another_state(folder):
    path = learn(folder)
    content, outcomes = path.read_bytes(), set()

    def load():
        with contextlib.closing(Database(path.parent)) as database:
            try:
                database.check()
                found = [saved_sets.read(database, name) for name in saved_sets.names(database)]
            except (adaptd.AdaptdError, sqlite3.Error):
                return "refused"
            return repr([(saved.name, saved.spec, saved.state.output, saved.state.progress) for saved in found])

    intact, random = load(), np.random.default_rng(1)
    used = np.flatnonzero(np.frombuffer(content, np.uint8))
    for at in random.choice(used, 400):
        path.write_bytes(content[:at] + bytes([content[at] ^ 1 << random.integers(8)]) + content[at + 1 :])
        outcomes.add(load())
    assert outcomes == {"refused", intact}


def test_a_damaged_snapshot_is_never_restored(folder):
    with running(folder, SETS) as client:
        client.manage("s").snapshot("kept", {"x": [6.5, 6.5, 6.5]})
    replace(folder / "state" / "state.db", np.float64(6.5).tobytes(), np.float64(7.5).tobytes())
    with running(folder, SETS) as client:
        with pytest.raises(adaptd.Refused, match="checksum"):
            client.manage("s").restore("kept")
        assert values(client) == {"x": [0, 0, 0]}
