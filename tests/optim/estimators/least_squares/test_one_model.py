"""What follows from the model behind the default `rls`, and its two settings."""

from dataclasses import replace

import numpy as np
import pytest
from pytest import approx
from scipy import signal

from adaptd import Invalid
from benchmarks.learning.learners import adaptd
from benchmarks.learning.plants import hot_end
from benchmarks.population.problems import draw
from benchmarks.population.scores import mean, score
from tests.optim.estimators.least_squares.test_self_tuning import LIMITS, TRUE, axis, misfit
from tests.optim.support import Fit

INIT = np.array([2.0, 5.0, 0.0])
seeds = pytest.mark.parametrize("seed", range(3))


def fit(rate_hz=200, **settings):
    return Fit(INIT, LIMITS["min"], LIMITS["max"], rate_hz, **settings)


@seeds
@pytest.mark.parametrize("lacking", [0.0, 0.5])
def test_a_plant_that_never_changes_ends_as_batch_least_squares_does(seed, lacking):
    rows, noise = axis(120, 200, seed)
    targets, learner = rows @ TRUE + noise + lacking * np.abs(rows[:, 1]), fit()
    batch, (unexplained,), *_ = np.linalg.lstsq(rows, targets, rcond=None)
    assert np.sum(np.square(rows @ learner.end(rows, targets) - targets)) < 1.005 * unexplained
    assert learner.changes == 0 and np.all(np.abs(learner.optimizer.x - batch) < 2 * learner.std)


@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("slow_error", ["misfit", "coloured"])
def test_slow_errors_start_no_chain_of_false_changes(seed, slow_error):
    random, t = np.random.default_rng(seed), np.arange(60_000) / 50
    swings = np.sin(1.3 * t + random.uniform(0, 6)) + np.sin(0.37 * t)
    rows, noise = np.column_stack([swings, np.cos(0.71 * t), np.ones_like(t)]), random.normal(0, 0.2, t.size)
    errors = {
        "misfit": noise / 5 + 0.3 * np.tanh(3 * swings) * np.abs(rows[:, 1]),
        "coloured": signal.lfilter([np.sqrt(1 - 0.99**2)], [1, -0.99], noise),
    }[slow_error]
    targets, learner = rows @ [1, 2, 3] + errors, Fit([1, 1, 1], 0, 5, 50)
    path, batch = learner.path(rows, targets), np.linalg.lstsq(rows, targets, rcond=None)[0]
    assert learner.changes == 0 and np.sqrt(np.mean(np.square(path[30_000:] - batch))) < 0.03


@seeds
def test_a_misfit_that_comes_and_goes_is_not_followed(seed):
    rows, t = axis(300, 50, seed)[0], np.arange(15_000) / 50
    errors = np.random.default_rng(seed).normal(0.2 * rows[:, 0] * np.sin(t / 4), 0.05)
    assert np.std(fit(50).path(rows, rows @ TRUE + errors)[7500:, 0]) < 0.015  # following it would give 0.14


@seeds
def test_a_drift_is_followed_although_it_looks_like_filtered_noise(seed):
    rows, noise = axis(40, 1000, seed)
    truth = TRUE + np.outer(np.linspace(0, 1, len(rows)), [1, 0, 0])
    path = fit(1000).path(rows, np.sum(rows * truth, axis=1) + noise / 100)
    assert np.abs(path - truth)[20_000:, 0].mean() < 0.04  # it drifts so far in 1.6 s


@seeds
def test_glitches_that_a_filter_has_smeared_erase_nothing(seed):
    (rows, noise), random = axis(200, 100, seed), np.random.default_rng(seed)
    glitches = np.where(random.random(noise.size) < 0.005, random.normal(0, 100, noise.size), 0.0)
    path = fit(100).path(rows, rows @ TRUE + noise / 10 + signal.lfilter(*signal.butter(2, 0.1), glitches))
    assert np.abs(path[10_000:] - TRUE).max() < 0.3


def test_a_slow_sender_counts_no_change_by_chance():
    learners = [fit(2) for _ in range(10)]
    for seed, learner in enumerate(learners):
        rows = np.random.default_rng(seed).normal(size=(20_000, 4))
        learner.end(rows[:, :3].copy(), rows[:, :3] @ TRUE + 0.1 * rows[:, 3])
    assert sum(learner.changes for learner in learners) == 0


def test_errors_at_the_limit_of_counting_as_filtered_keep_their_weight():
    plant = hot_end()
    assert (
        replace(plant, cases={"clean": plant.cases["clean"]}).scores(adaptd)["clean"] < 0.83
    )  # a tuned Kalman filter's


def ten_to_a_call(rows, targets):
    learner = fit(20)
    return learner.end(rows.reshape(-1, 10, 3), targets.reshape(-1, 10)), learner.std


def four_times_each(rows, targets):
    learner = fit(800)
    return learner.end(np.repeat(rows, 4, axis=0), np.repeat(targets, 4)), learner.std


def backwards(rows, targets):
    learner = Fit(INIT[::-1], LIMITS["min"][::-1], LIMITS["max"][::-1], 200)
    return learner.end(rows[:, ::-1].copy(), targets)[::-1], learner.std[::-1]


