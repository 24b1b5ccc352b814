"""Recordings stay readable, whatever a later release's state is made of."""

from pathlib import Path

import numpy as np
import pytest

from adaptd.optim.guard import trips
from adaptd.optim.output import trial
from adaptd.optim.state.parts import Part, Per
from adaptd.schema.recordings import FORMAT
from tests.replay.support import replayed

FORMAT_1 = Path(__file__).with_name("format-1.mcap")


@pytest.fixture(params=["today's parts", "other parts"])
def _release(request, monkeypatch):
    if request.param == "other parts":
        parts, added = trial.parts, {"added": Part(np.float64, Per.PARAM, is_counter=True)}
        monkeypatch.setattr(trial, "parts", lambda spec: {**added, **parts(spec)})
        grown = np.dtype([*trips.TRIP.descr, ("added", "i8")])
        monkeypatch.setattr(trips, "TRIP_PART", trips.TRIP_PART._replace(dtype=grown))


def test_the_present_format_has_a_fixture():
    assert FORMAT_1.with_name(f"format-{FORMAT}.mcap").exists()


@pytest.mark.usefixtures("_release")
def test_format_1_gradients_commands_and_a_trip():
    found = replayed(FORMAT_1, name="plain")
    assert (found["start"]["x"].tolist(), found["values"]["x"].tolist()) == ([1, 2, 3], [2.5, 3.5, 3])
    assert (found["inputs"], found["exact"], found["mode"], found["ended_early"]) == (3, True, "frozen", None)
    assert [event["action"] for event in found["events"]][:3] == ["configure", "assign", "trip"]
    assert "process" in found["senders"][0]["name"]


@pytest.mark.usefixtures("_release")
def test_format_1_observations_and_a_gap():
    found = replayed(FORMAT_1, {"forgetting": 0.99}, "fit")
    assert found["start"]["x"] == pytest.approx([1, 2, 3], abs=0.05) and found["median_loss"] < 0.01
    assert (found["accepted"], found["gaps"]) == (51, 1)
    assert found["values"]["x"].tolist() == found["what_if"][0]["values"]["x"].tolist() == [4, 5, 6]
