import numpy as np
import pytest

import adaptd
from adaptd.daemon.store import saver
from adaptd.schema.optimizers import OPTIMIZERS
from tests.daemon.store.helpers import after_next_save, files, on_disk, running, stored, values
from tests.support import spec, until

PARAMS = {
    "a": {"init": [0.1, -0.2], "min": -0.3, "max": 0.3, "scale": 2.0},
    "b": {"init": 0.0, "min": -5.0, "max": 5.0, "dead_zone": 0.1},
}
ENVELOPE = {
    "clock": "steps",
    "params": {**PARAMS, "b": {**PARAMS["b"], "max_rate": 0.5}},
    "schedule": {"name": "cosine", "steps": 30, "warmup": 3},
    "guard": {"ratio": 50.0, "smooth_s": 0.02, "for_s": 0.02},
    "leak": 0.5,
    "clip_norm": 3.0,
}


def every_kind_of_set():
    sets = {}
    for rule in OPTIMIZERS:
        optimizer = {"name": rule, "lr": 0.1, **({"forgetting": 0.95} if rule == "rls" else {})}
        plain = {"rate_hz": 100, "optimizer": optimizer, "params": PARAMS}
        plain |= {"clock": "steps"} if rule == "rls" else {}  # it measures the noise over spans of time
        full = {**plain, **ENVELOPE, "batch": 1 if rule in ("nlms", "rls") else 4}
        sets |= {f"{rule} plain": plain, f"{rule} full": full, f"{rule} float32": {**full, "dtype": "float32"}}
    return sets


def feed(client, turns):
    """Returns the bytes of every step's values, and all that the sets end with."""
    trace = {}
    for name in client.sets():
        opened = client.open(name)
        for turn in turns:
            row = np.random.default_rng(turn).normal(size=3)
            # The loss turns bad at the end, so that the guard's memory shows too.
            target = 1e3 if turn >= 36 else row @ [0.2, 0.1, 1.0]
            try:
                trace[name, turn] = opened.fit(row, target).values.tobytes()
            except adaptd.Refused as refusal:
                trace[name, turn] = refusal.reason
        status = opened.status()
        trace[name] = {key: status[key] for key in ("params", "steps", "version", "scheduled_lr", "guard", "mode")}
    return trace


def test_steps_after_a_clean_stop_are_bit_identical(folder):
    sets = every_kind_of_set()
    with running(folder / "unbroken", sets) as client:
        expected = feed(client, range(44))
    found = {}
    for turns in (range(14), range(0), range(14, 37), range(37, 44)):  # each stop is in the middle of a batch
        with running(folder, sets) as client:
            found |= feed(client, turns)
    assert found == expected
    assert expected["adam full"]["guard"]["tripped"] and expected["adam plain"]["steps"] == 36  # then spikes


def test_sigterm_saves_the_last_step_and_exits_cleanly(serve):
    served = serve({"s": spec()})
    with served.connect() as client:
        client.open("s").step([1, 2, 3])
    assert served.stop() == 0
    assert [(path.name, path.stat().st_mode & 0o777) for path in served.state.iterdir()] == [("state.db", 0o600)]
    assert served.state.stat().st_mode & 0o777 == 0o700
    with running(served.state.parent, {"s": spec()}) as client:
        assert values(client) == {"x": [-1, -2, -3]}


def test_kill_9_keeps_commands_background_saves_and_a_guard_trip(serve):
    config = {"s": spec(), "batched": spec(batch=2), "guarded": spec(guard={"max_loss": 1, "smooth_s": 0, "for_s": 0})}
    served = serve(config)
    with served.connect(timeout=60) as client:
        after_next_save(client, lambda: client.open("s").step([1, 2, 3]))
        client.open("batched").step([8, 8, 8])
        on_disk(client, client.manage("batched").configure(lr=0.5))
        client.open("guarded").step([1, 1, 1], loss=7.0)
        until(lambda: client.manage("guarded").history())
        made = client.create("made", {**spec(), "params": PARAMS})
        made.assign({"b": 4.0})
        made.snapshot("kept")
        on_disk(client, made.freeze("a"))
        served.kill()
    with running(served.state.parent, config) as client:
        assert values(client) == {"x": [-1, -2, -3]} and client.manage("s").status()["steps"] == 1
        made = client.manage("made")
        assert [(p["value"], p["frozen"]) for p in made.status()["params"].values()] == [
            ([0.1, -0.2], True),
            (4, False),
        ]
        assert [event["action"] for event in made.history()] == ["create", "assign", "snapshot", "freeze"]
        batched = client.open("batched")
        assert [batched.step([2, 2, 2])["x"][0] for _ in range(2)] == [0, -1]  # the half batch is dropped
        assert "reached 7" in client.manage("guarded").status()["guard"]["reason"]


