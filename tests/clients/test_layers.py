"""A set with `outputs`, through the daemon and both clients."""

import numpy as np
import pytest
from pytest import approx

import adaptd
from tests.replay.support import dumped, replayed
from tests.support import cli, cli_json, until

TRUTH = np.random.default_rng(0).normal(size=(8, 40)) / 4
WEIGHTS = {"init": 0.0, "shape": [8, 40], "min": -5.0, "max": 5.0}
LAYER = {"rate_hz": 100, "clock": "steps", "optimizer": {"name": "rls", "outputs": 8}, "params": {"w": WEIGHTS}}


def teach(opened, count=400, truth=TRUTH, seed=1):
    random = np.random.default_rng(seed)
    for features in random.normal(size=(count, 40)):
        p = opened.fit(features, truth @ features + 0.01 * random.normal(size=8))
    return p


def test_either_client_feeds_a_layer_and_reads_its_std(node, daemon, client, shared_memory):
    operator = client.create("s", LAYER)
    node.connect(daemon.endpoint, shared_memory)
    node.open(name="s")
    random, at = np.random.default_rng(1), np.full(TRUTH.shape, 0.5)
    for features in random.normal(size=(300, 40)):
        residual = features @ (TRUTH - at).T + 0.01 * random.normal(size=8)
        node.fit(numbers=features.ravel().tolist(), residual=residual.ravel().tolist(), at=at.ravel().tolist())
    until(lambda: operator.latest().values == approx(TRUTH.ravel(), abs=0.005))
    seen = until(lambda: (p := node.trust())["trusted"]["w"] and p)
    assert np.size(seen["std"]["w"]) == TRUTH.size and 3e-4 < np.median(seen["std"]["w"]) < 3e-3


def test_the_wrong_number_of_targets_or_features_is_named(client):
    opened = client.create("s", LAYER)
    with pytest.raises(adaptd.Invalid, match=r"target needs shape \(8,\), for the set's outputs, not \(\)"):
        opened.observe(np.ones(40), 1.0)
    with pytest.raises(adaptd.Invalid, match=r"target needs shape \(3, 8\).* not \(8, 3\)"):
        opened.observe(np.ones((3, 40)), np.ones((8, 3)))
    with pytest.raises(adaptd.Invalid, match=r"needs shape \(40,\) or \(rows, 40\), not \(320,\)"):
        opened.observe(np.ones(320), np.ones(8))


def test_a_layers_sample_for_a_set_without_outputs_says_what_is_missing(client):
    opened = client.create("s", {**LAYER, "optimizer": "rls", "params": {"w": {**WEIGHTS, "shape": [2, 3]}}})
    for samples in ((), (5,)):
        with pytest.raises(adaptd.Invalid, match=r"needs shape \(6,\).*to learn a layer.*outputs = 2"):
            opened.observe(np.ones((*samples, 3)), np.ones((*samples, 2)))
    with pytest.raises(adaptd.Invalid, match=r"not \(3,\)$"):
        opened.observe(np.ones(3), 1.0)


def test_in_shadow_it_learns_without_moving_until_it_is_promoted(client):
    opened = client.create("s", {**LAYER, "shadow": True})
    p = teach(opened)
    assert not p["w"].any() and p.candidate["w"] == approx(TRUTH, abs=0.005)
    opened.promote()
    until(lambda: opened.latest()["w"] == approx(TRUTH, abs=0.005))


def test_a_replay_matches_the_live_run_and_scores_other_settings(client, folder):
    opened = client.create("s", {**LAYER, "disturbance_s": 0})
    teach(opened)
    opened.snapshot("first")
    opened.restore("first")
    p = teach(opened, truth=-TRUTH)
    file = dumped(client, folder)
    assert replayed(file)["values"]["w"].tolist() == p["w"].tolist()
    assert "matches the live run bit for bit" in cli("replay", file).stdout
    live = replayed(file, {"forgetting": 1.0})
    assert live["what_if"][0]["loss"] > 2 * live["loss"]


@pytest.mark.slow
def test_the_largest_layer_is_learned_and_recorded_by_default(client, folder):
    rule, random = {"name": "rls", "outputs": 64}, np.random.default_rng(0)
    opened = client.create("s", {**LAYER, "optimizer": rule, "params": {"w": {**WEIGHTS, "shape": [64, 513]}}})
    truth = random.normal(size=(64, 513)) / 20
    for features in random.normal(size=(2100, 513)):  # the noise is known after 2,048
        p = opened.fit(features, truth @ features + 0.01 * random.normal(size=64))
    assert np.abs(p["w"] - truth).max() < 0.01
    assert np.array_equal(replayed(dumped(client, folder))["values"]["w"], p["w"])


def test_a_restart_a_snapshot_and_an_export_keep_what_is_known(serve, folder):
    served = serve({"s": LAYER})
    with served.connect() as client:
        before = teach(client.open("s"))
    served.stop()
    served = serve({"s": LAYER})
    with served.connect() as client:
        opened = client.open("s")
        assert opened.latest()["w"].tolist() == before["w"].tolist()
        assert opened.latest().std["w"] == approx(before.std["w"])
        assert teach(opened, 1, seed=2)["w"] == approx(TRUTH, abs=0.005)
        cli("export", "s", folder / "s.json", "-e", served.endpoint)
        opened.snapshot("good")
        for bring_back in (
            lambda: opened.restore("good"),
            lambda: cli("import", "s", folder / "s.json", "-e", served.endpoint),
        ):
            opened.reset()
            bring_back()
            p = teach(opened, 1, seed=3)
            assert p["w"] == approx(TRUTH, abs=0.005) and p.std["w"].max() < 0.01
    status = cli_json("status", "s", "-e", served.endpoint)
    assert status["params"]["w"]["std"] and status["diagnosis"] == []
