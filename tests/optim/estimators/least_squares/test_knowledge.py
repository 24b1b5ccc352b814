"""What `rls` knows has weight, in any units, and its std is honest."""

import numpy as np
import pytest
from pytest import approx
from scipy import signal

from adaptd import Invalid
from adaptd.optim import Optimizer
from adaptd.optim.commands.apply import CommandKind
from adaptd.schema.changes import configured
from tests.optim.screen.test_screen import FORGETFUL, one, repeat
from tests.optim.support import Driven, pair
from tests.support import spec

both_kinds = pytest.mark.parametrize("optimizer", [FORGETFUL, "rls"], ids=["fixed", "self-tuning"])

BEFORE_A_REST = {
    "nothing": lambda s: None,
    "restore": lambda s: s.command(CommandKind.ASSIGN, values=s.output, known=s.knowledge.uncertainty),
    "assign": lambda s: s.command(CommandKind.ASSIGN, values=[8]),
    "scale": lambda s: s.adopt(configured(s.learner.spec, {"params": {"x": {"scale": 3.0}}})),
}


@both_kinds
@pytest.mark.parametrize("act", BEFORE_A_REST.values(), ids=BEFORE_A_REST)
@pytest.mark.parametrize("target", [0.1, 0.015])
def test_rows_at_rest_do_not_undo_what_was_learned(optimizer, act, target):
    s = one(optimizer)
    repeat(s, 500, [1], 8.0)
    act(s)
    assert repeat(s, 1, [0.001], target) == approx(8, abs=1e-3)
    assert repeat(s, 10_000, [0.001], target) == approx(8, abs=0.05)


@both_kinds
@pytest.mark.parametrize(("param", "std"), [({}, 5), ({"std": 0.7}, 0.7), ({"max": np.inf, "scale": 3.0}, 3)])
def test_rows_of_zeros_leave_the_priors_std(optimizer, param, std):
    s = one(optimizer, param=param)
    repeat(s, 4, [0], 0.0)
    assert s.std == approx(std)


@both_kinds
def test_a_small_std_holds_an_assigned_value_against_a_few_noisy_rows(optimizer):
    sure, unsure = (one(optimizer, param={"std": std}) for std in (0.01, 5.0))
    for s in (sure, unsure):
        s.command(CommandKind.ASSIGN, values=[8])
        for noise in np.random.default_rng(0).normal(0, 1, 30):
            s.observe([1], 9 + noise)
    assert sure.output == approx(8, abs=0.02) and unsure.output == approx(9, abs=0.5)


@both_kinds
def test_a_tiny_value_is_learned(optimizer):
    s, x = one(optimizer, -np.inf, np.inf, 0.0, param={"scale": 1e-6}), np.zeros(1)
    textbook = Optimizer(x, "rls", forgetting=0.999, scale=1e-6)
    for row in np.random.default_rng(0).normal(1, 0.05, (500, 1)):
        s.observe(row, 2e-6 * row[0]), textbook.observe(row, 2e-6 * row[0])
    assert (s.output, x) == (approx(2e-6, rel=1e-3), approx(2e-6, rel=1e-3))


@both_kinds
@pytest.mark.parametrize(
    ("units", "target_unit"), [([2.0**-20, 2.0**12], 1.0), ([1.0, 1.0], 2.0**-25), ([8.0, 1.0], 2.0**20)]
)
def test_the_answer_does_not_depend_on_units(optimizer, units, target_unit):
    def learned(units, target_unit):
        s = Driven(spec(2, optimizer, {"init": list(units), "min": 0.0, "max": list(20 * units)}, rate_hz=1000))
        random = np.random.default_rng(0)
        for index, row in enumerate(random.normal(size=(3000, 2))):
            target = row @ ([3, 8] if index < 1000 else [5, 8]) + random.normal(0, 0.3) + 500 * (index == 300)
            s.observe(row * target_unit / units, target * target_unit)
        return np.array([s.output, s.std]) / units

    assert learned(np.array(units), target_unit) == approx(learned(np.ones(2), 1.0), rel=1e-6)


@both_kinds
@pytest.mark.parametrize("how", ["freeze", "dead_zone"])
def test_rows_from_a_parameters_time_out_do_not_make_it_leap_afterwards(optimizer, how):
    s, random = pair(optimizer, rate_hz=1000), np.random.default_rng(0)

    def feed(count, truth):
        path = []
        for row in random.normal(size=(count, 2)):
            s.observe(row, row @ truth + random.normal(0, 0.01))
            path.append(s.output[0])
        return np.array(path)

    def dead_zone(size):
        s.adopt(configured(s.learner.spec, {"params": {"a": {"dead_zone": size}}}))

    feed(500, [1, 1])
    s.command(CommandKind.FREEZE, "a") if how == "freeze" else dead_zone(1e9)
    feed(3000, [10, 1])
    s.command(CommandKind.RESUME, "a") if how == "freeze" else dead_zone(0.0)
    assert feed(1000, [1, 1]) == approx(1, abs=0.25)


