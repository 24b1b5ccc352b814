"""A config that was edited between two runs."""

import numpy as np
import pytest

from tests.daemon.store.helpers import running, stored, values

A = {"init": [0.0, 0.0], "min": -10.0, "max": 10.0, "unit": "kg"}
B = {"init": 0.0, "min": -10.0, "max": 10.0}


def config(params=None, **settings):
    optimizer = {"name": "momentum", "lr": 1.0, "momentum": 0.5}
    return {"s": {"rate_hz": 100, "optimizer": optimizer, "params": params or {"a": A, "b": B}, **settings}}


LEARNED = {"a": [1.0, 2.0], "b": 3.0}
EDITS = {
    "reordered": (config({"b": B, "a": A}), LEARNED, "new order", False),
    "added": (config({"c": {**B, "init": 7.0}, "a": A, "b": B}), {**LEARNED, "c": 7}, '"c" is new', False),
    "removed": (config({"a": A}), {"a": [1, 2]}, '"b" is no longer', True),
    "reshaped": (config({"a": {**A, "init": [5.0] * 3}, "b": B}), {"a": [5] * 3, "b": 3}, "has shape (2,)", True),
    "unit": (config({"a": {**A, "unit": "g"}, "b": B}), {"a": [0, 0], "b": 3}, 'in "kg", not "g"', True),
    "bounds": (config({"a": {**A, "max": 1.5}, "b": B}), {"a": [1, 1.5], "b": 3}, "brought inside", True),
    "init": (config({"a": A, "b": {**B, "init": 9.0}}), LEARNED, "keeps its learned value", False),
    "scale": (config({"a": A, "b": {**B, "scale": 2.0}}), LEARNED, "fresh moments", False),
    "max_rate": (config({"a": A, "b": {**B, "max_rate": 2.0}}), LEARNED, "max_rate: inf -> 2.0", False),
    "optimizer": (config(optimizer="adam"), LEARNED, "fresh moments", False),
    "dtype": (config(dtype="float32"), LEARNED, "dtype: float64 -> float32", True),
    "guard": (config(guard={"max_loss": 1.0}), LEARNED, "guard: none ->", False),
    "set opts out": (config(persist=False), {"a": [0, 0], "b": 0}, "persist: True -> False", True),
    "one opts out": (config({"a": A, "b": {**B, "persist": False}}), {"a": [1, 2], "b": 0}, "b.persist", True),
}


def learn(folder, **live):
    with running(folder, config()) as client:
        client.open("s").step([-1, -2, -3])
        if live:
            client.manage("s").configure(**live)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(("edited", "expected", "note", "is_rescued"), EDITS.values(), ids=EDITS)
def test_an_edit_wins_is_logged_once_and_drops_nothing(folder, caplog, edited, expected, note, is_rescued):
    learn(folder)
    caplog.set_level("INFO", "adaptd")
    for _ in range(2):
        with running(folder, edited) as client:
            managed = client.manage("s")
            assert values(client) == expected
            assert sum(note in event["detail"] for event in managed.history()) == 1
            kept = [client.request("snapshot_values", set="s", name=s["name"])["values"] for s in managed.snapshots()]
            assert [{name: np.asarray(part).tolist() for name, part in k.items()} for k in kept] == [
                LEARNED
            ] * is_rescued
    assert note in caplog.text


@pytest.mark.parametrize(
    ("edit", "moved"),
    [("reordered", [0.5, 1, 1.5]), ("added", [0.5, 1, 1.5]), ("scale", [0.5, 1, 0]), ("bounds", [0, 0, 1.5])],
)
def test_moments_follow_their_parameter_where_they_still_apply(folder, edit, moved):
    learn(folder)
    with running(folder, EDITS[edit][0]) as client:
        opened = client.open("s")
        before = opened.latest()
        after = opened.step(np.zeros(before.values.size))
        assert [*(after["a"] - before["a"]), after["b"] - before["b"]] == moved


def test_a_new_optimizer_takes_a_first_step(folder):
    learn(folder)
    with running(folder, config(optimizer={"name": "adam", "lr": 0.25})) as client:
        assert client.open("s").step([5, 5, 5]).values == pytest.approx([0.75, 1.75, 2.75])


def test_live_changes_stand_where_the_config_was_not_edited(folder):
    learn(folder, lr=0.1, momentum=0.2, clip_norm=4.0, params={"b": {"max": 5.0}})
    for _ in range(2):
        with running(folder, config(optimizer={"name": "momentum", "lr": 0.7, "momentum": 0.5})) as client:
            now = client.manage("s").spec()
            assert now["optimizer"] == {"name": "momentum", "lr": 0.7, "momentum": 0.2}
            assert (now["clip_norm"], now["params"]["b"]["max"]) == (4, 5)


@pytest.mark.parametrize("edit", ["reshaped", "unit"])
def test_a_live_change_that_no_longer_fits_does_not_take_the_others_along(folder, edit):
    learn(folder, lr=0.1, params={"a": {"max": [4.0, 5.0]}, "b": {"max_rate": 2.0}})
    with running(folder, EDITS[edit][0]) as client:
        now = client.manage("s").spec()
        assert (now["optimizer"]["lr"], now["params"]["a"]["max"], now["params"]["b"]["max_rate"]) == (0.1, 10, 2)


