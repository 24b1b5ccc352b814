"""`rls` with `outputs`: several targets on one regressor."""

import numpy as np
import pytest
from pytest import approx
from scipy.optimize import lsq_linear

from adaptd.optim import Optimizer
from adaptd.optim.commands.apply import CommandKind
from adaptd.protocol.errors import Invalid
from adaptd.protocol.frames import Reason
from adaptd.schema.sets import SetSpec
from benchmarks.layers import learners, problems
from tests.optim.support import Driven, Fit, not_finite


def table(outputs, features, param=None, rule=None, **settings):
    weights = {"init": 0.0, "shape": [outputs, features], "min": -10.0, "max": 10.0, **(param or {})}
    optimizer = {"name": "rls", "outputs": outputs, **(rule or {})}
    return {"rate_hz": 100, "clock": "steps", "optimizer": optimizer, "params": {"w": weights}, **settings}


def samples(truth, count, noise=0.1, seed=0):
    random = np.random.default_rng(seed)
    features = random.normal(size=(count, truth.shape[1]))
    return features, features @ truth.T + noise * random.normal(size=(count, len(truth)))


def taught(layer, features, targets):
    for sample in zip(features, targets, strict=True):
        assert layer.observe(*sample) == Reason.ACCEPTED
    return layer.output.reshape(targets.shape[1], -1)


def weights(outputs, features, seed=1):
    return np.random.default_rng(seed).normal(size=(outputs, features))


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize(("outputs", "features"), [(1, 5), (3, 7), (64, 9)])
def test_after_every_sample_it_is_least_squares_for_each_output(outputs, features, dtype):
    layer = Driven(table(outputs, features, rule={"forgetting": 1.0}, screen=False, dtype=dtype))
    rows, targets = samples(weights(outputs, features), 90)
    taught(layer, rows[:30], targets[:30])
    for count in range(31, 91):
        found = taught(layer, rows[count - 1 : count], targets[count - 1 : count])
        assert found == approx(np.linalg.lstsq(rows[:count], targets[:count], rcond=None)[0].T, abs=1e-5)


def test_samples_may_come_several_to_a_call_and_with_weights():
    layer, (rows, targets) = Driven(table(3, 4, rule={"forgetting": 1.0}, screen=False)), samples(weights(3, 4), 200)
    sample_weights = np.random.default_rng(2).choice([0.0, 1.0, 4.0], 200)
    roots = np.sqrt(sample_weights)[:, None]
    expected = np.linalg.lstsq(rows * roots, targets * roots, rcond=None)[0].T
    targets[sample_weights == 0] = np.nan
    for part in np.split(np.arange(200), 5):
        assert layer.observe(rows[part], targets[part], sample_weights[part]) == Reason.ACCEPTED
    assert layer.output == approx(expected.ravel(), abs=1e-6)


def test_each_output_has_its_own_noise_level():
    noises, truth, scores = np.array([0.001, 0.03, 1.0]), weights(3, 8), []
    for seed in range(6):
        layer = Driven(table(3, 8))
        found = taught(layer, *samples(truth, 2000, noises, seed))
        std = layer.std.reshape(3, 8)
        assert np.all((std.mean(axis=1) > 0.7 * noises / 2000**0.5) & (std.mean(axis=1) < 2.5 * noises / 2000**0.5))
        scores.append((found - truth) / std)
    assert np.mean(np.abs(scores) < 2) > 0.92


def test_a_quiet_output_is_not_sure_of_what_no_sample_shows():
    layer, (rows, _) = Driven(table(2, 4)), samples(weights(2, 4), 1500)
    rows[:, 3] = rows[:, 2]
    truth = np.array([[1.0, -1.0, 2.0, 0.0]] * 2)
    found = taught(layer, rows, rows @ truth.T + [1e-3, 1.0] * np.random.default_rng(3).normal(size=(1500, 2)))
    std = layer.std.reshape(2, 4)
    assert std[0, 0] < 1e-3 and np.all(np.abs(found - truth)[:, 2:] < 3 * std[:, 2:])


def test_the_other_weights_make_up_for_those_at_a_bound():
    truth = weights(3, 5) / 4
    truth[0, 0], truth[2, 1:3] = 3.0, (-2.0, 4.0)
    rows, _ = samples(truth, 400)
    rows += rows[:, :1]
    layer = Driven(table(3, 5, {"min": -1.0, "max": 1.0}, {"forgetting": 1.0}, screen=False))
    for sample in zip(rows, rows @ truth.T, strict=True):
        layer.observe(*sample)
        assert np.abs(layer.output).max() <= 1.0
    expected = [lsq_linear(rows, rows @ own, (-1, 1), "bvls").x for own in truth]
    assert layer.output == approx(np.ravel(expected), abs=0.02)  # two outputs take turns, so one is a sample behind


def test_frozen_weights_stay_and_do_not_leap_when_they_resume():
    layer, first, second = Driven(table(2, 4)), weights(2, 4), weights(2, 4, seed=5)
    before = taught(layer, *samples(first, 300))
    layer.command(CommandKind.FREEZE, "w[0, 1]")
    after = taught(layer, *samples(second, 900, seed=1))
    assert after.ravel()[1] == before.ravel()[1] and after[1] == approx(second[1], abs=0.05)
    layer.command(CommandKind.RESUME)
    assert layer.output.tolist() == after.ravel().tolist()
    assert taught(layer, *samples(second, 900, seed=2)) == approx(second, abs=0.05)