def test_a_guard_trip_outlasts_restarts_and_the_guards_removal(folder):
    guarded = {"s": spec(guard={"max_loss": 1, "smooth_s": 0, "for_s": 0})}
    with running(folder, guarded) as client:
        client.open("s").step([1, 1, 1], loss=7.0)
    for sets in (guarded, {"s": spec()}):
        with running(folder, sets) as client:
            assert "reached 7, above max_loss 1" in client.manage("s").status()["guard"]["reason"]
            assert [event["action"] for event in client.manage("s").history()].count("trip") == 1
            with pytest.raises(adaptd.Refused, match="clear_guard"):
                client.manage("s").resume()
    with running(folder, guarded) as client:
        client.manage("s").resume(clear_guard=True)
    with running(folder, guarded) as client:
        assert client.open("s").step([1, 1, 1], loss=0.5)["x"][0] == -1


def test_a_ramp_goes_on_after_a_restart(folder):
    sets = {"s": spec(1, param={"max_rate": 0.01})}
    with running(folder, sets) as client:
        client.manage("s").assign([50.0])
    with running(folder, sets) as client:
        status = client.manage("s").status()
        assert status["mode"] == "settling" and status["params"]["x"]["estimate"] == [50]
        assert status["params"]["x"]["value"][0] < 5


def test_nothing_is_written_while_nothing_changes(folder, monkeypatch):
    rounds, look = [], saver.Saver._save_changed
    monkeypatch.setattr(saver, "_INTERVAL", 0.005)
    monkeypatch.setattr(saver.Saver, "_save_changed", lambda *args, **kw: rounds.append(look(*args, **kw)))

    def idle(client):
        opened = client.open("s")
        with pytest.raises(adaptd.Refused):
            opened.step([np.nan] * 3)
        goal = len(rounds) + 10
        until(lambda: opened.status() and opened.history() and len(rounds) > goal)
        return files(folder / "state")

    sets = {"s": spec(optimizer={"name": "adam"}, param={"max_rate": 1.0}, leak=1.0)}
    with running(folder, {**sets, "left": spec()}):
        pass
    with running(folder, sets) as client:
        client.manage("s").configure(lr=0.5)
        assert idle(client) == idle(client)
    stopped = files(folder / "state")
    with running(folder, sets) as client:
        assert idle(client) == stopped
    assert files(folder / "state") == stopped


def test_persist_false_opts_out_a_set_or_a_parameter(folder):
    mixed = {**spec(), "params": {**PARAMS, "b": {**PARAMS["b"], "persist": False}}}
    sets = {"s": mixed, "fleeting": spec(persist=False)}
    with running(folder, sets) as client:
        client.manage("s").assign({"a": [0.3, 0.3], "b": 2.0})
        assert client.manage("fleeting").assign([1, 1, 1]) == {"saved": False}
        client.create("made", spec(persist=False))
        with pytest.raises(adaptd.Refused, match="persist = false"):
            client.manage("fleeting").rollback(0)
        assert client.manage("s").rollback(0)["left"] == ["b"]
    assert stored(folder, "SELECT name FROM sets UNION SELECT set_name FROM snapshots") == [("s",)]
    with running(folder, sets) as client:
        assert client.sets() == ["s", "fleeting"]
        assert values(client) == {"a": [0.3, 0.3], "b": 0} and values(client, "fleeting") == {"x": [0, 0, 0]}


def test_a_large_set_comes_back_from_several_parts(folder):
    gradient = np.arange(50_000) / 1000
    with running(folder) as client:
        client.create("s", spec(50_000)).step(gradient)
    with running(folder) as client:
        assert np.array_equal(client.open("s").latest().values, -gradient)


def test_a_deleted_set_stays_deleted_and_its_successor_starts_afresh(folder):
    with running(folder) as client:
        client.create("s", spec()).assign([1, 1, 1])
        client.delete("s")
        client.create("s", spec(2, param={"init": 5.0}))
        client.create("gone", spec())
        client.delete("gone")
    with running(folder) as client:
        assert client.sets() == ["s"] and values(client) == {"x": [5, 5]}


def test_two_daemons_cannot_share_a_store(folder):
    with running(folder), pytest.raises(adaptd.AdaptdError, match="another daemon is saving"), running(folder):
        pass


@pytest.mark.parametrize("name", ["état ?#%20", "not-utf8-\udcff"])
def test_any_folder_name_will_do(folder, name):
    with running(folder / name) as client:
        client.create("s", spec()).step([1, 1, 1])
    with running(folder / name) as client:
        assert values(client) == {"x": [-1, -1, -1]} and client.status()["store"]["ok"]
