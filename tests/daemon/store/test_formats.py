import json
import shutil
from pathlib import Path

import numpy as np
import pytest

from adaptd.client.transfer import import_values
from adaptd.daemon.store.database import FILE_NAME, FORMAT
from tests.daemon.store import make_rls_fixture as rls
from tests.daemon.store.helpers import running, values
from tests.daemon.store.make_fixture import CONFIG, contents
from tests.replay.support import replayed


@pytest.fixture(params=range(1, FORMAT + 1))
def fixture(request, folder):
    source = Path(__file__).with_name(f"format-{request.param}")
    (folder / "state").mkdir()
    shutil.copy(source / FILE_NAME, folder / "state")
    return json.loads((source / "contents.json").read_text())


def test_a_store_of_each_format_carries_on_where_it_stopped(folder, fixture):
    found = contents(folder)
    assert found.keys() == fixture.keys()
    assert found.pop("history") == fixture.pop("history")
    for key, expected in fixture.items():
        if key.endswith("later") and key.startswith(("rls/", "self-tuning/")):
            continue  # an earlier release's estimator made these
        # Another processor may round a step differently.
        assert found[key] == (pytest.approx(expected, rel=1e-5) if key.endswith("later") else expected), key


def test_rls_is_as_sure_as_it_was(folder, fixture):
    """Five rows with forgetting 0.9, whose residuals leave each std well under the prior's 50."""
    with running(folder, CONFIG) as client:
        status = client.manage("rls").status()
    assert status["unidentified"] == [] and max(status["params"]["x"]["std"]) < 2


def test_its_automatic_saves_and_its_dormant_set_are_usable(folder, fixture):
    with running(folder, {**CONFIG, "left": CONFIG["tripped"]}) as client:
        client.manage("adam").rollback(0)
        assert values(client, "adam")["x"] == fixture["adam/values"]
        assert "guard: none ->" in client.manage("left").history()[-1]["detail"]


KNOWN = json.loads((rls.FOLDER / "known.json").read_text())


def assert_knows(opened, known):
    found = rls.described(opened.status())
    assert found["unidentified"] == known["unidentified"]
    assert (found["value"], found["std"]) == (pytest.approx(known["value"]), pytest.approx(known["std"], rel=1e-3))


@pytest.mark.parametrize("name", rls.CONFIG)
def test_what_rls_knew_in_format_2_is_kept_through_a_rest_and_built_upon(folder, name):
    (folder / "state").mkdir()
    shutil.copy(rls.FOLDER / FILE_NAME, folder / "state")
    with running(folder, rls.CONFIG) as client:
        opened = client.open(name)
        assert_knows(opened, KNOWN[name])
        for noise in np.random.default_rng(0).normal(0, 1, 600):
            parked = opened.fit([9.81, 0, 0, 0], 9.81 * rls.TRUE[0] + 60 + noise)
        assert parked["mass"] == pytest.approx(rls.TRUE[0], abs=3 * KNOWN[name]["std"][0] + 0.7)
        rls.move(opened, 600)
        assert opened.latest().values == pytest.approx(rls.TRUE, rel=0.03, abs=0.03)


def test_an_export_of_that_release_brings_what_rls_knew(folder):
    with running(folder, rls.CONFIG) as client:
        import_values(client, "default", rls.FOLDER / "default.json")
        assert_knows(client.open("default"), KNOWN["default"])


def test_a_recording_of_that_release_is_replayed_whole():
    found = replayed(rls.FOLDER / "default.mcap")
    assert (found["accepted"], found["ended_early"]) == (600, None)
    assert np.hstack([*found["values"].values()]) == pytest.approx(rls.TRUE, rel=0.01, abs=0.02)