@pytest.mark.parametrize("change", [0.0, 1.0])
@pytest.mark.parametrize("presented", [ten_to_a_call, four_times_each, backwards])
def test_the_answer_hardly_depends_on_how_the_rows_are_presented(presented, change):
    distances = []
    for seed in range(10):
        rows, noise = axis(40, 200, seed)
        targets, plain = rows @ TRUE + noise + change * rows[:, 0] * (np.arange(8000) > 3000), fit()
        values, (others, stds) = plain.end(rows, targets), presented(rows, targets)
        distances.append(np.max([np.abs(others - values) / plain.std, np.abs(np.log2(stds / plain.std))]))
    # About one run in fifteen ends less sure after the change, and further off.
    assert sorted(distances)[-2] < 1 and max(distances) < 4


@seeds
@pytest.mark.parametrize("offset", [300.0, 1e5])
def test_a_column_may_have_a_large_offset(offset, seed):
    t, noise = np.arange(6000) / 100, np.random.default_rng(seed).normal(0, 0.1, 6000)
    swing, slopes = np.sin(t), []
    for centre in (0.0, offset):
        rows = np.column_stack([centre + swing, np.ones_like(t)])
        learner = Fit([1, 0], [0, -4 * centre - 9], [4, 4 * centre + 9], 100)
        slopes.append(learner.end(rows, 2 * swing + 1 + noise)[0])
    assert slopes[1] == approx(slopes[0], abs=0.003)  # 1.5 std


@seeds
def test_the_std_grows_as_soon_as_rows_disagree(seed):
    rows, noise = axis(21, 200, seed)
    learner, targets = fit(disturbance_s=2.0), rows @ TRUE + noise
    learner.path(rows[:4000], targets[:4000])
    before = learner.std[0]
    learner.path(rows[4000:], targets[4000:] + rows[4000:, 0])
    assert learner.std[0] > 10 * before


@seeds
@pytest.mark.parametrize("lacking", [0.0, 4.0])
def test_misfit_says_whether_the_model_explains_the_rows(seed, lacking):
    rows, noise = axis(40, 200, seed)
    learner = fit()
    learner.path(rows, rows @ TRUE + noise + lacking * np.abs(rows[:, 0]))
    assert (learner.misfit > 0.5) == bool(lacking)


@seeds
@pytest.mark.parametrize("disturbance_s", [1.0, 4.0])
def test_a_push_is_sat_out_for_disturbance_s_and_no_longer(seed, disturbance_s):
    t, noise = np.arange(6000) / 100, np.random.default_rng(seed).normal(0, 0.1, 6000)
    push = (t > 20.1) & (t < 20.1 + 0.95 * disturbance_s)
    path = Fit([0], -5, 5, 100, disturbance_s=disturbance_s).path(np.ones(6000), 1 + noise + 2 * (push | (t > 40)))[
        :, 0
    ]
    assert path[(t > 20) & (t < 40)] == approx(1, abs=0.05)
    assert path[t > 40 + 1.6 * disturbance_s] == approx(3, abs=0.05)


@seeds
def test_without_disturbances_a_change_is_followed_as_fast_as_the_noise_allows(seed):
    t, noise = np.arange(2100) / 100, np.random.default_rng(seed).normal(0, 0.1, 2100)
    path = Fit([0], -5, 5, 100, disturbance_s=0.0).path(np.ones(2100), 1 + noise + 2 * (t >= 20))[:, 0]
    assert path[1000:2000] == approx(1, abs=0.1) and path[2015:] == approx(3, abs=0.2)


@seeds
def test_a_change_that_keeps_recurring_comes_to_be_expected(seed):
    rows, noise = axis(70, 200, seed)
    truth = TRUE + np.outer(np.maximum(np.arange(14_000) // 1000, 2) % 2, [1, 0, 0])
    errors = misfit(fit().path(rows, np.sum(rows * truth, axis=1) + noise), truth, rows)
    assert errors.reshape(14, 1000)[8:, 60:].max() < 0.02


@seeds
@pytest.mark.parametrize("drift", [0.003, 0.03, 0.3])
def test_a_declared_drift_is_followed_as_a_kalman_filter_would(seed, drift):
    random, t = np.random.default_rng(seed), np.arange(10_000) / 100
    rows, offset = np.column_stack([np.sin(3 * t), np.ones_like(t)]), np.cumsum(random.normal(0, drift / 10, t.size))
    readings, step_variance = offset + random.normal(0, 0.2, t.size), drift**2 / 100
    predicted = (step_variance + np.sqrt(step_variance**2 + 4 * step_variance * 0.2**2)) / 2
    gain = predicted / (predicted + 0.2**2)
    filtered = signal.lfilter([gain], [1, gain - 1], readings)
    path = Fit([1, 0], [0, -20], [5, 20], 100, drift=np.array([0, drift])).path(rows, 2 * rows[:, 0] + readings)
    ours, kalman = (np.linalg.norm((found - offset)[3000:]) for found in (path[:, 1], filtered))
    assert ours < 1.3 * kalman


@pytest.mark.parametrize(
    ("setting", "message"), [({"drift": -1.0}, "drift -1.0 must be"), ({"disturbance_s": -1}, "disturbance_s")]
)
def test_mistakes_are_named(setting, message):
    with pytest.raises(Invalid, match=message):
        fit(**setting)


@pytest.mark.slow
def test_a_sample_of_the_population_is_learned_well():
    """The limits catch a regression, and leave room for a few problems that rounding tips either way."""
    found = mean([score(draw(seed), with_kalman=False) for seed in range(2000, 2150)])
    assert found.far_worse < 0.04 and np.exp(found.log_ratio) < 0.5
    assert found.covered > 0.9 and found.misled < 0.03 and found.false_change < 0.03
