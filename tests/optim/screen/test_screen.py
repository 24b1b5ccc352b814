"""What the screen holds back, what it lets through, and that it never stalls honest learning."""

import numpy as np
import pytest
from pytest import approx

from adaptd.optim import Optimizer
from adaptd.protocol.frames import Reason
from tests.optim.estimators.gradient.test_rules import GRADIENT_RULES
from tests.optim.support import Driven, pair
from tests.support import spec

FORGETFUL = {"name": "rls", "forgetting": 0.999}
ROW_RULES = [FORGETFUL, "rls", "nlms", {"name": "adam", "lr": 1e-4}, {"name": "sgd", "lr": 1e-4}]


def one(optimizer=FORGETFUL, low=0.0, high=20.0, init=5.0, size=1, param=None, **settings):
    limits = {"init": [init] * size, "min": low, "max": high, "scale": high - low, **(param or {})}
    return Driven(spec(size, optimizer, limits, rate_hz=1000, **settings))


def repeat(s, count, regressor, target, weights=None):
    for _ in range(count):
        assert s.observe(regressor, target, weights) == Reason.ACCEPTED
    return s.output


@pytest.mark.parametrize("clip_norm", [None, 10.0])
@pytest.mark.parametrize("optimizer", ROW_RULES)
def test_a_glitch_in_a_regressor_is_held_back_and_a_lasting_change_is_learned(optimizer, clip_norm):
    s = one(optimizer, 1.0, 6.0, 3.0, clip_norm=clip_norm)
    before = repeat(s, 1000, [1], 3.5)
    assert repeat(s, 1, [1000], 3.5) == before
    assert repeat(s, 3000, [1], 4.5) == approx(4.5, abs=0.1)


@pytest.mark.parametrize("optimizer", ROW_RULES)
@pytest.mark.parametrize("at", [0, 3, 500])
def test_a_glitch_in_a_target_changes_nothing_even_among_the_first_rows(optimizer, at):
    s, random = one(optimizer, size=2), np.random.default_rng(0)
    for index, row in enumerate(random.normal(size=(600, 2))):
        before = s.output
        s.observe(row, 1e6 if index == at else row @ [3, 8] + random.normal(0, 0.1))
        assert index != at or (s.output.tolist() == before.tolist() and s.screened["spike"])


@pytest.mark.parametrize("optimizer", [FORGETFUL, "rls"])
@pytest.mark.parametrize(
    "nothing", [([1], 7.0, 0.0), ([0], 0.0), ([0], 3.0)], ids=["weight 0", "zeros", "no regressor"]
)
def test_rows_that_say_nothing_cost_no_knowledge(optimizer, nothing):
    s = one(optimizer)
    repeat(s, 500, [1], 1.0)
    std = s.std
    repeat(s, 10_000, *nothing)
    assert s.screened["empty"] == 10_000 and s.std == std
    assert repeat(s, 1, [1], 2.0) == approx(1.0, abs=1e-3)


@pytest.mark.parametrize("screen", [True, False])
@pytest.mark.parametrize("optimizer", ROW_RULES)
def test_a_row_of_weight_0_is_ignored_whatever_it_holds(optimizer, screen):
    broken, clean = (one(optimizer, size=2, screen=screen) for _ in range(2))
    for row in np.random.default_rng(0).normal(size=(20, 2)):
        assert broken.observe([row, [np.nan, np.inf]], [row.sum(), np.nan], [1, 0]) == Reason.ACCEPTED
        clean.observe([row, [0, 0]], [row.sum(), 0], [1, 0])
    assert broken.output.tolist() == clean.output.tolist() != [5, 5]


@pytest.mark.parametrize("optimizer", ROW_RULES)
def test_values_stay_while_the_robot_is_parked_with_stiction_and_a_noisy_encoder(optimizer):
    s, random, t = one(optimizer, size=3), np.random.default_rng(0), np.arange(6000) / 1000
    for row in np.column_stack([np.sin(9 * t), np.cos(4 * t), np.ones_like(t)]):
        s.observe(row, row @ [5.5, 4.5, 5] + random.normal(0, 0.05))
    learned = s.output
    for row in random.normal([0, 0, 1], [0.01, 0.01, 0], (20_000, 3)):
        s.observe(row, 5.7 + random.normal(0, 0.05))
    assert s.output == approx(learned, abs=0.75 if optimizer == "nlms" else 0.1)
    assert s.output[:2] == approx(learned[:2], abs=0.1)
    assert s.screened["rest"] > 17_000 and s.progress["resting"]


@pytest.mark.parametrize("optimizer", [FORGETFUL, "rls"])
def test_an_element_whose_column_has_faded_into_noise_stays_while_the_other_learns(optimizer):
    s, random = one(optimizer, size=2, init=8.0), np.random.default_rng(0)
    for row in random.normal(size=(2000, 2)):
        s.observe(row, row @ [3, 8] + random.normal(0, 0.1))
    for row in random.normal(0, [1, 0.001], (30_000, 2)):
        s.observe(row, 3 * row[0] + random.normal(0, 0.1))
    assert s.output == approx([3, 8], abs=0.3)


