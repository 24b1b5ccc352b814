import re
import runpy
from importlib.util import find_spec

import pytest

import adaptd
from tests.support import ROOT, cli, missing


def output_of(example, **options):
    return cli(ROOT / "clients/python" / example, **options).stdout


def numbers(text):
    return [float(number) for number in re.findall(r"\d+\.\d+", text)]


@pytest.mark.slow
def test_the_guard_undoes_a_flipped_gradient_and_lets_a_new_payload_pass():
    runs = dict(line.split(": ") for line in output_of("guarded_arm.py").splitlines()[-3:])
    assert "tripped" not in runs["guard, no bug"]
    error, payload = numbers(runs["guard, no bug"])
    assert error < 0.5 and abs(payload - 2.0) < 0.05
    error, payload = numbers(runs["bug, no guard"])
    assert error > 20 and abs(payload - 2.0) > 1.5
    error, payload, tripped_s = numbers(runs["bug and guard"])
    assert error < 0.5 and abs(payload - 2.0) < 0.05 and 8 < tripped_s < 17


def test_a_bug_soon_after_a_new_payload_does_not_bring_back_the_old_one(daemon):
    example = runpy.run_path(ROOT / "clients/python/guarded_arm.py")
    with adaptd.connect(daemon.endpoint) as client:
        result = example["run"](client, example["GUARD"], bug_s=5)
    assert result["tripped_s"] > 5 and abs(result["payload_kg"] - 2.0) < 0.15


@pytest.mark.slow
def test_the_way_to_a_real_machine():
    steps = dict(line.split(": ", 1) for line in output_of("going_live.py").splitlines())
    untaught_error, _, published, candidate = numbers(steps["shadow"])
    assert published == 0 and abs(candidate - 1.5) < 0.05
    assert steps["replay"].startswith("exact") and len(set(re.findall(r"(\S+) (?:as|with) ", steps["replay"]))) == 3
    _, seconds, after = numbers(steps["bad trial"])
    assert "ended by the guard" in steps["bad trial"] and seconds < 0.5 and after == 0
    assert numbers(steps["good trial"])[0] < untaught_error / 10
    error, _, true, learned = numbers(steps["live"])
    assert error < untaught_error / 10 and abs(learned - true) < 0.05


@pytest.mark.slow
def test_lockstep_is_identical_from_run_to_run():
    first = output_of("lockstep.py")
    assert "checksum" in first and first == output_of("lockstep.py", fresh=True)
    learned, true = numbers(first)
    assert abs(learned - true) < 0.02


@pytest.mark.slow
def test_the_residual_network_cuts_the_error():
    if not find_spec("torch"):
        missing("torch")
    without, *laps = numbers(output_of("residual_network.py"))
    assert laps[-1] < without / 4
