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


def ramp_of_b(trial):
    return trial["b"]


def run(tuner, cost, count):
    for _ in range(count):
        trial = tuner.ask()
        tuner.tell(trial, cost(trial))


def tell_all(tuner, trials, cost=ramp):
    for trial in trials:
        tuner.tell(trial, cost(trial))


def estimate(opened):
    return np.array(opened.status()["params"]["x"]["estimate"])


def test_it_does_not_import_what_is_slow_to_load():
    script = "import sys, adaptd; adaptd.Tuner; assert not {'numba', 'scipy.stats'} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_the_set_follows_the_best_values(daemon, shared_memory):
    with adaptd.connect(daemon.endpoint, shared_memory=shared_memory) as client:
        opened = client.create("s", spec(4))
        run(tuner := adaptd.Tuner(opened, seed=1), bowl, 80)
        assert opened.latest()["x"] == pytest.approx(GOAL, abs=1e-3) and tuner.best == opened.latest()
        assert isinstance(tuner.best, adaptd.Values) and not tuner.ask().values.flags.writeable


def test_residuals_can_be_told_whatever_the_optimizer(client):
    opened = client.create("s", spec(4, {"name": "nlms"}))
    run(adaptd.Tuner(opened), lambda trial: trial["x"] - GOAL, 20)
    assert estimate(opened) == pytest.approx(GOAL, abs=1e-6)


def test_it_leaves_a_start_that_fails(client):
    opened = client.create("s", spec(params={"kp": {"init": 300.0, "min": 0.0, "max": 1000.0}}))
    run(adaptd.Tuner(opened), lambda trial: math.nan if trial["kp"] > 250 else (trial["kp"] - 200) ** 2, 60)
    assert opened.latest()["kp"] == pytest.approx(200, abs=0.5)


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_trials_stay_inside_the_bounds_and_learn_at_them(client, dtype):
    limits = {"init": [0.7, 0.3, 0.5, 0.5], "min": [0.3, 0.3, 0.3, 0.5], "max": [0.7, 0.7, 0.7, 0.5]}
    opened = client.create("s", spec(4, {"name": "sgd", "lr": 0.02}, limits, dtype=dtype))
    tuner = adaptd.Tuner(opened)
    for _ in range(40):
        trial = tuner.ask()
        assert np.all((trial.values >= limits["min"]) & (trial.values <= limits["max"]))
        tuner.tell(trial, ramp(trial))
    assert estimate(opened) == pytest.approx([0.3, 0.7, 0.3, 0.5])


def test_order_and_copies_do_not_change_the_result(client):
    results = []
    for order in range(2):
        opened = client.create(f"s{order}", spec(4, {"name": "adam", "lr": 0.1}))
        tuner = adaptd.Tuner(opened, seed=3, pairs=3)
        run(tuner, bowl, 2)
        for _ in range(4):
            trials = [pickle.loads(pickle.dumps(tuner.ask())) for _ in range(6)]
            random.Random(order).shuffle(trials)
            tell_all(tuner, trials, bowl)
        results.append(estimate(opened))
    assert results[0].any() and np.array_equal(*results)


def test_a_trial_may_come_back_late_and_the_set_may_trail(client):
    opened = client.create("s", spec(4, max_age=0.001, param={"max_rate": 0.1}))
    tuner = adaptd.Tuner(opened)
    late = [tuner.ask() for _ in range(10)]
    run(tuner, bowl, 20)
    tell_all(tuner, late, bowl)
    run(tuner, bowl, 50)
    assert estimate(opened) == pytest.approx(GOAL, abs=0.01) and not tuner.dropped


@pytest.mark.parametrize("cost", [None, math.nan, math.inf, -math.inf])
def test_a_failed_rollout_is_counted_and_moves_nothing(client, cost):
    opened = client.create("s", spec(4))
    run(tuner := adaptd.Tuner(opened), lambda trial: cost if trial.values.any() else 1.0, 14)
    assert (tuner.told, tuner.failed) == (14, 12) and not estimate(opened).any()


def test_a_trial_that_never_returns_holds_nothing_up(client):
    opened = client.create("s", spec(4))
    tuner = adaptd.Tuner(opened)
    tuner.ask()
    run(tuner, bowl, 60)
    assert estimate(opened) == pytest.approx(GOAL, abs=0.01)


def test_an_operators_assign_stands(client):
    opened = client.create("s", spec(4))
    run(tuner := adaptd.Tuner(opened), ramp, 2)
    trials = [tuner.ask() for _ in range(4)]
    client.manage("s").assign({"x": GOAL})
    tell_all(tuner, trials)
    assert np.array_equal(estimate(opened), GOAL) and tuner.dropped == {"outdated": 1}
    assert np.array_equal(tuner.ask().values, GOAL)