@both_kinds
@pytest.mark.parametrize(("cutoff_hz", "rows_a_call"), [(None, 1), (40, 1), (5, 1), (20, 10)])
def test_the_std_is_honest_on_filtered_errors(optimizer, cutoff_hz, rows_a_call):
    scores, t = [], np.arange(2000) / 1000
    for seed in range(20):
        s, random = one(optimizer, size=3), np.random.default_rng(seed)
        noise = random.normal(size=3000)
        noise = signal.sosfilt(signal.butter(2, cutoff_hz, fs=1000, output="sos"), noise) if cutoff_hz else noise
        rows = np.column_stack([np.sin(11 * t + seed), np.cos(5 * t), np.ones_like(t)])
        targets = rows @ [3, 8, 6] + 0.3 * noise[1000:] / noise.std()
        for start in range(0, 2000, rows_a_call):
            s.observe(rows[start : start + rows_a_call], targets[start : start + rows_a_call])
        scores += list((s.output - [3, 8, 6]) / s.std)
    assert np.mean(np.abs(scores) < 2) >= 0.9
    assert np.sqrt(np.mean(np.square(scores))) > 0.25  # and is not just large


@both_kinds
def test_it_says_which_elements_the_data_have_not_told_apart(optimizer):
    s, random = one(optimizer, size=4, param={"std": [1.0, 5.0, 5.0, 5.0]}), np.random.default_rng(0)
    assert s.knowledge.unidentified.all()
    for first, second in random.normal(size=(500, 2)):
        s.observe([first, first, second, 0], 9 * first + 4 * second + random.normal(0, 0.1))
    assert s.knowledge.unidentified.tolist() == [True, True, False, True]


@pytest.mark.parametrize("rule", ["sgd", "adam", "momentum"])
def test_a_gradient_rule_moves_a_log_parameter_as_it_would_its_logarithm(rule):
    x = np.array([0.01, 300.0])
    by_ratios, plain = Optimizer(x, rule, lr=0.01, min=1e-4, max=1e4, log=True), Optimizer(np.log(x), rule, lr=0.01)
    for _ in range(300):
        plain.step(plain.x - np.log([2, 3]))
        assert np.log(by_ratios.step(np.log(x / [2, 3]) / x)) == approx(plain.x)


@pytest.mark.parametrize("seed", range(4))
def test_a_model_that_is_not_linear_is_learned_from_a_start_that_is_tenfold_off(seed):
    truth, random = np.array([2.0, 1.5, 0.05, 4.0]), np.random.default_rng(seed)
    start = truth * 10 ** random.uniform(-1, 1, 4)
    s = Driven(spec(4, "rls", {"init": list(start), "min": 1e-4, "max": 100.0, "log": True}, rate_hz=1000))

    def friction(p, speed):
        fall = np.exp(-((speed / p[2]) ** 2))
        slopes = np.array([1, fall, 2 * p[1] * fall * speed**2 / p[2] ** 3, speed])
        return p[0] + p[1] * fall + p[3] * speed, slopes

    for speed in 0.3 * np.abs(np.sin(np.arange(30_000) / 300)):
        predicted, jacobian = friction(s.output, speed)
        s.observe(jacobian, friction(truth, speed)[0] + random.normal(0, 0.02) - predicted + jacobian @ s.output)
    assert s.output == approx(truth, rel=0.02)
    assert np.all(np.abs(s.output - truth) < 5 * s.std)


@pytest.mark.parametrize(
    ("param", "message"),
    [({"log": True}, "min -100.0 must be above 0"), ({"std": 0.0}, "std 0.0 must be"), ({"std": [1.0]}, "has shape")],
)
def test_mistakes_are_named(param, message):
    with pytest.raises(Invalid, match=message):
        Driven(spec(param=param))


@both_kinds
def test_a_truth_far_beyond_the_default_std_of_an_unbounded_parameter_is_learned(optimizer):
    s, random = one(optimizer, -np.inf, np.inf, 1.0, size=2, param={"scale": 1.0}), np.random.default_rng(0)
    for row in random.normal(size=(8000, 2)):
        s.observe(row, row @ [500, -2000] + random.normal())
    assert s.output == approx([500, -2000], abs=0.5)
