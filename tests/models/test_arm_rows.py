"""Whatever the samples are like, every row that has weight must hold for the true values."""

import numpy as np
import pytest

from adaptd.models import Arm
from tests.models import gantry

TRUE = gantry.urdf(true=True)


def check(samples, least_used=0.75, rate_hz=100):
    arm = Arm(TRUE)
    values = arm.flat(gantry.true_values(arm))
    rows = [found for sample in samples if (found := arm.rows(*sample))]
    regressor, target, weights = map(np.array, zip(*rows, strict=True))
    errors = np.abs(regressor @ values - target) * weights / gantry.DRY
    assert weights.sum() > least_used * len(samples) * len(gantry.JOINTS)
    assert errors.mean() < (0.02 if rate_hz >= 100 else 0.06)
    assert errors.max() < 0.8  # at a reversal, which falls somewhere between two samples
    return weights


def samples(rate_hz=100, seconds=8):
    return [list(sample) for sample in zip(*gantry.record(seconds, rate_hz, noise=0), strict=True)]


@pytest.mark.parametrize("rate_hz", [50, 100, 1000])
@pytest.mark.parametrize("has_velocity", [True, False])
def test_uneven_stamps_with_or_without_velocity(rate_hz, has_velocity):
    log = [(1.7e9 + t, q, dq if has_velocity else None, torque) for t, q, dq, torque in samples(rate_hz, 4)]
    check(log, rate_hz=rate_hz)


@pytest.mark.parametrize("has_velocity", [True, False])
@pytest.mark.parametrize("fault", ["repeat", "backward", "future", "nan time", "gap", "reset", "q", "dq", "leap"])
def test_a_faulty_sample_does_no_harm(fault, has_velocity):
    log = samples()
    for sample in log:
        sample[2] = sample[2] if has_velocity else None
    t, q, dq, torque = log[400]
    one_nan = np.array([0, np.nan, 0, 0])
    log[400:] = {
        "repeat": [log[400], (t, q + 0.01, dq, torque + 9), *log[401:]],
        "backward": [log[400], log[397], *log[401:]],
        "future": [(t + 1e6, q, dq, torque), *log[401:]],
        "nan time": [(np.nan, q, dq, torque), *log[401:]],
        "gap": log[480:],
        "reset": log[:400],
        "q": [(t, q + one_nan, dq, torque), *log[401:]],
        "dq": [(t, q, one_nan, torque), *log[401:]],
        "leap": [(t, q * 0 + 1e9, dq, torque), *log[401:]],
    }[fault]
    check(log)


def test_a_missing_torque_costs_only_its_own_row():
    log = samples()
    for sample in log[:100] + log[300:500]:
        sample[3] = dict(zip(gantry.JOINTS[:3], sample[3], strict=False))
    weights = check(log, 0.7)
    assert weights[280:460, 3].sum() == 0 and weights[280:460, :3].mean() > 0.9 and weights[550:, 3].mean() > 0.8


def test_an_arm_that_is_only_bent_by_a_push_gives_no_weight():
    arm, times = Arm(TRUE), np.arange(0, 4, 0.01)
    bend = 0.001 * np.sin(20 * times) * (times > 2)
    rows = [arm.rows(t, np.full(4, q), None, np.full(4, 5e4 * q)) for t, q in zip(times, bend, strict=True)]
    assert rows[0] is None and rows[40] is not None
    assert not any(found.weights.any() for found in rows if found)


def test_rows_do_not_share_memory_with_the_caller():
    arm, twin, buffer = Arm(TRUE), Arm(TRUE), np.empty((3, 4))
    kept = []
    for t, *state in samples(seconds=1):
        buffer[:] = state
        kept.append((arm.rows(t, *buffer), twin.rows(t, *state)))
        np.testing.assert_array_equal(buffer, state)
    np.testing.assert_array_equal(kept[50][0].regressor, kept[50][1].regressor)
    assert not np.array_equal(kept[50][0].regressor, kept[51][0].regressor)


@pytest.mark.parametrize(
    ("options", "has_velocity"),
    [({}, True), ({}, False), ({"joints": gantry.JOINTS[::-1]}, True), ({"payload_of": np.full(60, 0.1)}, True)],
)
def test_a_whole_log_gives_the_rows_of_its_samples_one_by_one(options, has_velocity):
    arm, (t, *state) = Arm(TRUE, **options), gantry.record(20)
    t, states = t + (t > 2.4) + (t > 2.7), np.stack(state, 1)  # with two gaps
    states[620:639, 2, 1] = states[400, 0] = np.nan
    creep = states[1000, 0, 2] + 1e-3 * (t[1000:1300] - t[1000])  # a joint sticks
    states[1000:1300, 0, 2], states[1000:1300, 1, 2] = creep, 1e-3
    states[1300:, 0, 2] += creep[-1] - states[1300, 0, 2]
    states[1600, 0, 0] += 5.0
    states[:, 1] *= 1.0 if has_velocity else np.nan
    observer = arm.observer()
    stepped = ((k, observer.step(t[k], states[k].copy())) for k in range(t.size))
    expected = [(k, *rows, observer.known_torque) for k, rows in stepped if rows and k % 3 == 0]
    batches = arm.observer().batches(t, states, every=3)
    for found, wanted in zip(zip(*batches, strict=True), zip(*expected, strict=True), strict=True):
        np.testing.assert_allclose(np.concatenate(found), wanted, atol=1e-8)
