import numpy as np
import pytest
from scipy.optimize import lsq_linear

from adaptd import Invalid, Refused
from adaptd.optim import Optimizer
from adaptd.optim.commands.apply import CommandKind
from adaptd.optim.state.parts import unpacked
from adaptd.protocol.frames import Reason
from tests.optim.estimators.gradient.test_rules import GRADIENT_RULES
from tests.optim.support import Driven, pair
from tests.support import spec

EXACT = {"name": "rls", "forgetting": 1.0}


def problem(rows, size, seed=0, noise=0.1):
    random = np.random.default_rng(seed)
    regressors = random.normal(size=(rows, size)) @ (np.eye(size) + 0.5 * random.normal(size=(size, size)))
    return regressors, regressors @ random.normal(size=size) + noise * random.normal(size=rows)


@pytest.mark.parametrize("rule", GRADIENT_RULES)
def test_every_rule_takes_an_observation_as_the_gradient_of_its_mean_squared_error(rule):
    regressors, targets = problem(12, 3)
    weights = np.linspace(0, 2, 12)
    observing, stepping = Optimizer(np.ones(3), rule), Optimizer(np.ones(3), rule)
    for _ in range(5):
        errors = regressors @ stepping.x - targets
        stepping.step(2 * regressors.T @ (weights * errors) / 12)
        np.testing.assert_allclose(observing.observe(regressors, targets, weights), stepping.x, rtol=1e-10)
    assert observing._learner.state.progress["loss"] == pytest.approx(np.mean(weights * errors**2))


def test_nlms_follows_its_equation_and_converges_to_least_squares():
    regressors, targets = problem(6000, 3, noise=0.0)
    optimizer, x = Optimizer(np.zeros(3), "nlms", lr=0.5, eps=0.01), np.zeros(3)
    for row, target in zip(regressors, targets, strict=True):
        x += 0.5 * (target - row @ x) * row / (0.01 + row @ row)
        np.testing.assert_allclose(optimizer.observe(row, target), x, atol=1e-12)
    np.testing.assert_allclose(x, np.linalg.lstsq(regressors, targets)[0], atol=1e-6)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float64", 1e-6), ("float32", 1e-3)])
