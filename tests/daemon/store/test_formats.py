import json
import shutil
from pathlib import Path

import pytest

from adaptd.daemon.store.database import FILE_NAME, FORMAT
from tests.daemon.store.helpers import running, values
from tests.daemon.store.make_fixture import CONFIG, contents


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