def test_max_rate_holds_for_every_weight():
    layer, (rows, targets) = Driven(table(3, 4, {"max_rate": 1.0})), samples(weights(3, 4), 400)
    path = [taught(layer, rows[at : at + 1], targets[at : at + 1]) for at in range(400)]
    assert np.abs(np.diff(path, axis=0)).max() <= 0.01 + 1e-12
    assert path[-1] == approx(weights(3, 4), abs=0.03)


@pytest.mark.parametrize("disturbance_s", [0, 1])
def test_a_spike_in_one_output_moves_nothing(disturbance_s):
    layer, (rows, targets) = Driven(table(4, 20, disturbance_s=disturbance_s)), samples(weights(4, 20), 600)
    before = taught(layer, rows[:598], targets[:598])
    targets[598:, 2] += 500.0
    assert taught(layer, rows[598:], targets[598:]).tolist() == before.tolist()
    assert layer.screened == {"spike": 2}


@pytest.mark.parametrize("features", [8, 150])
def test_a_push_is_sat_out_and_a_change_is_followed(features):
    first, second = weights(3, features) / features**0.5, weights(3, features, seed=7) / features**0.5
    layer, (rows, targets) = Driven(table(3, features)), samples(first, 2000)
    targets[1500:1580] += 3.0
    path = [taught(layer, rows[at : at + 20], targets[at : at + 20]) for at in range(0, 2000, 20)]
    assert max(np.linalg.norm(found - first, axis=1).max() for found in path[70:]) < 0.1
    assert layer.progress["changes"] == 0
    found = taught(layer, *samples(second, 700, seed=3))
    assert np.linalg.norm(found - second, axis=1).max() < 0.15 and layer.progress["changes"] == 1


@pytest.mark.parametrize("seed", [100, 101, 102])
def test_it_predicts_as_well_as_a_tuned_kalman_filter_and_better_between_changes(seed):
    problem = problems.draw(32, 3, seed)
    ours, kalman = (problems.errors(problem, run(problem)) for run in (learners.adaptd, learners.best_kalman))
    assert ours[0] < 1.2 * kalman[0] and ours[1] < 0.8 * kalman[1]


@pytest.mark.parametrize("unit", [1e-3, 1e3])
def test_the_unit_of_the_targets_hardly_matters(unit):
    problem = problems.draw(32, 3, 103)
    scaled = learners.adaptd(problem._replace(targets=unit * problem.targets)) / unit
    assert problems.errors(problem, scaled) == approx(problems.errors(problem, learners.adaptd(problem)), rel=0.25)


def test_a_large_set_without_outputs_takes_a_clear_step_within_its_block():
    first, second = weights(1, 100)[0] / 10, weights(1, 100, seed=4)[0] / 10
    problem = problems.draw(100, 1, 104)
    truth = np.where(problem.seconds < 20, problem.features @ first, problem.features @ second + 3.0)
    noise = 0.01 * np.random.default_rng(0).normal(size=truth.size)
    path = Fit(np.zeros(100), -1, 1, 50, disturbance_s=0).path(problem.features[:1100], (truth + noise)[:1100])
    errors = np.sum(path[:-1] * problem.features[1:1100], axis=1) - truth[1:1100]
    assert np.abs(errors[1000]) > 1.0 and np.abs(errors[1015:]).max() < 0.3


@pytest.mark.parametrize("seed", range(4))
def test_wild_samples_leave_the_state_finite_and_the_layer_able_to_learn(seed):
    layer, random = Driven(table(3, 16, disturbance_s=seed % 2)), np.random.default_rng(seed)
    for _ in range(300):
        scales = 10.0 ** random.choice([-200, -30, 0, 0, 0, 30, 70], 2)
        layer.observe(scales[0] * random.normal(size=16), scales[1] * random.normal(size=3))
    assert not not_finite(layer.learner.state)
    layer.command(CommandKind.RESET)
    assert taught(layer, *samples(weights(3, 16), 500)) == approx(weights(3, 16), abs=0.03)


def test_a_target_that_is_not_finite_refuses_the_whole_sample():
    layer = Driven(table(3, 4))
    assert layer.observe(np.ones(4), [1.0, 2.0, np.inf]) == Reason.NON_FINITE and not layer.output.any()


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        (table(3, 4, {"shape": [4, 3]}), r"one parameter of shape \[3, features\], not shape \[4, 3\]"),
        (table(3, 4, {"shape": 12}), r"not shape \[12\]"),
        ({**table(1, 1), "params": dict.fromkeys("ab", table(1, 1)["params"]["w"])}, "not 2 parameters"),
        (table(2, 514), "514 features are past the limit of 513"),
        (table(65, 2), "outputs.*64"),
        (table(2, 2, {"log": True, "init": 1.0, "min": 0.1}), "log does not apply"),
        (table(2, 2, {"std": [[1, 2], [1, 3]]}), "std must be the same in every row"),
    ],
)
def test_a_set_that_is_no_layer_is_refused(settings, complaint):
    with pytest.raises(Invalid, match=complaint):
        SetSpec.check(settings)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_the_optimizer_learns_the_same_from_strided_arrays_as_from_lists(dtype):
    features, targets = (np.asfortranarray(each, dtype) for each in samples(np.ones((3, 5)), 20))
    by_array, by_list = (Optimizer(np.zeros((3, 5), dtype), "rls", outputs=3) for _ in range(2))
    for row, target in zip(features, targets, strict=True):
        assert np.array_equal(by_array.observe(row, target), by_list.observe(row.tolist(), target.tolist()))
    for row, target in ((features[0], targets[0, :2]), (features[0, :4], targets[0]), (features[0], 1.0)):
        with pytest.raises(Invalid, match="needs shape"):
            by_array.observe(row, target)
