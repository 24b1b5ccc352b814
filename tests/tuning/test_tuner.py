import math
import pickle
import random
import subprocess
import sys

import numpy as np
import pytest

import adaptd
from tests.support import spec, until

GOAL = np.array([1.0, -2.0, 0.5, 3.0])
SLOPE = np.array([1.0, -2.0, 3.0, 0.5])


def bowl(trial):
    return float(np.sum((trial["x"] - GOAL) ** 2))


def ramp(trial):
    return float(SLOPE @ trial.values)


def run(tuner, cost, count):
    for _ in range(count):
        trial = tuner.ask()
        tuner.tell(trial, cost(trial))


def tell_all(tuner, trials, cost=ramp):
    for trial in trials:
        tuner.tell(trial, cost(trial))


def estimate(opened):
    return np.array(opened.status()["params"]["x"]["estimate"])


def test_it_does_not_import_numba():
    subprocess.run(
        [sys.executable, "-c", "import sys, adaptd; adaptd.Tuner; assert 'numba' not in sys.modules"], check=True
    )


def test_spsa_finds_the_minimum(daemon, shared_memory):
    with adaptd.connect(daemon.endpoint, shared_memory=shared_memory) as client:
        opened = client.create("s", spec(4, {"name": "sgd", "lr": 0.08}))
        run(adaptd.Tuner(opened, seed=1), bowl, 300)
        assert opened.latest()["x"] == pytest.approx(GOAL, abs=1e-3)


def test_a_full_batch_gives_the_exact_gradient_in_declared_units(client):
    scale = np.array([1.0, 2.0, 0.5, 1.5])
    opened = client.create("s", spec(4, param={"scale": scale}))
    run(adaptd.Tuner(opened, pairs=4), ramp, 8)
    assert estimate(opened) == pytest.approx(-SLOPE * scale**2)


def test_a_pair_is_mirrored_sized_by_scale_and_shares_a_seed(client):
    params = {
        "gain": {"init": 50.0, "min": 0.0, "max": 100.0, "scale": 100.0},
        "table": {"init": [[0.5, 0.5], [0.5, 0.5]], "min": 0.0, "max": 1.0},
    }
    tuner = adaptd.Tuner(client.create("s", spec(params=params)), sigma=0.1)
    first, second, third = (tuner.ask() for _ in range(3))
    assert first.seed == second.seed != third.seed
    assert sorted([first["gain"], second["gain"]]) == [40.0, 60.0]
    assert first["table"] + second["table"] == pytest.approx(np.ones((2, 2)))
    assert abs(first["table"] - 0.5) == pytest.approx(np.full((2, 2), 0.1))
    assert isinstance(first, adaptd.Values) and not first.values.flags.writeable


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_trials_stay_inside_the_bounds_and_learn_at_them(client, dtype):
    limits = {"init": [0.7, 0.3, 0.5, 0.5], "min": [0.3, 0.3, 0.3, 0.5], "max": [0.7, 0.7, 0.7, 0.5]}
    opened = client.create("s", spec(4, {"name": "sgd", "lr": 0.02}, limits, dtype=dtype))
    tuner = adaptd.Tuner(opened, pairs=4)
    for _ in range(200):
        trial = tuner.ask()
        assert np.all((trial.values >= limits["min"]) & (trial.values <= limits["max"]))
        tuner.tell(trial, ramp(trial))
    assert estimate(opened) == pytest.approx([0.3, 0.7, 0.3, 0.5])


def test_order_and_copies_do_not_change_the_result(client):
    results = []
    for order in range(2):
        opened = client.create(f"s{order}", spec(4, {"name": "adam", "lr": 0.1}))
        tuner = adaptd.Tuner(opened, seed=3, pairs=3)
        for _ in range(10):
            trials = [pickle.loads(pickle.dumps(tuner.ask())) for _ in range(6)]
            random.Random(order).shuffle(trials)
            tell_all(tuner, trials, bowl)
        results.append(estimate(opened))
    assert results[0].any() and np.array_equal(*results)


@pytest.mark.parametrize("settings", [{}, {"max_age": 0.02, "param": {"max_rate": 0.1}}])
def test_a_trial_may_come_back_after_max_age(client, settings):
    opened = client.create("s", spec(4, **settings))
    tuner = adaptd.Tuner(opened)
    late = [tuner.ask(), tuner.ask()]
    run(tuner, ramp, 2)
    until(lambda: opened.latest().since_step > 0.1 + settings.get("max_age", 1.0))
    tell_all(tuner, late)
    assert opened.status()["steps"] == tuner.accepted == 2
    assert settings or not opened.status()["refused"]


