"""`rls` without `forgetting`, on a seeded axis whose true values are known."""

import numpy as np
import pytest
from pytest import approx
from scipy import signal

from adaptd.optim import Optimizer

TRUE = np.array([3.5, 8.0, 1.5])
LIMITS = {"min": np.array([1.0, 0.0, 0.0]), "max": np.array([6.0, 20.0, 5.0])}


def axis(seconds, rate_hz=1000, seed=0, noise=0.1):
    """Regressors, and filtered noise."""
    random, t = np.random.default_rng(seed), np.arange(round(seconds * rate_hz)) / rate_hz
    frequency, speed = np.array([2.1, 5.3, 9.7]), np.array([0.4, 0.2, 0.1])
    phase = np.outer(t, frequency) + random.uniform(0, 6, 3)
    velocity = np.sin(phase) @ speed
    errors = signal.sosfilt(signal.butter(2, 0.1, output="sos"), random.normal(size=t.size))
    rows = np.column_stack([np.cos(phase) @ (speed * frequency), velocity, np.tanh(velocity / 0.02)])
    return rows, noise * errors / errors.std()


def learner(rate_hz=1000, **settings):
    return Optimizer(np.array([2.0, 5.0, 0.0]), "rls", screen=True, rate_hz=rate_hz, **LIMITS, **settings)


def path(optimizer, rows, targets):
    return np.array([optimizer.observe(row, target).copy() for row, target in zip(rows, targets, strict=True)])


def misfit(values, truth, rows):
    """The error in the force that the values cause, as a share of the force."""
    return np.linalg.norm((values - truth) * rows.std(axis=0), axis=-1) / (rows @ TRUE).std()


def changes(optimizer):
    return optimizer._learner.state.progress["changes"]


def test_a_large_step_is_counted_wherever_its_first_errors_fall():
    optimizer, random = learner(100), np.random.default_rng(0)
    state = optimizer._learner.state.block

    def run(count, truth):
        rows = random.normal(size=(count, 3))
        path(optimizer, rows, rows @ truth + 0.1 * random.normal(size=count))

    run(1000, TRUE)
    for _ in range(300):
        run(7, TRUE)
        saved, values, before = state.copy(), optimizer.x.copy(), changes(optimizer)
        run(250, np.add(TRUE, [0, 1.4, 0]))
        assert changes(optimizer) == before + 1
        state[:], optimizer.x[:] = saved, values


@pytest.mark.parametrize("rate_hz", [100, 1000])
@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("shape", [np.ones, np.hanning])
def test_a_brief_contact_is_ignored(shape, seed, rate_hz):
    rows, noise = axis(12, rate_hz, seed)
    noise[10 * rate_hz :][: rate_hz // 2] += 5 * shape(rate_hz // 2)
    optimizer = learner(rate_hz)
    assert misfit(path(optimizer, rows, rows @ TRUE + noise)[9 * rate_hz :], TRUE, rows).max() < 0.02
    assert changes(optimizer) == 0


@pytest.mark.parametrize("rate_hz", [100, 1000])
@pytest.mark.parametrize("noise", [0.0, 0.1])
@pytest.mark.parametrize("change", [[1, 0, 0], [0, -4, 0], [1, 4, 1]])
def test_a_lasting_change_is_relearned_within_seconds(change, noise, rate_hz):
    rows, noise = axis(15, rate_hz, noise=noise)
    truth = TRUE + np.outer(np.arange(len(rows)) >= 10 * rate_hz, change)
    optimizer = learner(rate_hz)
    errors = misfit(path(optimizer, rows, np.sum(rows * truth, axis=1) + noise), truth, rows)
    assert errors[13 * rate_hz :].max() < 0.02 and changes(optimizer) >= 1


def test_what_was_known_returns_soon_after_a_push_that_passed_for_a_change():
    rows, noise = axis(15)
    truth = TRUE + np.outer((np.arange(15_000) >= 8000) & (np.arange(15_000) < 11_000), [1, 4, 1])
    errors = misfit(path(learner(), rows, np.sum(rows * truth, axis=1) + noise), truth, rows)
    assert errors[10_500:11_000].max() < 0.02 and errors[11_900:].max() < 0.005


def test_a_slow_drift_is_followed_and_a_steady_plant_is_averaged():
    rows, noise = axis(240, 200)
    truth = TRUE + np.outer(np.clip(np.arange(len(rows)) / 200 - 120, 0, None) / 120, [0, -3, 0])
    errors = misfit(path(learner(200), rows, np.sum(rows * truth, axis=1) + noise), truth, rows)
    assert errors[60 * 200 : 120 * 200].mean() < 0.002 and errors[180 * 200 :].mean() < 0.012


def test_each_row_gets_its_own_noise_level():
    rows, noise = axis(5, noise=0.01)
    loud = np.random.default_rng(1).normal(0, 20, len(rows))
    targets = (rows @ TRUE)[:, None] + np.column_stack([loud, noise])
    assert path(learner(), np.stack([rows, rows], axis=1), targets)[-1] == approx(TRUE, rel=0.005)


def test_noise_that_rises_for_good_does_not_shut_the_gate_for_good():
    rows, noise = axis(40, 200, noise=1e-3)
    noise[2000:] *= 300
    optimizer = learner(200)
    assert misfit(path(optimizer, rows, rows @ TRUE + noise)[-1], TRUE, rows) < 0.01
    assert optimizer.steps > 0.8 * len(rows)


def test_a_sure_prior_that_is_wrong_gives_way():
    rows, noise = axis(30, 200)
    assert misfit(path(learner(200, std=1e-3), rows, rows @ TRUE + noise)[-1], TRUE, rows) < 0.05


def test_a_start_at_rest_is_not_trusted_over_the_motion_that_follows():
    rows, noise = axis(10)
    random, optimizer = np.random.default_rng(0), learner()
    path(optimizer, random.normal(0, [0.001, 0.001, 0.2], (5000, 3)), random.normal(0.8, 0.002, 5000))
    assert misfit(path(optimizer, rows, rows @ TRUE + noise)[7000:], TRUE, rows).max() < 0.02


def test_a_row_that_grows_louder_takes_little_from_what_the_others_taught():
    optimizer, random, stds = learner(), np.random.default_rng(0), []
    for loudness in np.r_[np.ones(3000), np.geomspace(1, 30, 3000)]:
        rows = np.diag(random.normal(size=3))
        optimizer.observe(rows, rows @ TRUE + random.normal(0, [0.01 * loudness, 0.01, 0.01]))
        held = optimizer._learner
        stds.append(held.estimator.knowledge(held, held.state).uncertainty.std[2])
    assert max(stds[3000:]) < 4 * stds[3000]  # and not 30 times
