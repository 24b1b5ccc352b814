import numpy as np
import pytest

import adaptd
from tests.support import spec, until
from tests.tuning.search.test_safe import loop_cost

START = [20.0, 1.0]


def gains(client, max_rate=np.inf, **settings):
    param = {"init": START, "min": 0.0, "max": [1000.0, 50.0], "max_rate": max_rate}
    return client.create("s", {**spec(params={"x": param}, **settings), "rate_hz": 1000})


def published(opened):
    return opened.status()["params"]["x"]["value"]


def past_the_start(opened, **options):
    tuner = adaptd.Tuner(opened, live=True, **options)
    for _ in range(2):
        tuner.tell(tuner.ask(), 5.0)
    return tuner


def test_the_machine_runs_each_trial_and_ends_as_it_began(client):
    opened = gains(client, max_rate=[5000.0, 250.0])
    tuner = adaptd.Tuner(opened, live=True)
    for _ in range(40):
        trial = tuner.ask()
        assert opened.latest() == trial and opened.status()["trial"]
        tuner.tell(trial, loop_cost(trial["x"]))
        assert not opened.status()["trial"]
    until(lambda: published(opened) == START)
    assert loop_cost(tuner.best["x"]) < loop_cost(START) / 3 and tuner.failed <= 1 and not tuner.dropped


def test_the_way_to_a_trial_does_not_use_up_its_time(client, monkeypatch):
    opened, durations = gains(client, max_rate=[100.0, 5.0]), []
    tuner, begin = past_the_start(opened, for_s=30), opened.trial
    monkeypatch.setattr(opened, "trial", lambda values, for_s: durations.append(for_s) or begin(values, for_s))
    way = np.abs(tuner.ask()["x"] - START)
    assert way.any() and durations == pytest.approx([30 + max(way / [100.0, 5.0])])


@pytest.mark.parametrize("how", ["abort", "guard", "freeze"])
def test_it_goes_back_at_once_and_does_not_go_there_again(client, how):
    opened = gains(client, guard={"max_loss": 100.0, "smooth_s": 0.0, "for_s": 0.0 if how == "guard" else 9.0})
    tuner = past_the_start(opened)
    bad = tuner.ask()
    assert published(opened) == bad["x"].tolist() != START
    if how == "guard":
        until(lambda: opened.push(np.zeros(2), 1e3, opened.latest()) and opened.status()["guard"]["tripped"])
    elif how == "freeze":
        opened.freeze()
    tuner.tell(bad, None if how == "abort" else 0.1)
    assert published(opened) == START == tuner.best["x"].tolist() and tuner.failed == 1
    if how != "abort":
        held = tuner.ask()
        assert held["x"].tolist() == START and not opened.status()["trial"]
        tuner.tell(held, 5.0)
        opened.resume(clear_guard=True)
    way = (bad["x"] - START) / [18.0, 0.9]
    for _ in range(10):
        trial = tuner.ask()
        progress = (trial["x"] - START) / [18.0, 0.9] @ way / (way @ way)
        assert progress < 0.31
        tuner.tell(trial, 5.0 - progress)


def test_a_trial_that_nobody_ends_goes_back_and_its_cost_is_not_believed(client):
    opened = gains(client)
    tuner = adaptd.Tuner(opened, live=True, for_s=0.05)
    trial = tuner.ask()
    with pytest.raises(adaptd.Invalid, match="one live trial at a time"):
        tuner.ask()
    until(lambda: not opened.status()["trial"])
    tuner.tell(trial, 0.0)
    assert tuner.dropped == {"expired": 1} and not tuner.accepted


def test_an_operators_command_ends_the_trial_and_the_search_starts_from_there(client):
    opened = gains(client)
    tuner = past_the_start(opened)
    trial = tuner.ask()
    opened.assign([5.0, 0.5])
    tuner.tell(trial, 0.0)
    assert tuner.dropped == {"outdated": 1} and tuner.ask()["x"].tolist() == [5.0, 0.5]


def test_values_that_someone_else_is_trying_are_no_start(client):
    opened = gains(client)
    with opened.trial([900.0, 40.0], for_s=100):
        tuner = adaptd.Tuner(opened, live=True)
        with pytest.raises(adaptd.Refused, match="is on trial"):
            tuner.ask()
        assert published(opened) == [900.0, 40.0]
    assert tuner.ask()["x"].tolist() == START


def test_failed_trials_trip_the_guard(client):
    opened = gains(client, clock="steps", guard={"max_loss": 100.0, "smooth_s": 0.0, "for_s": 0.01})
    tuner = past_the_start(opened)
    for _ in range(14):
        tuner.tell(tuner.ask(), None)
    assert opened.status()["guard"]["tripped"] and published(opened) == START