def test_only_the_live_change_that_conflicts_with_an_edit_goes(folder, caplog):
    learn(folder, batch=4, guard={"max_loss": 5.0}, params={"b": {"max": 4.0, "max_rate": 2.0}, "a": {"max": 3.0}})
    edited = config({"a": A, "b": {**B, "init": 6.0}}, optimizer="nlms", guard={"ratio": 2.0})
    unlike = ["params.a.max is 3.0, not 10.0", "params.b.max_rate is 2.0, not inf", "guard.max_loss is 5.0, not none"]
    for _ in range(2):
        caplog.clear()
        with running(folder, edited) as client:
            assert client.manage("s").status()["differs_from_config"] == unlike
            assert client.status()["sets"]["s"]["differs_from_config"] == unlike
            assert f"differs from its config, by live changes: {'; '.join(unlike)}" in caplog.text
            dropped = [event["detail"] for event in client.manage("s").history() if "is dropped" in event["detail"]]
            assert len(dropped) == 2 and "batch does not apply to nlms" in " ".join(dropped)


def test_live_bounds_that_fit_only_together_outlast_a_conflict_beside_them(folder):
    narrow = {"a": {**A, "init": [0.0, 0.0], "min": -1.0, "max": 1.0}}
    moved = {"init": [5.0, -5.0], "min": [-1.0, -6.0], "max": [6.0, 1.0], "max_rate": 1e-9}
    with running(folder, config(narrow)) as client:
        client.manage("s").configure(params={"a": moved})
    with running(folder, config(narrow, dtype="float32")) as client:
        now = client.manage("s").spec()["params"]["a"]
        assert {key: np.asarray(now[key]).tolist() for key in moved} == {**moved, "max_rate": np.inf}


def test_a_live_bound_for_all_elements_outlasts_a_new_shape_but_not_a_new_unit(folder):
    learn(folder, params={"a": {"max": 7.0}})
    for edit, bound in (("reshaped", 7), ("unit", 10)):
        with running(folder, EDITS[edit][0]) as client:
            assert client.manage("s").spec()["params"]["a"]["max"] == bound


def test_turning_persist_off_live_keeps_a_snapshot(folder):
    learn(folder)
    with running(folder, config()) as client:
        client.manage("s").configure(persist=False)
        client.manage("s").assign({"b": 5.0})
    with running(folder, config()) as client:
        (snapshot,) = client.manage("s").snapshots()
        client.manage("s").restore(snapshot["name"])
        assert snapshot["name"].startswith("before-edit-") and values(client) == LEARNED


def test_a_new_init_applies_where_nothing_was_learned(folder):
    with running(folder, config()):
        pass
    with running(folder, EDITS["init"][0]) as client:
        assert values(client)["b"] == 9


def test_a_parameter_added_to_a_frozen_set_is_frozen(folder):
    with running(folder, config()) as client:
        client.manage("s").freeze()
    with running(folder, EDITS["added"][0]) as client:
        assert client.manage("s").status()["mode"] == "frozen"


def test_rls_keeps_its_confidence_in_the_parameters_that_remain(folder):
    def deviations(params, rows=0):
        with running(folder, config(params, optimizer={"name": "rls", "forgetting": 1.0})) as client:
            opened, random = client.open("s"), np.random.default_rng(0)
            for row in random.normal(size=(rows, 3)):
                opened.fit(row, row @ [1, 2, 3] + random.normal(0, 0.1))
            return opened.status()["params"]["a"]["std"]

    before = deviations({"a": A, "b": B}, 50)
    assert deviations({"b": B, "a": A}) == pytest.approx(before)
    assert deviations({"c": B, "a": A}) == pytest.approx(before)


def test_starting_with_the_wrong_config_costs_nothing(folder, caplog):
    learn(folder, lr=0.5)
    for _ in range(2):
        with running(folder) as client:
            assert client.sets() == []
            (snapshot,) = client.manage("s").snapshots()
            client.manage("s").delete_snapshot(snapshot["name"])
    assert "saved but not in the config" in caplog.text
    with running(folder, config()) as client:
        assert values(client) == LEARNED and client.manage("s").status()["lr"] == 0.5


def test_a_set_that_left_the_config_can_be_deleted(folder):
    learn(folder)
    with running(folder) as client:
        assert client.delete("s")["saved"]
    assert stored(folder, "SELECT name FROM states UNION ALL SELECT set_name FROM snapshots WHERE name ISNULL") == []


def test_a_set_created_under_a_dormant_name_has_no_past(folder):
    learn(folder)
    with running(folder) as client:
        assert client.create("s", config()["s"]).latest()["b"] == 0
        assert client.manage("s").diff(client.manage("s").snapshots()[0]["name"])["b"]["before"] == 3
    assert stored(folder, "SELECT count(*) FROM snapshots WHERE name ISNULL") == [(1,)]