@pytest.mark.parametrize("optimizer", [FORGETFUL, "rls"])
def test_small_motion_that_the_target_follows_is_still_learned_from(optimizer):
    s, random = one(optimizer, size=2), np.random.default_rng(0)
    for count, size, truth in ((2000, 1.0, [3, 8]), (20_000, 0.03, [4, 7])):
        for row in random.normal(0, size, (count, 2)):
            s.observe(row, row @ truth + random.normal(0, 0.003))
    assert s.output == approx(truth, abs=0.05)


def test_a_bias_far_below_the_noise_is_learned():
    s = one("rls", -0.4, 0.4, 0.0)
    for noise in np.random.default_rng(0).normal(0, 2, 20_000):
        s.observe([1], 0.2 + noise)
    assert s.output == approx(0.2, abs=0.05)


def quadratic(seed, condition):
    random = np.random.default_rng(seed)
    axes, least = np.linalg.qr(random.normal(size=(6, 6)))[0], random.uniform(-2, 2, 6)
    curvature = axes * np.geomspace(1, condition, 6) @ axes.T
    return lambda x: curvature @ (x - least), least, np.zeros(6)


def valley(seed, steepness):
    def gradient(x):
        across = 2 * steepness * (x[1] - x[0] ** 2)
        return np.array([2 * (x[0] - 1) - 2 * x[0] * across, across])

    return gradient, np.ones(2), np.random.default_rng(seed).uniform(-1.5, 0, 2)


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(("problem", "hardness"), [(quadratic, 30), (quadratic, 1000), (valley, 100)])
def test_adam_converges_where_the_gradient_shrinks_because_the_values_improve(problem, hardness, seed):
    gradient, least, start = problem(seed, hardness)
    adam = Optimizer(start, "adam", lr=0.01, min=-5, max=5, screen=True, rate_hz=1000)
    for _ in range(15_000):
        adam.step(gradient(adam.x))
    assert adam.x == approx(least, abs=0.02)


@pytest.mark.parametrize("rule", GRADIENT_RULES)
def test_a_gradient_that_only_looks_like_noise_gives_the_textbook_numbers(rule):
    screened, textbook = (Optimizer(np.zeros(3), rule, screen=screen) for screen in (True, False))
    for noise in np.random.default_rng(0).normal(size=(3000, 3)):
        screened.step(noise), textbook.step(noise)
    assert screened.x.tolist() == textbook.x.tolist()


@pytest.mark.parametrize("collapsed", [lambda noise: 1e-3 * noise + 3e-4, lambda noise: 0 * noise + 3e-4])
def test_an_element_whose_gradient_has_collapsed_stays(collapsed):
    s, random = one({"name": "adam", "lr": 1e-4}, size=2), np.random.default_rng(0)
    for noise in random.normal(size=(5000, 2)):
        s.step(s.output - 8 + noise)
    learned = s.output
    for noise in random.normal(size=(40_000, 2)):
        s.step(collapsed(noise))
    assert s.output == approx(learned, abs=0.1)
    for noise in random.normal(size=(5000, 2)):
        s.step(s.output - 6 + noise)
    assert s.output == approx(6, abs=0.2)


@pytest.mark.parametrize("size", [3, 20_000], ids=["by element", "by norm"])
@pytest.mark.parametrize("rule", ["sgd", "adam"])
def test_a_spike_in_a_gradient_does_not_reach_the_rule_and_a_lasting_rise_does(rule, size):
    s, steady = (one({"name": rule, "lr": 1e-7}, size=size) for _ in range(2))
    for index in range(200):
        s.step(np.full(size, 1e9)) if index == 100 else None
        s.step(np.ones(size)), steady.step(np.ones(size))
    assert s.output.tolist() == steady.output.tolist() and s.screened == {"spike": 1}
    for _ in range(200):
        s.step(np.full(size, -1000.0))
    assert s.screened["spike"] < 100 and np.all(s.output > steady.output)


def test_a_spike_in_one_element_holds_only_that_one():
    s = one({"name": "sgd", "lr": 1e-6}, size=3)
    for _ in range(100):
        s.step([1, 1, 1])
    before = s.output
    s.step([1, 1e6, 1])
    assert (s.output < before).tolist() == [True, False, True]


def test_rare_large_gradients_that_keep_coming_are_no_glitches():
    s = one({"name": "sgd", "lr": 1e-6}, -1.0, 1.0, 0.0)
    for t in range(60_000):
        s.step([1010.0 if t % 101 == 100 else -9.0])
    assert s.screened["spike"] < 100 and s.output < 0


@pytest.mark.parametrize("rule", GRADIENT_RULES)
def test_what_it_lets_through_gives_the_textbook_numbers(rule):
    s, textbook = pair(rule), Optimizer(np.zeros(2), rule)
    for noise in np.random.default_rng(0).normal(0, 0.1, (300, 2)):
        gradient = 0.1 * (s.output - [30, -40]) + noise
        s.step(gradient)
        assert s.output.tolist() == textbook.step(gradient).tolist()


