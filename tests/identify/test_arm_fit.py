"""The fit of a whole arm's log, on the gantry, whose true torques are known."""

import numpy as np
import pytest
from scipy import optimize, signal

from adaptd.identify.arm.fit import fit
from adaptd.identify.arm.joint_log import JointLog
from adaptd.identify.arm.log_rows import LogRows
from adaptd.identify.fitting import bounded_step
from adaptd.models import Arm
from tests.models import gantry

ARM = Arm(gantry.urdf())
UNSEEN = gantry.motion(np.linspace(0, 20, 100), seed=9)
REGRESSOR = np.vstack([ARM.regressor(*state) for state in zip(*UNSEEN, strict=True)])
TRUE = gantry.torques(*UNSEEN).ravel()


def percent_and_stds_off(t, *state):
    """The error of the fit's torques on other motion: in percent, and in the stds that the fit gives them."""
    found = fit(ARM, LogRows.of(ARM, JointLog("log", ARM.joints, t, np.stack(state, 1))))
    errors, scaled = REGRESSOR @ found.values - TRUE, REGRESSOR * found.stds
    variances = np.sum(scaled @ found.correlation * scaled, axis=1)
    return 100 * np.linalg.norm(errors) / np.linalg.norm(TRUE), np.sqrt(np.mean(errors**2 / variances))


@pytest.mark.parametrize("fault", ["none", "torque glitch", "push"])
def test_a_glitch_or_a_push_does_not_move_the_values(fault):
    t, q, dq, torque = gantry.record(15)
    torque[400, 1] += 1e4 * (fault == "torque glitch")
    torque[900:1000] += 3 * gantry.DRY * (fault == "push")
    percent, stds = percent_and_stds_off(t, q, dq, torque)
    assert percent < 0.2 and 0.2 < stds < 1.5


@pytest.mark.parametrize(("seed", "speed"), [(1, 5), (3, 1000), (5, 5), (19, 1000)])
def test_a_glitch_in_a_velocity_does_not_move_the_values(seed, speed):
    random, (t, q, dq, torque) = np.random.default_rng(seed), gantry.record(12, seed=seed)
    dq[random.integers(50, 1100, 2), random.integers(0, 4, 2)] += speed
    assert percent_and_stds_off(t, q, dq, torque)[0] < 0.25


def test_the_std_allows_for_errors_that_persist():
    scores = []
    for seed in range(3):
        *motion, torque = gantry.record(15, seed=seed)
        shocks = np.random.default_rng(seed).normal(0, gantry.NOISE, torque.shape)
        scores.append(percent_and_stds_off(*motion, torque + signal.lfilter([0.4], [1, -0.98], shocks, axis=0))[1])
    assert 0.3 < np.mean(scores) < 1.5


def test_joints_that_move_one_after_another_are_all_learned():
    t = np.arange(0, 32, 0.01)
    phases = np.pi * np.clip(t[:, None] / 8 - np.arange(4), 0, 1)
    q = [0.0, 2.0, 0.3, 0.1] + np.sin(phases) ** 2 * np.sin(6 * phases) * [0.2, 1.9, 0.6, 0.04]
    dq = np.gradient(q, t, axis=0)
    torque = gantry.torques(q, dq, np.gradient(dq, t, axis=0))
    torque += np.random.default_rng(0).normal(0, gantry.NOISE, q.shape)
    percent, stds = percent_and_stds_off(t, q, dq, torque)
    assert percent < 3 and stds < 1.5


@pytest.mark.parametrize("seed", range(10))
def test_a_bounded_step_is_scipys(seed):
    random = np.random.default_rng(seed)
    matrix, target = random.normal(size=(14, 12)), random.normal(0, 3, 14)
    down, up = -random.random(12) * (random.random(12) < 0.7), random.random(12)
    expected = optimize.lsq_linear(matrix, target, (down, up), "bvls").x
    np.testing.assert_allclose(bounded_step(matrix.T @ matrix, matrix.T @ target, down, up), expected, atol=1e-8)
