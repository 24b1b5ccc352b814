import json

import numpy as np
import pytest

from adaptd import Invalid, Refused
from adaptd.optim import Optimizer
from adaptd.optim.estimators.gradient.rules import RULES
from adaptd.schema.optimizers import OPTIMIZERS
from tests.optim.estimators.gradient.record_torch import CASES, EVERY, RECORDING, START, STEPS, gradient

RECORDED = json.loads(RECORDING.read_text())
GRADIENT_RULES = [name for name in OPTIMIZERS if name not in ("nlms", "rls")]
both_types = pytest.mark.parametrize("dtype", ["float64", "float32"])
every_rule = pytest.mark.parametrize("rule", GRADIENT_RULES)


def test_every_rule_has_settings_and_a_recording():
    assert {*RULES, "rls"} == OPTIMIZERS.keys()
    assert set(GRADIENT_RULES) <= CASES.keys()


@both_types
@pytest.mark.parametrize("limits", [{}, {"min": [-1e3] * 4, "max_rate": 1e3}], ids=["plain", "per-element"])
@pytest.mark.parametrize("case", CASES)
def test_matches_torch(case, limits, dtype):
    x = np.array(START, dtype)
    optimizer, points = Optimizer(x, case.split(",")[0], **CASES[case][0], **limits), []
    for step in range(STEPS):
        optimizer.step(gradient(x, step))
        points += [x.copy()] if step % EVERY == 0 or step == STEPS - 1 else []
    tolerance = 1e-12 if dtype == "float64" else 2e-5
    np.testing.assert_allclose(points, RECORDED[f"{case}, {dtype}"], rtol=tolerance, atol=tolerance)


@both_types
@every_rule
def test_the_vectorised_loop_equals_one_element_at_a_time(rule, dtype):
    gradients = np.random.default_rng(0).normal(size=(20, 1003)).astype(dtype)
    wide, narrow = np.zeros(1003, dtype), np.zeros(1, dtype)
    optimizers = [Optimizer(x, rule, min=-0.005, max=0.005) for x in (wide, narrow)]
    for g in gradients:
        optimizers[0].step(g)
        optimizers[1].step(g[500:501])
    assert wide[500] == narrow[0]


@pytest.mark.parametrize(
    ("rule", "inside", "outside"),
    [
        ("adagrad", 3 / 5, 3 / 19),
        ("adam", 3 / 5, 3 / 19),
        ("amsgrad", 3 / 5, 3 / 19),
        ("adamw", 3 / 5, 3 / 19),
        ("rmsprop", 3 / 16.09**0.5, 3 / 16.3),
    ],
)
def test_both_placements_of_epsilon(rule, inside, outside):
    for eps_inside_root, expected in ((True, inside), (False, outside)):
        x = Optimizer(np.zeros(1), rule, lr=1, eps=16, eps_inside_root=eps_inside_root).step([3.0])
        assert x[0] == pytest.approx(-expected)


def test_reddis_counterexample_separates_adam_from_amsgrad():
    ends, spike, usual = {}, np.array([1010.0]), np.array([-10.0])
    for rule in ("adam", "amsgrad"):
        optimizer = Optimizer(np.zeros(1), rule, lr=0.01, beta2=0.99, min=-1, max=1)
        for t in range(1, 101_001):
            optimizer.step(spike if t % 101 == 1 else usual)
        ends[rule] = optimizer.x[0]
    assert ends["adam"] > 0.95
    assert ends["amsgrad"] < -0.75


@every_rule
def test_a_batch_is_one_step_on_the_mean(rule):
    gradients = np.random.default_rng(1).normal(size=(5, 4, 3))
    batched, single = Optimizer(np.ones(3), rule, batch=4), Optimizer(np.ones(3), rule)
    for batch in gradients:
        for g in batch[:-1]:
            batched.step(g)
            np.testing.assert_allclose(batched.x, single.x, rtol=1e-13)
        np.testing.assert_allclose(batched.step(batch[-1]), single.step(batch.mean(axis=0)), rtol=1e-13)
    assert batched.steps == 5


@pytest.mark.parametrize(
    ("schedule", "rates"),
    [
        ("constant", [1, 1, 1, 1]),
        ({"name": "constant", "warmup": 4}, [0.25, 0.5, 0.75, 1, 1]),
        ("inverse_sqrt", [1, 2**-0.5, 3**-0.5, 0.5]),
        ({"name": "inverse_sqrt", "steps": 2, "warmup": 2}, [0.5, 1, 1, 1.5**-0.5]),
        ({"name": "exponential", "half_life": 1, "floor": 0.2}, [1, 0.5, 0.25, 0.2, 0.2]),
        ({"name": "cosine", "steps": 3}, [1, 0.75, 0.25, 0, 0]),
        ({"name": "Cosine", "steps": 3, "floor": 0.5}, [1, 0.75, 0.5, 0.5]),
    ],
)
def test_schedules(schedule, rates):
    optimizer = Optimizer(np.zeros(1), "sgd", lr=2, schedule=schedule)
    path = [optimizer.step([-0.5])[0] for _ in rates]
    np.testing.assert_allclose(np.diff([0, *path]), rates, atol=1e-12)


@every_rule
def test_a_moment_never_rests_in_the_denormal_range(rule):
    optimizer, zero = Optimizer(np.zeros(2, "float32"), rule), np.zeros(2, "float32")
    optimizer.step([1e-12, 1e-20])
    for _ in range(3000):
        optimizer.step(zero)
    for array in optimizer._learner.estimator.moments(optimizer._learner.state).values():
        assert np.all((array == 0) | (np.abs(array) >= np.finfo("float32").tiny))


def test_any_shape_is_updated_in_place():
    x = np.ones((2, 3))
    assert Optimizer(x, "sgd", lr=1).step(np.arange(6).reshape(2, 3)) is x
    assert x.tolist() == [[1, 0, -1], [-2, -3, -4]]
    assert Optimizer(x, "sgd", lr=1).step(np.arange(12.0)[::-2]).tolist() == [[-10, -9, -8], [-7, -6, -5]]
    for wrong in (np.zeros((3, 2)), np.zeros(5)):
        with pytest.raises(Refused, match="wrong_size"):
            Optimizer(x, "sgd").step(wrong)


@pytest.mark.parametrize("x", [[1.0], np.ones(2, int), np.ones(4)[::2], np.frombuffer(bytes(8))])
def test_an_array_that_cannot_be_updated_is_refused(x):
    with pytest.raises(Invalid, match="in place"):
        Optimizer(x)


def test_a_mistyped_setting_is_named():
    with pytest.raises(Invalid, match='unknown key "clip_nrom"; did you mean "clip_norm"'):
        Optimizer(np.zeros(1), clip_nrom=1)
