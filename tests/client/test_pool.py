"""Values that go from one machine to another, singly or pooled."""

import json

import numpy as np
import pytest

import adaptd
from adaptd.client.transfer import export_values, fleet, import_values, pool_values
from adaptd.client.transfer.value_files import read_values
from adaptd.optim.commands.apply import CommandKind
from adaptd.schema.uncertainty import UncertaintyTable
from tests.optim.support import Driven
from tests.replay.support import fit_rows
from tests.support import cli, spec

SET = spec(3, "rls", {"min": -10.0, "max": 10.0}, clock="steps")
PRIOR_STD = 5.0


@pytest.fixture
def shared_memory():
    """Files go through the control socket, so one transport is enough."""
    return None


def std_of(client):
    return client.manage("s").status()["params"]["x"]["std"]


def exported(folder, machine, value, std=0.01, **entry):
    params = {"mass": {"value": value, "std": std, "unit": "kg", **entry}}
    path = folder / f"{machine}.json"
    path.write_text(json.dumps({"format": "adaptd-values", "version": 3, "machine": machine, "params": params}))
    return path


@pytest.mark.parametrize("suffix", [".json", ".npz"])
def test_only_a_machines_own_export_brings_its_certainty(folder, suffix):
    file = folder / f"a{suffix}"
    with adaptd.Daemon(machine="a") as daemon, adaptd.connect(daemon.endpoint) as client:
        fit_rows(client.create("s", SET), 300)
        export_values(client, "s", file)
        for other in ("a.toml", "a.yaml"):
            export_values(client, "s", folder / other)
            assert (folder / other).read_text().startswith('# Learned on machine "a".')
        assert not import_values(client, "s", file)["as_prior"] and max(std_of(client)) < 0.01
        assert import_values(client, "s", file, as_prior=True)["as_prior"]
        assert std_of(client) == pytest.approx([PRIOR_STD] * 3)
    for machine in ("b", None):
        with adaptd.Daemon(machine=machine) as daemon, adaptd.connect(daemon.endpoint) as client:
            opened, done = client.create("s", SET), import_values(client, "s", file)
            assert (done["machine"], done["as_prior"]) == ("a", True)
            assert std_of(client) == pytest.approx([PRIOR_STD] * 3)
            assert fit_rows(opened, 20, truth=(1.2, 2.2, 2.8))["x"] == pytest.approx([1.2, 2.2, 2.8], abs=0.02)


def test_a_pool_names_the_odd_robot_and_is_imported_with_the_fleets_spread(client, folder):
    masses = [*np.random.default_rng(0).normal(2.0, 0.1, 9), 4.0]
    files = [exported(folder, f"arm-{index}", mass) for index, mass in enumerate(masses)]
    text = cli("pool", *files, "--out", folder / "fleet.json").stdout
    assert "arm-9  mass" in text and "arm-1" not in text
    opened = client.create("s", spec(1, "rls", params={"mass": {"init": 5.0, "min": 0.0, "max": 10.0}}))
    assert "as a prior" in cli("import", "s", folder / "fleet.json", "--as-prior", "-e", client.endpoint).stdout
    mass = opened.status()["params"]["mass"]
    assert mass["value"] == pytest.approx(np.mean(masses[:9]))
    assert 1 < mass["std"] / np.std(masses[:9], ddof=1) < 1.6


def test_robots_that_have_learned_nothing_neither_pull_the_mean_nor_narrow_the_spread(folder):
    unlearned = [exported(folder, f"new-{index}", 5.0, std=2.5) for index in range(4)]
    learned = [exported(folder, f"old-{mass}", mass) for mass in (0.9, 1.0, 1.1)]
    done = pool_values([*unlearned, *learned], folder / "mixed.npz")
    assert done["params"]["mass"]["mean"] == pytest.approx(1.0) and done["params"]["mass"]["spread"] < 0.4
    assert done["outliers"] == []
    assert pool_values(unlearned, folder / "new.json")["params"]["mass"]["spread"] == pytest.approx(2.5)
    without_std = [exported(folder, f"sgd-{index}", 5.0, std=None) for index in range(3)]
    assert pool_values(without_std, folder / "sgd.json")["params"]["mass"]["spread"] is None


