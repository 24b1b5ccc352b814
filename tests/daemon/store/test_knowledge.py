"""What `rls` knows goes along with its values: through snapshots, saves, files and restarts."""

import json

import numpy as np
import pytest
from pytest import approx

import adaptd
from adaptd.client.transfer import export_values, import_values
from adaptd.schema.config import load_config
from tests.daemon.store.helpers import running
from tests.support import cli, until

A, B = {"init": [1.0, 1.0], "min": 0.0, "max": 20.0}, {"init": 1.0, "min": 0.1, "max": 10.0, "log": True}
SPEC = {"rate_hz": 1000, "clock": "steps", "optimizer": "rls", "params": {"a": A, "b": B}}
SLOW = {**SPEC, "params": {"a": {**A, "init": 1.0, "max_rate": 0.01}, "b": {**B, "max_rate": 0.01}}}
both_kinds = pytest.mark.parametrize("optimizer", [{"name": "rls", "forgetting": 0.999}, "rls"], ids=["fixed", "own"])


def learn(opened, count=300, seed=0):
    """The two elements of "a" always act together, so only their sum is found."""
    for first, second, noise in np.random.default_rng(seed).normal(size=(count, 3)):
        opened.fit([first, first, first + second], 8 * first + 2 * (first + second) + 0.1 * noise)
    return opened


def known(opened):
    uncertainty = opened.status(full=True)["uncertainty"]
    order = np.argsort(
        np.repeat(list(uncertainty["std"]), [np.size(s) for s in uncertainty["std"].values()]), kind="stable"
    )
    std = np.hstack(list(uncertainty["std"].values()))
    return np.hstack([std[order], uncertainty["correlation"][np.ix_(order, order)].ravel()])


@both_kinds
@pytest.mark.parametrize("way_back", ["restore", "rollback"])
def test_going_back_brings_back_what_was_known(folder, optimizer, way_back):
    with running(folder, {"s": {**SPEC, "optimizer": optimizer}}) as client:
        before = known(learn(client.open("s")))
        client.manage("s").snapshot("learned")
    with running(folder, {"s": {**SPEC, "optimizer": optimizer}}) as client:
        opened = client.open("s")
        if way_back == "restore":
            opened.reset()
            assert opened.status()["params"]["a"]["std"] == approx([5, 5])
        opened.restore("learned") if way_back == "restore" else opened.rollback(0)
        assert known(opened) == approx(before, rel=1e-4, abs=1e-6)
        assert opened.status()["unidentified"] == ["a"]
        assert opened.fit([0.001, 0.001, 0], 0.1)["a"].sum() == approx(8, abs=0.1)


def test_restoring_one_parameter_brings_back_its_own_std(client):
    opened = learn(client.create("s", SPEC))
    before = opened.status()["params"]["b"]["std"]
    opened.snapshot("learned")
    opened.reset()
    opened.restore("learned", "b")
    assert [opened.status()["params"][name]["std"] for name in "ab"] == [approx([5, 5]), approx(before)]


@pytest.mark.parametrize("suffix", [".json", ".npz"])
@pytest.mark.parametrize("snapshot", [None, "learned"])
def test_a_file_carries_it_into_a_set_with_another_order(client, folder, suffix, snapshot):
    source, target = learn(client.create("s", SPEC)), client.create("t", {**SPEC, "params": {"b": B, "a": A}})
    source.snapshot("learned")
    export_values(client, "s", folder / f"a{suffix}", snapshot=snapshot)
    import_values(client, "t", folder / f"a{suffix}")
    assert known(target) == approx(known(source), rel=1e-4, abs=1e-6)


def test_an_imported_model_outweighs_the_first_rows_on_its_new_robot(client, folder):
    learn(client.create("s", SPEC), 2000)
    export_values(client, "s", folder / "a.json")
    target = client.create("t", SPEC)
    import_values(client, "t", folder / "a.json")
    before = target.latest().values
    for step in range(10):
        after = target.fit([1, 1, 1 + 1e-3 * step], 10.1 - 0.01 * step).values
    assert after == approx(before, abs=0.02)


def test_a_config_gets_the_learned_std_and_a_file_without_any_stays_version_1(client, folder):
    std = learn(client.create("s", SPEC)).status()["params"]["a"]["std"]
    export_values(client, "s", folder / "a.toml")
    assert load_config(folder / "a.toml").sets["s"].params["a"].std == approx(std)
    client.create("g", {**SPEC, "optimizer": "adam"})
    export_values(client, "g", folder / "g.json")
    assert json.loads((folder / "g.json").read_text())["version"] == 1