@pytest.mark.parametrize("forgetting", [1.0, 0.95])
@pytest.mark.parametrize(("size", "rows_a_call"), [(1, 1), (4, 1), (4, 25), (40, 5)])
def test_rls_equals_weighted_least_squares(size, rows_a_call, forgetting, dtype, tolerance):
    regressors, targets = problem(300, size)
    weights = np.random.default_rng(1).uniform(0.5, 2, 300)
    optimizer = Optimizer(np.zeros(size, dtype), "rls", forgetting=forgetting, scale=np.geomspace(1, 30, size))
    for rows in np.split(np.arange(300), 300 // rows_a_call):
        optimizer.observe(regressors[rows], targets[rows], weights[rows])
    root = np.sqrt(weights * forgetting ** (np.arange(300)[::-1] // rows_a_call))
    expected = np.linalg.lstsq(regressors * root[:, None], targets * root)[0]
    np.testing.assert_allclose(optimizer.x, expected, atol=tolerance)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.parametrize("rows_a_call", [1, 60])
def test_rls_at_bounds_equals_bounded_least_squares(seed, rows_a_call):
    regressors, targets = problem(60, 6, seed)
    optimizer = Optimizer(np.zeros(6), "rls", forgetting=1, min=-0.4, max=0.6)
    for rows in np.split(np.arange(60), 60 // rows_a_call):
        optimizer.observe(regressors[rows], targets[rows])
    expected = lsq_linear(regressors, targets, (-0.4, 0.6), method="bvls").x
    np.testing.assert_allclose(optimizer.x, expected, atol=1e-6)


def test_rls_loses_nothing_to_the_rate_limit():
    regressors, targets = problem(400, 3)
    optimizer = Optimizer(np.zeros(3), "rls", forgetting=1, max_rate=0.02)
    path = np.array([optimizer.observe(row, target).copy() for row, target in zip(regressors, targets, strict=True)])
    assert np.abs(np.diff(path, axis=0)).max() <= 0.02
    np.testing.assert_allclose(path[-1], np.linalg.lstsq(regressors, targets)[0], atol=1e-6)


def test_rls_fits_the_others_around_a_frozen_parameter_and_all_of_them_after_it_resumes():
    regressors, targets = problem(2100, 2)
    s = pair({"name": "rls", "forgetting": 0.99}, a={"init": 3.0})
    s.command(CommandKind.FREEZE, "a")
    s.observe(regressors[:100], targets[:100])
    given_a = np.linalg.lstsq(regressors[:100, 1:], targets[:100] - 3 * regressors[:100, 0])[0]
    np.testing.assert_allclose(s.output, [3, *given_a], rtol=1e-3)
    s.command(CommandKind.RESUME)
    for rows in np.split(np.arange(100, 2100), 1000):
        s.observe(regressors[rows], targets[rows])
    np.testing.assert_allclose(s.output, np.linalg.lstsq(regressors, targets)[0], atol=0.05)


@pytest.mark.parametrize("optimizer", [EXACT, "rls"])
@pytest.mark.parametrize("name", ["a", "b"])
def test_assigning_makes_that_parameter_as_sure_as_its_std_and_keeps_what_is_known_of_the_other(name, optimizer):
    regressors, targets = problem(500, 2)
    s, index = pair(optimizer, a={"std": 20.0}, b={"std": 20.0}), "ab".index(name)
    s.observe(regressors, targets)
    before, truth = s.std, s.output
    s.command(CommandKind.ASSIGN, name, values=[9, 9])
    assert s.std[[index, 1 - index]] == pytest.approx([20, before[1 - index]], rel=0.3)
    truth[index] = -5
    for row in regressors[:50]:
        s.observe(row, row @ truth)
    np.testing.assert_allclose(s.output, truth, atol=0.05)


@pytest.mark.parametrize("still", [[0, 0, 0, 0], [9.81, 0, 1, 1]], ids=["nothing", "gravity"])
# After 150,000 rows, the root of 0.99 ** rows is below the smallest float. An hour at 1 kHz is 3.6 million.
@pytest.mark.parametrize("rows", [200_000, pytest.param(3_600_000, marks=pytest.mark.slow)])
def test_the_covariance_stays_positive_and_bounded_through_a_long_standstill(still, rows):
    regressors, targets = problem(200, 4, noise=0.0)
    optimizer = Optimizer(np.zeros(4), "rls", forgetting=0.99, scale=10.0)
    truth = optimizer.observe(regressors, targets).copy()
    payload = np.array([*still, np.dot(still, truth)], float)
    submit, address = optimizer._submit, optimizer._address
    for _ in range(rows):
        submit(address, payload, 1, 0, 0.0)
    factor = unpacked(optimizer._learner.state.arrays["information"], 4)[:, :4]
    assert optimizer.steps == rows + 1
    assert np.linalg.svd(factor, compute_uv=False).min() >= 0.75 / 1e5  # the prior's std is 10,000 times scale
    assert np.dot(still, optimizer.x) == pytest.approx(payload[-1], abs=1e-9)
    # In the directions that no row shows, rounding moves the values, by under a millionth of the prior's std.
    np.testing.assert_allclose(optimizer.x, truth, atol=0.1)
    for row, target in zip(np.tile(regressors, (10, 1)), np.tile(2 * targets, 10), strict=True):
        optimizer.observe(row, target)
    np.testing.assert_allclose(optimizer.x, 2 * truth, atol=1e-4)


def test_one_unexcited_parameter_does_not_stop_the_others_from_forgetting():
    optimizer = Optimizer(np.zeros(2), "rls", forgetting=0.9)
    for target in [1.0] * 2000 + [5.0] * 200:
        optimizer.observe([1.0, 0.0], target)
    np.testing.assert_allclose(optimizer.x, [5, 0], atol=1e-6)


def test_the_standard_deviation_for_independent_errors_is_near_that_of_least_squares():
    regressors, targets = problem(2000, 3)
    s = Driven(spec(3, EXACT, {"scale": [1.0, 5.0, 20.0]}))
    for row, target in zip(regressors, targets, strict=True):
        s.observe(row, target)
    noise = np.linalg.lstsq(regressors, targets)[1][0] / 1997
    expected = np.sqrt(noise * np.diag(np.linalg.inv(regressors.T @ regressors)))
    assert np.all((s.std > 0.9 * expected) & (s.std < 1.5 * expected))


@pytest.mark.parametrize("optimizer", [EXACT, "nlms", "adam"])
@pytest.mark.parametrize(
    ("observation", "reason"),
    [
        (([1, np.nan], 1.0), Reason.NON_FINITE),
        (([1, 1], np.inf), Reason.NON_FINITE),
        (([1, 1], 1.0, np.nan), Reason.NON_FINITE),
        (([1, 1], 1.0, -1.0), Reason.NEGATIVE_WEIGHT),
        (([1e200, 1], 1.0), Reason.TOO_LARGE),
        (([1, 1], 1e100), Reason.TOO_LARGE),
    ],
)
def test_a_refused_observation_changes_nothing(optimizer, observation, reason):
    s = pair(optimizer)
    before = s.learner.state.block.tobytes()
    assert s.observe(*observation) == reason
    assert s.learner.state.block.tobytes() == before


def test_mistakes_are_named():
    with pytest.raises(Refused, match="needs_observation"):
        Optimizer(np.zeros(2), "nlms").step([1, 1])
    with pytest.raises(Invalid, match="past the limit of 256"):
        Optimizer(np.zeros(257), "rls", forgetting=1)
    with pytest.raises(Invalid, match=r"needs shape \(2,\) or \(rows, 2\), not \(2, 3\)"):
        Optimizer(np.zeros(2), "nlms").observe(np.ones((2, 3)), [1, 1, 1])
    with pytest.raises(Invalid, match="each of 3 rows, not 1"):
        Optimizer(np.zeros(2), "nlms").observe(np.ones((3, 2)), 1.0)