SLOW = {
    "quartic": ({"name": "adam", "lr": 1e-3}, lambda x, row: (x - 8) ** 3, 0.05),
    "tiny rate": ({"name": "sgd", "lr": 2e-6}, lambda x, row: x - 8 + 0.01 * row, 0.01),
    "buried in noise": ({"name": "sgd", "lr": 2e-6}, lambda x, row: x - 8 + 10 * row, 0.6),
    "exact regression": ({"name": "sgd", "lr": 1e-4}, lambda x, row: row * (row @ (x - 8)), 1e-9),
    "exact regression by adam": ({"name": "amsgrad", "lr": 1e-3}, lambda x, row: row * (row @ (x - 8)), 1e-6),
}


@pytest.mark.parametrize(("optimizer", "gradient", "tolerance"), SLOW.values(), ids=SLOW)
def test_honest_learning_is_not_stalled(optimizer, gradient, tolerance):
    s = one(optimizer, size=4)
    for row in np.random.default_rng(0).normal(size=(15_000, 4)):
        s.step(gradient(s.output, row))
    assert s.output == approx(8, abs=tolerance)


def test_without_the_screen_a_spike_reaches_the_rule():
    s = one(screen=False)
    repeat(s, 500, [1], 8.0)
    assert repeat(s, 1, [1], 1e6) == 20 and s.screened == {}


AXIS = np.array([8.0, 3.0, 2.0, 1.0])


def work(s, seconds, random, rate_hz):
    t = np.arange(seconds * rate_hz) / rate_hz
    for row in np.column_stack([2 * np.sin(2 * t), np.cos(2 * t), np.sign(np.cos(2 * t)), np.ones_like(t)]):
        s.observe(row, row @ AXIS + random.normal(0, 0.05), after=1 / rate_hz)


def park(s, count, random, rate_hz, flicker):
    for noise in random.normal(0, [0.02, 0.002, 0.02], (count, 3)):
        s.observe([*noise[:2], flicker * np.sign(noise[1]), 1], 1.5 + noise[2], after=1 / rate_hz)


@pytest.mark.parametrize("optimizer", [FORGETFUL, "rls"])
@pytest.mark.parametrize("flicker", [0, 1])
@pytest.mark.parametrize(("rate_hz", "seed"), [(100, 0), (100, 1), (200, 2), (1000, 3)])
def test_a_robot_that_boots_parked_keeps_its_init_and_a_later_rest_keeps_what_it_learned(
    optimizer, flicker, rate_hz, seed
):
    s, random = one(optimizer, size=4, param={"init": [8.0, 4.0, 2.5, 1.0]}), np.random.default_rng(seed)
    park(s, 2000, random, rate_hz, flicker)
    assert s.output[:3].tolist() == [8, 4, 2.5] and s.knowledge.unidentified[:3].all()
    work(s, 8 if rate_hz == 1000 else 30, random, rate_hz)
    park(s, 3000, random, rate_hz, flicker)
    assert s.output == approx(AXIS, abs=0.1 if optimizer == "rls" else 0.6)


@pytest.mark.parametrize("at", [0, 5, 12])
def test_a_glitch_in_a_regressor_among_the_first_rows_is_taken_back(at):
    s = one(FORGETFUL, 1.0, 6.0, 2.0)
    repeat(s, at, [1], 3.5), repeat(s, 1, [1000], 3.5)
    assert repeat(s, 3000, [1], 4.5) == approx(4.5, abs=0.01)


@pytest.mark.parametrize("optimizer", [FORGETFUL, "rls"])
@pytest.mark.parametrize("smooth", [True, False])
def test_a_large_change_is_learned_from_small_motion(optimizer, smooth):
    s, random, t = one(optimizer, size=2), np.random.default_rng(0), np.arange(30_000) / 1000
    rows = np.column_stack([np.sin(3 * t), np.cos(3 * t)]) if smooth else random.normal(size=(t.size, 2))
    for part, size, truth in ((rows[:5000], 1.0, [2, 3]), (rows[5000:], 0.15, [9, 0.5])):
        for row in size * part:
            s.observe(row, row @ truth + random.normal(0, 0.002))
    assert s.output == approx(truth, abs=0.05)


@pytest.mark.parametrize("optimizer", [FORGETFUL, "rls"])
def test_a_plant_that_only_holds_setpoints_relearns(optimizer):
    s, random = one(optimizer, size=8), np.random.default_rng(0)
    for visits, third in ((3, 3.0), (12, 4.0)):
        for cell in np.tile(np.repeat(range(8), 100), visits):
            s.observe(np.eye(8)[cell], (third if cell == 3 else cell) + random.normal(0, 0.05), after=0.01)
    assert s.output[3] == approx(4, abs=0.05)


def test_a_slow_rule_is_not_held_for_having_large_errors_at_first():
    s, textbook = one({"name": "sgd", "lr": 1e-6}, size=3), Optimizer(np.full(3, 5.0), "sgd", lr=1e-6, scale=20.0)
    for row in np.random.default_rng(0).normal(size=(1000, 3)):
        s.observe(row, row @ [15, 0.5, 12]), textbook.observe(row, row @ [15, 0.5, 12])
    assert s.output == approx(textbook.x, abs=0.2)