@pytest.mark.parametrize(
    ("uncertainty", "message"),
    [
        ({"std": {"b": -1.0}}, "must be finite and not negative"),
        ({"std": {"a": [1.0, 1.0, 1.0]}}, "has shape"),
        ({"std": {"a": [1.0, 1.0]}, "correlation": [[1.0]]}, r"needs shape \(2, 2\)"),
        ({"std": {"a": [1.0, 1.0]}, "correlation": [[1.0, 2.0], [2.0, 1.0]]}, "symmetric and positive"),
    ],
)
def test_a_wrong_uncertainty_is_refused_and_changes_nothing(client, uncertainty, message):
    opened = client.create("s", SPEC)
    with pytest.raises(adaptd.Refused, match=message):
        opened.assign({"a": [3, 3], "b": 2}, uncertainty=uncertainty)
    assert opened.wait().values.tolist() == [1, 1, 1]


@both_kinds
def test_learning_goes_on_bit_for_bit_after_a_restart(folder, optimizer):
    def run(folder, *seeds):
        with running(folder, {"s": {**SPEC, "optimizer": optimizer}}) as client:
            return [learn(client.open("s"), 150, seed).latest().values.tolist() for seed in seeds]

    assert run(folder, 0) + run(folder, 1) == run(folder / "unbroken", 0, 1)


def test_what_was_known_outlasts_a_change_between_the_two_kinds(client):
    opened = learn(client.create("s", SPEC))
    before = known(opened)
    for forgetting in (0.999, None):
        opened.configure(forgetting=forgetting)
        assert known(opened) == approx(before)
    assert learn(opened, 10, 1).latest()["b"] == approx(2, abs=0.05)


def test_status_shows_what_was_screened_unidentified_and_frozen(daemon, client):
    opened = learn(client.create("s", SPEC))
    before = opened.latest()
    assert opened.fit([1, 1, 1], 1e6).values.tolist() == before.values.tolist()
    opened.freeze("a[1]")
    status = opened.status()
    assert (status["screened"]["spike"], status["refused"], status["params"]["a"]["frozen_elements"]) == (1, {}, [1])
    until(lambda: "spike" in opened.status()["screened_share"])  # the command shows what telemetry has seen
    shown = cli("--endpoint", daemon.endpoint, "status", "s").stdout
    assert "spike" in shown and 'by the data: "a"' in shown
    assert learn(opened, 10, 1).latest()["a"][1] == before["a"][1]


def far_ahead(client, **settings):
    """Its fit is [8, 8], and its output has hardly left [1, 1]."""
    opened = client.create("s", {**SLOW, **settings})
    for *row, noise in np.random.default_rng(0).normal(size=(500, 3)):
        opened.fit(row, 8 * sum(row) + 0.01 * noise)
    return opened


def covers_the_fit(values, std):
    return all(values[name] < 2 and 0.99 * (8 - values[name]) < std[name] < 8 for name in "ab")


@pytest.mark.parametrize("how", ["trailing", "frozen", "shadow", "promoted"])
def test_values_that_are_not_the_fit_travel_with_a_std_that_reaches_it(client, how):
    opened = far_ahead(client, shadow=how in ("shadow", "promoted"), clock="wall" if how == "promoted" else "steps")
    assert opened.status()["params"]["a"]["std"] < 0.1
    if how in ("frozen", "promoted"):
        opened.freeze() if how == "frozen" else opened.promote()
    opened.snapshot("halfway")
    for reply in (client.request("snapshot_values", set="s", name="halfway"), client.request("own_values", set="s")):
        assert covers_the_fit(reply["values"], reply["uncertainty"]["std"])


@pytest.mark.parametrize("way_back", ["automatic save", "rescue"])
def test_so_do_those_that_the_daemon_keeps_by_itself(folder, way_back):
    config = {"s": SLOW}
    with running(folder, config) as client:
        far_ahead(client)
    with running(folder, config if way_back == "automatic save" else {}) as client:
        if way_back == "rescue":
            (kept,) = client.manage("s").snapshots()
            reply = client.request("snapshot_values", set="s", name=kept["name"])
            assert covers_the_fit(reply["values"], reply["uncertainty"]["std"])
        else:
            client.manage("s").rollback(0)
            params = client.manage("s").status()["params"]
            assert covers_the_fit(*({name: params[name][key] for name in "ab"} for key in ("value", "std")))


def test_a_set_that_resumes_halfway_is_not_sure_of_that(client):
    opened = far_ahead(client)
    opened.freeze()
    opened.resume()
    assert [param["std"] for param in opened.status()["params"].values()] == approx([7, np.log(8)], rel=0.25)