@pytest.mark.parametrize("robots", [2, 5, 20])
def test_the_spread_covers_a_further_robot_and_a_sound_fleet_has_no_outlier(robots):
    random = np.random.default_rng(robots)
    *truths, further = random.normal(size=(robots + 1, 2000))
    std = random.uniform(0.05, 0.3, (robots, 2000))
    values = truths + std * random.normal(size=std.shape)
    odd = fleet.outliers(values, std, 1)
    mean, spread = fleet.mean_and_spread(values, std, ~odd)
    assert odd.any(axis=0).mean() < 0.06 and 0.92 < np.mean(np.abs(further - mean) < 2 * spread) < 0.99


def test_two_faults_do_not_hide_each_other():
    values = np.array([[1.0, 1.1, 0.9, 1.05, 0.95, 1.02, 3.0, 3.01]]).T
    assert fleet.outliers(values, 0 * values, 1).ravel().tolist() == [False] * 6 + [True] * 2


def test_files_that_cannot_be_pooled_are_named(folder):
    first, second, out = exported(folder, "a", 1.0), exported(folder, "b", 1.1), folder / "fleet.json"
    pool_values([first, second], out)
    (folder / "bare.json").write_text('{"other": 1.0}')
    for files, complaint in (
        ([first], "two robots or more"),
        ([first, first], 'a.json: "a" is there twice'),
        ([first, out], "fleet.json: it is a pool itself"),
        ([first, folder / "bare.json"], "export the same parameters"),
        ([first, folder / "absent.json"], "absent.json: No such file"),
        ([first, exported(folder, "c", 1.0, unit="g")], 'c.json: "mass" is in "g", not "kg"'),
        ([first, exported(folder, "d", [1.0, 2.0])], 'd.json: "mass" has shape'),
        ([first, exported(folder, "e", float("inf"))], 'e.json: "mass" is not finite'),
        ([first, exported(folder, "f", 1.0, std=-1.0)], "f.json: the std"),
        ([first, second], "fleet.json exists"),
    ):
        with pytest.raises(adaptd.AdaptdError, match=complaint):
            pool_values(files, out)


LIFT = spec(3, "rls", {"init": [20.0, 30.0, 10.0], "min": [10.0, 0.0, 0.0], "max": [60.0, 200.0, 50.0]}, clock="steps")
USUAL_LIFT = np.array([26.0, 80.0, 15.0])  # mass, viscous friction and dry friction


def seconds_to_5_percent(lift, truth, seed):
    """Runs it for 30 s at 100 Hz, with a force noise of 5 N, and returns from when on every value is that close."""
    random, times = np.random.default_rng(seed), np.arange(3000) / 100
    angle = (pace := random.uniform(1.5, 3)) * times + random.uniform(0, 2 * np.pi)
    rows = np.column_stack([9.81 + 0.6 * pace * np.cos(angle), 0.6 * np.sin(angle), np.tanh(30 * np.sin(angle))])
    last_off = 0.0
    for time, row, force in zip(times, rows, rows @ truth + random.normal(0, 5, times.size), strict=True):
        lift.observe(row, force)
        last_off = time if np.abs(lift.output / truth - 1).max() > 0.05 else last_off
    return last_off


@pytest.mark.slow
@pytest.mark.parametrize(("spread", "most"), [(0.02, 0.5), (0.03, 0.65), (0.05, 1.0), (0.1, 1.15)])
def test_a_pool_of_like_robots_halves_the_time_to_learn_and_one_of_unlike_robots_costs_little(folder, spread, most):
    table, random, times = {**LIFT, "rate_hz": 100}, np.random.default_rng(1000), []

    def new_robot():
        return USUAL_LIFT * random.normal(1, spread, 3), random.integers(2**32)

    for _ in range(6):
        files = []
        for index in range(8):
            seconds_to_5_percent(lift := Driven(table), *new_robot())
            files.append(exported(folder, f"lift-{index}", lift.output.tolist(), lift.std.tolist()))
        pool_values(files, folder / "fleet.json", force=True)
        prior = read_values(folder / "fleet.json").params["mass"]
        for robot in (new_robot() for _ in range(8)):
            cold, pooled = Driven(table), Driven(table)
            known = UncertaintyTable.check({"std": {"x": prior.std}}).placed(pooled.learner.spec.layout)
            pooled.command(CommandKind.ASSIGN, "x", values=prior.value, known=known)
            times.append([seconds_to_5_percent(lift, *robot) for lift in (cold, pooled)])
    cold, pooled = np.mean(times, axis=0)
    print(f"spread {spread:.0%}: a mean of {cold:.1f} s from a cold start, and {pooled:.1f} s from the pool")
    assert pooled < most * cold