@pytest.mark.parametrize("trials_before", [1, 3])
@pytest.mark.parametrize("command", ["lower", "freeze"])
def test_the_very_next_trial_obeys_the_operator(client, command, trials_before):
    opened = client.create("s", spec(params={"kp": {"init": 100.0, "min": 0.0, "max": 1000.0}}))
    operator = client.manage("s")
    operator.assign({"kp": 800.0})
    run(tuner := adaptd.Tuner(opened), lambda trial: trial["kp"], trials_before)
    if command == "freeze":
        operator.freeze()
        assert [tuner.ask()["kp"] for _ in range(6)] == [800.0] * 6
    else:
        operator.reset()
        operator.configure(params={"kp": {"max": 200.0}})
        assert max(tuner.ask()["kp"] for _ in range(20)) <= 200


def test_failed_trials_trip_a_guard(client):
    guard = {"max_loss": 100.0, "smooth_s": 0.0, "for_s": 0.1}
    opened = client.create("s", spec(4, guard=guard, clock="steps", rate_hz=100))
    run(tuner := adaptd.Tuner(opened), lambda trial: None if trial.number > 1 else 1.0, 16)
    assert opened.status()["guard"]["tripped"] and tuner.ask().mode == "frozen"


def test_what_is_frozen_is_neither_perturbed_nor_moved(client):
    limits = {"init": 0.0, "min": -1.0, "max": 1.0}
    opened = client.create("s", spec(params={"a": limits, "b": limits}))
    tuner = adaptd.Tuner(opened)
    opened.freeze("a")
    run(tuner, ramp_of_b, 2)
    trials = [tuner.ask() for _ in range(4)]
    assert not any(trial["a"] for trial in trials) and all(trial["b"] for trial in trials)
    opened.freeze()
    tell_all(tuner, trials, ramp_of_b)
    assert tuner.dropped == {"frozen": 1} and not opened.latest().values.any()


def test_a_frozen_element_is_held_and_a_fit_leaves_its_uncertainty(client):
    opened = client.create("s", spec(4, "rls", {"std": 2.0}))
    opened.freeze("x[1]")
    errors = np.random.default_rng(0).normal(0, 0.1, (100, 4))
    run(adaptd.Tuner(opened), lambda trial: (trial["x"] - GOAL) * [1, 0, 1, 1] + errors, 20)
    assert estimate(opened) == pytest.approx(GOAL * [1, 0, 1, 1], abs=0.03)
    assert np.array(opened.status()["params"]["x"]["std"])[[0, 2, 3]] == pytest.approx([0.01] * 3, rel=0.4)


def test_it_carries_on_after_a_restart(serve):
    served = serve({"s": spec(4)})
    with served.connect(timeout=30) as client:
        opened = client.open("s")
        tuner = adaptd.Tuner(opened)
        trials = [tuner.ask(), tuner.ask()]
        first_id = opened.latest().basis[0]
        served.stop()
        serve({"s": spec(4)})
        until(lambda: opened.latest().basis[0] != first_id)
        tell_all(tuner, trials, bowl)
        run(tuner, bowl, 50)
        assert estimate(opened) == pytest.approx(GOAL, abs=0.01)


def test_a_method_that_cannot_use_the_costs_says_so(client):
    tuner = adaptd.Tuner(client.create("s", spec(4)), method="gauss-newton")
    with pytest.raises(adaptd.Invalid, match="needs a rollout that returns residuals"):
        run(tuner, bowl, 2)


def test_mistakes_are_explained_and_lose_nothing(client):
    opened = client.create("s", spec(4))
    tuner = adaptd.Tuner(opened)
    trial = tuner.ask()
    with pytest.raises(adaptd.Invalid, match="a cost must be one number"):
        tuner.tell(trial, "1.0")
    with pytest.raises(adaptd.Invalid, match="a trial from this tuner"):
        tuner.tell(adaptd.Tuner(opened).ask(), 1.0)
    tuner.tell(trial, np.array([1.0]))
    with pytest.raises(adaptd.Invalid, match="trial 0 has been told already"):
        tuner.tell(trial, 1.0)
    for wrong in ({"seed": -1}, {"pairs": 0}, {"pairs": 1.5}, {"sigma": 0}, {"sigma": math.nan}, {"method": "x"}):
        with pytest.raises(adaptd.Invalid, match=next(iter(wrong))):
            adaptd.Tuner(opened, **wrong)
    with pytest.raises(adaptd.Invalid, match="needs observe"):
        adaptd.Tuner(client.create("fit", spec(4, {"name": "nlms"})), method="pairs")
