"""Self-tuning `rls` on machines that stand still most of the time, or that show less than the model asks."""

import numpy as np
import pytest
from pytest import approx
from scipy import signal

from tests.optim.support import Driven

RATE_HZ = 100
TRUE = np.array([3.0, 8.0, 5.0, 20.0])  # mass, viscous and dry friction, weight


def learner(init, high, **param):
    params = {"x": {"init": np.array(init, float), "min": 0.0, "max": np.array(high, float), **param}}
    return Driven({"rate_hz": RATE_HZ, "clock": "steps", "optimizer": "rls", "params": params})


def feed(driven, rows, targets):
    for row, target in zip(rows, targets, strict=True):
        driven.observe(row, target)


def strokes(count, random, truth=TRUE):
    """Each takes 1.5 s. In the 3 s after it, stiction holds on to a part of the last force."""
    phase, rows, targets = np.linspace(0, np.pi, 150), [], []
    for index in range(count):
        peak = random.uniform(0.5, 1.0) * (-1) ** index
        speed, acceleration = peak * np.sin(phase), peak * np.cos(phase) * np.pi / 1.5
        moving = np.column_stack([acceleration, speed, np.full(150, np.sign(peak)), np.ones(150)])
        parked = np.column_stack([random.normal(0, [0.03, 0.002, 0.0], (300, 3)), np.ones(300)])
        rows += [moving, parked]
        targets += [moving @ truth, np.full(300, truth[3] + random.uniform(0.2, 0.6))]
    return np.vstack(rows), np.concatenate(targets) + random.normal(0, 0.3, 450 * count)


@pytest.mark.parametrize("seed", range(12))
def test_the_stiction_after_each_stroke_is_not_learned(seed):
    driven = learner([2, 5, 3, 15], [10, 30, 15, 40])
    feed(driven, *strokes(20, np.random.default_rng(seed)))
    assert driven.output[3] == approx(TRUE[3], abs=0.15)  # the stiction is 0.4, and the first rests are learned


@pytest.mark.parametrize("seed", range(3))
def test_an_encoder_that_begins_to_flicker_before_the_first_motion_moves_nothing(seed):
    driven, random = learner([2, 5, 3, 15], [10, 30, 15, 40]), np.random.default_rng(seed)
    counts = (random.random(800) < 0.03) * (np.arange(800) > 100)
    speed = signal.lfilter(*signal.butter(2, 10, fs=RATE_HZ), np.diff(counts * 1e-4, prepend=0) * RATE_HZ)
    rows = np.column_stack([np.gradient(speed) * RATE_HZ, speed, np.tanh(speed / 0.02), np.ones(800)])
    feed(driven, rows, TRUE[3] + random.normal(0, 0.1, 800))
    assert driven.output[:3] == approx([2, 5, 3])
    feed(driven, *strokes(6, random))
    assert driven.output == approx(TRUE, rel=0.1)


def test_a_combination_that_no_row_shows_stays_as_unsure_as_its_prior():
    driven, random = learner([1, 1], [10, 10], std=1.0), np.random.default_rng(0)
    column = random.normal(size=300 * RATE_HZ)
    feed(driven, np.column_stack([column, column]), 3 * column + random.normal(0, 0.05, column.size))
    assert driven.std == approx(0.5**0.5, rel=0.02) and driven.knowledge.unidentified.all()


@pytest.mark.parametrize("seed", range(3))
def test_a_slow_disturbance_is_not_taken_for_changes(seed):
    driven, random = learner([2, 5, 15], [10, 30, 40]), np.random.default_rng(seed)
    slow = signal.sosfilt(signal.butter(2, 0.2, fs=RATE_HZ, output="sos"), random.normal(size=(3, 300 * RATE_HZ))).T
    rows = np.column_stack([slow[:, :2] / slow.std(), np.ones(len(slow))])
    targets = rows @ [3, 8, 20] + 0.5 * slow[:, 2] / slow.std()
    feed(driven, rows[:3000], targets[:3000])
    early = driven.progress["changes"]
    feed(driven, rows[3000:], targets[3000:])
    assert driven.progress["changes"] == early and driven.output == approx([3, 8, 20], abs=0.4)


def test_the_rows_of_one_call_share_its_time():
    params = {"x": {"init": np.zeros(4), "min": -5.0, "max": 5.0}}
    driven, random = Driven({"rate_hz": 10, "optimizer": "rls", "params": params}), np.random.default_rng(0)
    for _ in range(20):
        rows = random.normal(size=(3600, 4))
        driven.observe(rows, rows @ [1, 2, 3, 4] + random.normal(0, 0.1, 3600), after=0.1)
    assert "rest" not in driven.screened
