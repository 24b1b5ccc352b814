"""Which part of a recording is reported on, and which of its moves."""

import time
from datetime import datetime

import numpy as np
import pytest

import adaptd
from adaptd.replay.playback import play
from adaptd.replay.report import report
from adaptd.replay.stretch import Moment, Stretch
from tests.replay.support import dumped, fit_rows, fitting, replayed
from tests.support import cli, spec


def clock():
    return datetime.now().strftime("%H:%M:%S.%f")


def between(path, start=None, end=None, settings=None):
    return report(play(path, settings, stretch=Stretch(*(text and Moment.parse(text) for text in (start, end)))))


def test_a_stretch_by_the_clock_has_its_own_inputs_values_and_events(client, folder):
    opened = client.create("s", fitting())
    before, start = fit_rows(opened, 100)["x"].tolist(), clock()
    opened.snapshot("inside")
    after, end = fit_rows(opened, 50, truth=(3.0, 2.0, 1.0))["x"].tolist(), clock()
    opened.assign([9.0] * 3)
    fit_rows(opened, 25)
    file = dumped(client, folder)

    found = between(file, start, end, {"forgetting": 0.5})
    assert (found["inputs"], found["start"]["x"].tolist(), found["values"]["x"].tolist()) == (50, before, after)
    assert [event["action"] for event in found["events"]] == ["snapshot"] and found["ended_early"] is None
    assert found["what_if"][0]["accepted"] == 50 and found["what_if"][0]["values"]["x"] == pytest.approx(
        [3, 2, 1], abs=0.1
    )
    assert datetime.fromtimestamp(found["started"]).strftime("%H:%M:%S.%f")[:8] == start[:8]
    assert (between(file, start)["inputs"], between(file, None, end)["inputs"]) == (75, 150)
    story = cli("replay", file, "--from", start, "--to", end).stdout
    assert "50 inputs" in story and "It ends before the next recorded state" in story

    for times, complaint in (
        ((end, start), "must be after --from"),
        (("2199-01-01 10:00", None), "it runs from .* to .*, which is before --from"),
        ((None, "1999-01-01T10:00"), "it begins at .*, which is after --to"),
        *(((text, None), "is not a time such as") for text in ("25:00", "noon", "2030-02-30 10:00", "9999-01-01 1:00")),
    ):
        with pytest.raises(adaptd.Invalid, match=complaint):
            between(file, *times)


@pytest.mark.parametrize(("text", "hours"), [("23:00", 1), ("21:00", -1), ("3:00", 5), ("2030-06-03 22:00", 48)])
def test_a_time_without_a_date_is_the_one_in_the_recording(text, hours):
    began = round(time.mktime((2030, 6, 1, 22, 0, 0, 0, 0, -1))) * 10**9
    assert Moment.parse(text).nanoseconds(began) == began + hours * 3600 * 10**9


@pytest.mark.parametrize("optimizer", [{"name": "rls", "forgetting": 0.95}, {"name": "sgd", "lr": 0.03}])
def test_the_summary_names_a_later_move_rather_than_the_first_approach(client, folder, optimizer):
    params = {name: {"init": 0.0, "min": -10.0, "max": 10.0} for name in ("steady", "wears")}
    opened = client.create("s", {**spec(1, optimizer, screen=False, clock="steps"), "params": params})
    for seed, wears in enumerate((8.0, 8.5)):
        fit_rows(opened, 600, truth=np.array([7.0, wears]), seed=seed, noise=0.002)
    file = dumped(client, folder)
    moved = replayed(file)["moved_most"]
    assert 0.1 < moved["wears"]["move"] < 1 and not moved["wears"]["first_approach"]
    assert abs(moved["steady"]["move"]) < 1 or moved["steady"]["first_approach"]


def test_a_first_approach_alone_is_told_as_such(client, folder):
    fit_rows(client.create("s", fitting()), 600)
    story = cli("replay", dumped(client, folder), "--no-plot").stdout
    assert "first approach, and no later move stands out" in story and "moved most" not in story
