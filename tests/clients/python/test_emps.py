"""The EMPS node, on a made-up recording in the real one's format."""

import json

import numpy as np
import pytest
from scipy import io

from tests.support import ROOT, cli

TRUE = {"mass": 80.0, "viscous": 150.0, "coulomb": 15.0, "offset": 2.0}
SAMPLES, DROPPED = 15_000, 202


def emps(*arguments):
    return cli(ROOT / "clients/python/emps.py", *arguments, check=False)


@pytest.fixture
def recording(folder):
    frequency, amplitude = np.array([2.0, 7.0, 13.0]), np.array([0.05, 0.008, 0.002])
    phase = np.outer(np.arange(SAMPLES) / 1000, frequency)
    position, velocity = np.sin(phase) @ amplitude, np.cos(phase) @ (amplitude * frequency)
    acceleration = -np.sin(phase) @ (amplitude * frequency**2)
    force = np.column_stack([acceleration, velocity, np.sign(velocity), np.ones(SAMPLES)]) @ list(TRUE.values())
    force += np.random.default_rng(0).normal(0, 0.5, SAMPLES)
    io.savemat(folder / "axis.mat", {"qm": position[:, None], "vir": force[:, None] / 35, "gtau": 35.0})
    return folder / "axis.mat"


def test_every_sample_is_learned_and_the_axis_is_found(recording, serve):
    served = serve(ROOT / "configs/emps.toml")
    with served.connect() as client:
        client.open("emps_rls").fit([1, 0, 0, 0], 200.0, weights=1e6)  # left by an earlier run
        done = emps(recording, "--json", "--endpoint", served.endpoint)
        assert done.returncode == 0, done.stderr
        assert client.manage("emps").status()["accepted"] == SAMPLES - DROPPED
        assert client.manage("emps_rls").status()["accepted"] == SAMPLES - DROPPED + 1
    result = json.loads(done.stdout)
    assert {name: result["rls"][name] for name in TRUE} == pytest.approx(TRUE, rel=0.01)
    assert result["adam"]["mass"] == pytest.approx(TRUE["mass"], rel=0.02)
    assert result["adam"]["force_error"] < 0.05


def test_it_runs_a_daemon_of_its_own_and_prints_the_published_values(recording):
    done = emps(recording)
    assert done.returncode == 0, done.stderr
    rows = {line.split()[0]: line.split()[1:] for line in done.stdout.splitlines()[-3:]}
    assert rows["published"][:4] == ["95.11", "203.50", "20.39", "-3.16"]
    assert float(rows["rls"][0]) == pytest.approx(TRUE["mass"], rel=0.01)


@pytest.mark.parametrize("content", [None, b"no MATLAB file" * 20, {"qm": np.zeros(500)}])
def test_a_wrong_file_gets_one_line(content, folder):
    path = folder / "wrong.mat"
    if isinstance(content, bytes):
        path.write_bytes(content)
    elif content:
        io.savemat(path, content)
    done = emps(path)
    assert (done.returncode, done.stderr.count("\n")) == (1, 1)
    assert "give the path of DATA_EMPS.mat" in done.stderr
