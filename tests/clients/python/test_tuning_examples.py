import re

import numpy as np
import pytest

import adaptd
from tests.support import ROOT, cli, cli_json
from tests.test_docs import blocks

CONFIG, EXAMPLES = ROOT / "configs" / "arm_gains.toml", ROOT / "clients" / "python"


@pytest.mark.slow
def test_the_example_improves_the_live_set():
    done = cli(EXAMPLES / "tune_arm.py")
    before, after = (float(line.split()[-1]) for line in done.stdout.splitlines())
    assert after < before / 5


@pytest.mark.slow
def test_the_pages_first_example_finds_the_gains_that_it_names(folder):
    page = ROOT / "docs/tuning.md"
    (folder / "servo.toml").write_text(blocks(page, "toml")[0])
    (folder / "servo.py").write_text(blocks(page, "python")[0])
    command, comment = blocks(page, "sh")[0].splitlines()[1].split("#")
    best = cli_json(*command.split()[1:], cwd=folder)["best"]
    assert [best["kp"], best["kd"]] == pytest.approx(list(map(float, re.findall(r"\d+", comment))), rel=0.05)


@pytest.mark.slow
def test_the_commands_tune_the_arm_and_import_its_gains(folder, monkeypatch):
    monkeypatch.chdir(folder)
    arguments = ("tune", CONFIG, "gains", f"{EXAMPLES}/arm_rollout.py:cost", "-n", 60, "--own")
    result = cli_json(*arguments)
    assert result["best_cost"] < result["first_cost"] / 3
    with adaptd.Daemon(CONFIG) as daemon, adaptd.connect(daemon.endpoint) as client:
        cli("import", "live", folder / "tune-gains" / "best.json", "-e", daemon.endpoint)
        for name, param in client.manage("live").status()["params"].items():
            assert param["estimate"] == pytest.approx(result["best"][name])


@pytest.mark.slow
def test_a_fit_reaches_the_robot_with_its_uncertainty():
    done = cli(EXAMPLES / "fit_arm.py")
    rows = [np.array(re.findall(r"\d\.\d+", line), float) for line in done.stdout.splitlines()[-5:]]
    truth, (before, imported, soon, later) = rows[0], (row.reshape(-1, 2).T for row in rows[1:])
    assert np.all(imported[1] < before[1] / 3) and np.all(later[1][1:] < imported[1][1:])
    for values, stds in (imported, soon, later):
        assert np.all(abs(values - truth) < 4 * stds)
