"""A state folder that goes from one robot to another."""

import pytest

import adaptd
from adaptd.daemon.store.trip_notes import TripNotes
from tests.daemon.store.helpers import files, running, values
from tests.optim.support import Driven
from tests.replay.support import fit_rows
from tests.support import cli, spec

SET = spec(3, "rls", {"min": -10.0, "max": 10.0}, clock="steps")
LEARNED = pytest.approx([1.0, 2.0, 3.0], abs=0.01)


def learn(client):
    for opened in (client.open("s"), client.create("made", SET)):
        fit_rows(opened, 200)
        opened.snapshot("good")
        opened.configure(leak=1e-9)
        opened.freeze()


def largest_std(opened):
    return max(opened.status()["params"]["x"]["std"])


@pytest.mark.parametrize("first_name", ["a", None], ids=["named", "named later"])
def test_another_machines_state_is_kept_but_never_served(folder, caplog, first_name):
    with running(folder, {"s": SET}, machine=first_name) as client:
        learn(client)
    with running(folder, machine="a") as client:  # "s" is dormant
        assert values(client, "made")["x"] == LEARNED

    with running(folder, {"s": SET}, machine="b") as client:
        for opened in (client.manage("s"), client.manage("made")):
            assert values(client, opened.name)["x"] == [0.0] * 3 and largest_std(opened) == pytest.approx(5.0)
            assert opened.status()["mode"] == "learning" and opened.spec()["leak"] == 0
            why = opened.history()[-1]["detail"]
            assert 'saved on machine "a", and this is "b"' in why and why in caplog.text
            assert [save["value"] for save in opened.saves()["x"]] == [[0.0] * 3]
            for name in ("good", why.split('"')[-2]):
                assert client.request("snapshot_values", set=opened.name, name=name)["machine"] == "a"
                assert opened.restore(name)["as_prior"] and largest_std(opened) == pytest.approx(5.0)
                assert values(client, opened.name)["x"] == LEARNED
        client.manage("s").assign([4.0] * 3)

    with running(folder, {"s": SET}, machine="b") as client:
        assert values(client)["x"] == [4.0] * 3
    with running(folder, {"s": SET}, machine="a") as client:
        assert not client.manage("s").restore("good")["as_prior"] and largest_std(client.manage("s")) < 0.01


def test_another_machines_unsaved_trip_is_not_repeated(folder):
    with running(folder, {"s": SET}, machine="a") as client:
        learn(client)
    tripped = Driven(spec(guard={"max_loss": 1.0, "smooth_s": 0.0, "for_s": 0.0}, param={"init": 7.0}))
    tripped.step([0.0] * 3, loss=5.0)
    TripNotes(folder / "state", "a").write("s", tripped.learner)
    with running(folder, {"s": SET}, machine="b") as client:
        assert values(client)["x"] == [0.0] * 3 and client.manage("s").status()["guard"] is None


def test_a_named_state_is_left_alone_by_a_daemon_without_a_name(serve, folder, monkeypatch):
    monkeypatch.setenv("ADAPTD_MACHINE", "arm 7")
    daemon = serve({"s": SET})
    monkeypatch.delenv("ADAPTD_MACHINE")
    assert 'on machine "arm 7"' in cli("status", "-e", daemon.endpoint).stdout
    daemon.stop()
    before = files(daemon.state)
    with pytest.raises(adaptd.AdaptdError, match='saved on machine "arm 7".*--machine'), running(folder / "a"):
        pass
    assert files(daemon.state) == before
    with pytest.raises(adaptd.Invalid, match="machine: a name has 1 to"):
        adaptd.Daemon(machine="")