@pytest.mark.parametrize("cost", [None, math.nan, math.inf, -math.inf])
def test_a_failed_rollout_is_counted_and_moves_nothing(client, cost):
    opened = client.create("s", spec(4))
    tuner = adaptd.Tuner(opened)
    tuner.tell(tuner.ask(), cost)
    tuner.tell(tuner.ask(), 1.0)
    assert (tuner.told, tuner.failed, opened.status()["steps"], opened.status()["refused"]) == (2, 1, 0, {})


def test_a_trial_that_never_returns_holds_nothing_up(client):
    tuner = adaptd.Tuner(client.create("s", spec(4)), pairs=2)
    tuner.ask()
    run(tuner, ramp, 5)
    assert tuner.accepted == 1


def test_a_huge_cost_does_not_stall_adam(client):
    opened = client.create("s", spec(4, {"name": "adam", "lr": 0.1}))
    run(adaptd.Tuner(opened), lambda trial: 1e12 if trial.number == 20 else bowl(trial), 500)
    assert estimate(opened) == pytest.approx(GOAL, abs=0.1)


def test_trials_from_before_an_assign_are_dropped(client):
    opened = client.create("s", spec(4))
    tuner = adaptd.Tuner(opened)
    trials = [tuner.ask(), tuner.ask()]
    client.manage("s").assign({"x": GOAL})
    until(lambda: opened.latest()["x"].any())
    tell_all(tuner, trials)
    assert np.array_equal(estimate(opened), GOAL) and tuner.dropped == {"outdated": 1}
    run(tuner, ramp, 2)
    assert tuner.accepted == 1


def test_trials_asked_on_the_way_to_assigned_values_are_dropped(client):
    opened = client.create("s", spec(4, param={"max_rate": 0.001}))
    tuner = adaptd.Tuner(opened)
    opened.assign(GOAL)
    trials = [tuner.ask(), tuner.ask()]
    opened.configure(params={"x": {"max_rate": 1000.0}})
    until(lambda: opened.latest().mode == "learning")
    tell_all(tuner, trials)
    assert np.array_equal(estimate(opened), GOAL) and tuner.dropped == {"settling": 1}


def test_what_is_frozen_is_neither_perturbed_nor_moved(client):
    limits = {"init": 0.0, "min": -1.0, "max": 1.0}
    opened = client.create("s", spec(params={"a": limits, "b": limits}))
    tuner = adaptd.Tuner(opened)
    opened.freeze("a")
    trials = [tuner.ask(), tuner.ask()]
    assert [trial["a"] for trial in trials] == [0.0, 0.0] and trials[0]["b"] != 0.0
    opened.freeze()
    tell_all(tuner, trials, lambda trial: trial["b"])
    assert tuner.dropped == {"frozen": 1} and not opened.latest().values.any()


def test_it_carries_on_after_a_restart(serve):
    served = serve({"s": spec(4)})
    with served.connect(timeout=30) as client:
        opened = client.open("s")
        tuner = adaptd.Tuner(opened)
        trials = [tuner.ask(), tuner.ask()]
        served.stop()
        serve({"s": spec(4)})
        until(lambda: opened.latest().basis[0] != trials[0].basis[0])
        tell_all(tuner, trials)
        assert tuner.dropped == {"outdated": 1}
        run(tuner, ramp, 2)
        assert opened.status()["steps"] == 1


def test_mistakes_are_explained_and_lose_nothing(client):
    opened = client.create("s", spec(4))
    tuner = adaptd.Tuner(opened)
    trial = tuner.ask()
    with pytest.raises(adaptd.Invalid, match="a cost must be one number"):
        tuner.tell(trial, np.ones(2))
    with pytest.raises(adaptd.Invalid, match="a trial from this tuner"):
        tuner.tell(adaptd.Tuner(opened).ask(), 1.0)
    tuner.tell(trial, np.array([1.0]))
    with pytest.raises(adaptd.Invalid, match="trial 0 has been told already"):
        tuner.tell(trial, 1.0)
    for wrong in ({"seed": -1}, {"pairs": 0}, {"pairs": 1.5}, {"sigma": 0}, {"sigma": math.nan}):
        with pytest.raises(adaptd.Invalid, match=next(iter(wrong))):
            adaptd.Tuner(opened, **wrong)
    with pytest.raises(adaptd.Invalid, match="needs observe"):
        adaptd.Tuner(client.create("fit", spec(4, {"name": "nlms"})))
