"""A guard's trip survives a kill from the moment that a client can see it."""

import shutil
import threading
from unittest.mock import Mock

import pytest

import adaptd
from adaptd.daemon.store.save_tracker import SaveTracker
from adaptd.daemon.store.trip_notes import TripNotes
from adaptd.engine import trips
from tests.daemon.store.helpers import running
from tests.support import spec, until

GUARDED = {"s": spec(guard={"max_loss": 1, "smooth_s": 0, "for_s": 0})}


def learn_and_trip(opened):
    """Returns the values that the guard went back to, which are neither `init` nor the last ones."""
    for _ in range(4):
        last = opened.step([1, 1, 1], loss=0.5)
    p = opened.step([1, 1, 1], loss=7.0)
    assert p.mode == "frozen" and last["x"][0] < p["x"][0] < 0
    return p.values.tolist()


def notes_in(state):
    return list(state.glob("state.trip-*"))


def test_a_kill_straight_after_the_trip_leaves_the_set_frozen_at_the_same_values(serve, shared_memory):
    served = serve(GUARDED)
    with served.connect(shared_memory=shared_memory) as client:
        good = learn_and_trip(client.open("s"))
        served.kill()
    with running(served.state.parent, GUARDED) as client:
        status = client.manage("s").status()
        assert (status["mode"], status["params"]["x"]["value"]) == ("frozen", good)
        assert "reached 7, above max_loss 1" in status["guard"]["reason"]


@pytest.fixture
def crashed(folder, monkeypatch):
    """A folder whose `state` is what a kill leaves if no save followed a trip, and the values after that trip."""
    with running(folder, GUARDED) as client, monkeypatch.context() as patch:
        assert client.manage("s").resume()["saved"]
        patch.setattr(SaveTracker, "write", Mock(side_effect=OSError("no room")))
        good = learn_and_trip(client.open("s"))
        until(lambda: not client.status()["store"]["ok"])
        shutil.copytree(folder / "state", folder / "crashed/state")
    assert not notes_in(folder / "state")
    return folder / "crashed", good


def test_a_noted_trip_is_repeated_once_and_can_be_cleared(crashed):
    folder, good = crashed
    with running(folder, GUARDED) as client:
        opened = client.open("s")
        assert opened.latest().values.tolist() == good and opened.history()[-1]["action"] == "trip"
        assert opened.resume(clear_guard=True)["saved"] and not notes_in(folder / "state")
    with running(folder, GUARDED) as client:
        assert client.open("s").latest().mode == "learning"


def test_a_note_waits_for_its_set_and_obeys_an_edited_config(crashed):
    folder, _ = crashed
    with running(folder, {"other": spec()}):
        pass
    params = {"new": {"init": 3.0, "min": 0.0, "max": 9.0}, **spec(param={"min": -0.5})["params"]}
    with running(folder, {"s": spec(params=params)}) as client:
        p = client.open("s").latest()
        assert (p.mode, p.values.tolist()) == ("frozen", [3, -0.5, -0.5, -0.5])


@pytest.mark.parametrize("length", [0, 4, -1])
def test_a_note_that_was_never_finished_is_dropped(crashed, length):
    folder, _ = crashed
    (note,) = notes_in(folder / "state")
    note.write_bytes(note.read_bytes()[:length])
    with running(folder, GUARDED) as client:
        assert client.open("s").latest().mode == "learning" and not note.exists()


def test_a_disk_that_hangs_delays_the_trip_briefly_and_other_sets_are_published_meanwhile(folder, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr(TripNotes, "write", lambda *_: released.wait(60))
    sets = {**GUARDED, "other": spec(rate_hz=1000)}
    with adaptd.Daemon({"sets": sets}, state=folder / "state") as daemon, adaptd.connect(daemon.endpoint) as client:
        opened, other = client.open("s"), client.manage("other")
        before = other.status()["published"]
        try:
            asked_at = opened.latest().basis[2]
            p = opened.step([1, 1, 1], loss=7.0)
        finally:
            released.set()
        assert p.mode == "frozen" and p.basis[2] - asked_at >= trips._PATIENCE
        assert other.status()["published"] > before + 5
