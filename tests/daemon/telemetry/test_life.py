"""What is said of the machine itself: its changes, its alarms, and a model that does not fit it."""

import re

import numpy as np
import pytest

import adaptd
from adaptd.daemon.store import history
from adaptd.optim.commands.apply import CommandKind
from adaptd.schema.changes import configured
from adaptd.schema.sets import SetSpec
from tests.daemon.store.helpers import running
from tests.daemon.telemetry.support import Rehearsal
from tests.support import spec, until


def lift(optimizer="rls", **friction):
    params = {
        "mass": {"init": 20.0, "min": 10.0, "max": 60.0, "unit": "kg"},
        "friction": {"init": [3.0, 3.0], "min": 0.0, "max": 10.0, **friction},
    }
    return {"rate_hz": 100, "optimizer": optimizer, "params": params}


def plant(run, *truth, noise=0.1):
    return run.observing(lambda: (regressor := run.noise(), regressor @ truth + run.noise(noise)[0]))


def moves(detail):
    return {name: (float(old), float(new)) for name, old, new in re.findall(r"(\S+): (\S+) -> ([^\s;]+)", detail)}


@pytest.mark.parametrize("seed", range(3))
def test_a_change_names_what_moved_from_what_to_what(seed):
    run = Rehearsal(lift(), seed)
    for truth in ((26, 1.4, 2), (26, 2.8, 2), (31, 2.8, 2)):
        run.run(10, plant(run, *truth))
    assert list(map(moves, run.changes)) == [
        {"friction[0]": pytest.approx((1.4, 2.8), abs=0.04)},
        {"mass": pytest.approx((26, 31), abs=0.04)},
    ]
    assert run.changes[1].endswith(" kg")


def test_a_value_that_its_bound_stops_is_not_said_to_have_followed():
    run = Rehearsal(lift())
    run.run(10, plant(run, 50, 1, 2))
    assert "pinned" in run.run(30, plant(run, 75, 1, 2))
    assert run.changes and all(re.match(r"mass: \S+ -> 60 kg \(stopped by its max\)", each) for each in run.changes)


def test_changes_outlast_restarts_other_state_folders_and_floods_of_commands(folder, monkeypatch):
    monkeypatch.setattr(history, "HISTORY_ROWS", 5)
    sets, random = {"s": {**lift(), "clock": "steps"}}, np.random.default_rng(0)

    def send(*truth):
        for row in random.normal(size=(50, 3)):
            opened.fit(row, row @ truth + 0.1 * random.normal())
        return opened.status()

    def changes():
        return [entry for entry in client.manage("s").history() if entry["action"] == "change"]

    with running(folder, sets) as client:
        opened = client.open("s")
        until(lambda: send(26, 1.4, 2)["steps"] > 1000 and client.status()["uptime"] > 1.5)  # it has been looked at
        (change,) = until(lambda: send(26, 2.8, 2) and changes())
        assert moves(change["detail"])["friction[0]"] == pytest.approx((1.4, 2.8), abs=0.05)
        for _ in range(8):
            opened.freeze()
    for place, expected in ((folder / "other", []), (folder, [change])):
        with running(place, sets) as client:
            until(lambda: client.status()["uptime"] > 0.7)  # by when the set has been looked at
            assert changes() == expected


@pytest.mark.parametrize("optimizer", ["rls", "nlms"])
def test_an_alarm_is_raised_by_wear_and_cleared_by_a_repair(optimizer):
    run = Rehearsal(lift(optimizer, alarm={"min": 1.0, "max": [2.5, 2.2]}))  # `init` is outside it
    run.run(10, plant(run, 26, 1.4, 2, noise=0.02))
    assert "alarm" not in run.first_seen
    assert run.run(10, plant(run, 26, 1.4, 2.8, noise=0.02)) == ["alarm"]
    assert re.match(r'"friction\[1\]" is 2\.[78]\d*, above the 2.2 that', run.findings[0]["message"])
    run.driven.command(CommandKind.FREEZE)
    assert run.run(40) == ["alarm"]
    run.driven.command(CommandKind.RESUME)
    assert run.run(10, plant(run, 26, 1.4, 2, noise=0.02)) == []
    assert run.run(10, plant(run, 26, 0.5, 2, noise=0.02)) == ["alarm"] and "below the 1 " in run.findings[0]["message"]
    run.driven.adopt(configured(run.driven.learner.spec, {"params": {"friction": {"alarm": None}}}))
    assert run.run(1, plant(run, 26, 0.5, 2, noise=0.02)) == []


@pytest.mark.parametrize("seed", range(3))
def test_a_value_that_may_be_inside_or_is_not_known_raises_no_alarm(seed):
    run = Rehearsal(lift(alarm={"max": 2.0}, std=0.1, init=[2.0, 3.0]), seed)
    run.run(30, run.observing(lambda: (row := run.noise() * [1, 1, 0], row @ [26, 2, 0] + run.noise(1.0)[0])))
    assert "alarm" not in run.first_seen


def test_a_value_pinned_beyond_its_alarm_raises_it():
    run = Rehearsal(lift(alarm={"max": 9.0}))
    assert {"alarm", "pinned"} <= set(run.run(10, plant(run, 26, 15, 2)))


@pytest.mark.parametrize(
    ("alarm", "complaint"),
    [
        ({}, 'needs "min", "max" or both'),
        ({"min": 3.0, "max": 2.0}, "alarm.min 3.0 is above alarm.max 2.0"),
        ({"max": [1.0, 2.0, 3.0]}, "alarm.max has shape"),
        ({"high": 2.0}, 'unknown key "high"'),
    ],
)
def test_an_alarm_that_makes_no_sense_is_refused(alarm, complaint):
    with pytest.raises(adaptd.Invalid, match=f"params.friction.*{complaint}"):
        SetSpec.check(lift(alarm=alarm))


def test_a_missing_term_is_a_misfit_until_the_model_has_it():
    run = Rehearsal(spec(2, "rls", {"min": -5.0, "max": 5.0}, rate_hz=100))

    def rows(has_term):
        slow, term = np.sin(run.seconds), np.sign(np.sin(0.7 * run.seconds + 1)) * np.cos(2.3 * run.seconds)
        return [slow, term * has_term], 2 * slow + term + run.noise(0.01)[0]

    assert "misfit" in run.run(20, run.observing(lambda: rows(False)))
    assert run.run(20, run.observing(lambda: rows(True))) == []
