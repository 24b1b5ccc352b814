"""The default `rls` never ignores real evidence, whatever form it takes."""

import numpy as np
import pytest
from pytest import approx

from adaptd.optim.commands.apply import CommandKind
from tests.optim.support import Driven, Fit
from tests.support import spec


@pytest.fixture(params=range(3))
def random(request):
    return np.random.default_rng(100 + request.param)


def times(seconds, rate_hz):
    return np.arange(round(seconds * rate_hz)) / rate_hz


@pytest.mark.parametrize("assigned", [None, 1.5])
def test_a_drone_drops_its_load_in_a_hover(random, assigned):
    drone = Driven(spec(1, "rls", {"init": [1.5], "min": 0.5, "max": 3.0}, rate_hz=100, clock="steps"))
    for t in times(35, 100):
        if t == 30 and assigned:
            drone.command(CommandKind.ASSIGN, values=[assigned])
        lift = 9.81 + 2 * np.sin(3 * t) * (t < 15)
        drone.observe([lift], lift * (1.8 if t < 30 else 1.3) + random.normal(0, 0.1))
    assert drone.output == approx(1.3, abs=0.01)


def test_a_value_changes_after_its_regressor_has_ramped_up_and_stays(random):
    t = times(30, 10)
    ramp = np.minimum(t, 5)
    assert Fit([0.5], 0, 4, 10).end(ramp, ramp * (1 + (t >= 20)) + random.normal(0, 0.1, t.size)) == approx(2, abs=0.02)


def test_a_gyros_bias_steps_after_the_turning_has_ended(random):
    t = times(20, 100)
    turning = np.sin(2 * t) * (t < 5)
    read = 1.02 * turning + np.where(t < 10, 0.01, 0.06) + random.normal(0, 0.01, t.size)
    found = Fit([0, 1], [-0.2, 0.8], [0.2, 1.2], 100).end(np.column_stack([np.ones_like(t), turning]), read)
    assert found == approx([0.06, 1.02], abs=0.003)


@pytest.mark.parametrize("rate_hz", [10, 100, 1000])
@pytest.mark.parametrize("first", [0, 7, 19])
def test_a_coarse_sensors_counts_are_no_spikes(rate_hz, first):
    counts = 20.0 * (np.arange(8000) % 20 == first)
    assert Fit([0], -5, 5, rate_hz).end(np.ones(8000), counts) == approx(1, abs=0.03)


def test_the_cells_of_a_table_are_learned_from_their_lower_bound(random):
    place = times(10, 1000) % 1 * 20
    cell, share, truth = place.astype(int), (place % 1)[:, None], random.uniform(0, 1, 20)
    rows = np.eye(20)[cell] * (1 - share) + np.eye(20)[(cell + 1) % 20] * share
    found = Fit(np.zeros(20), 0, 1, 1000).end(rows, rows @ truth + random.normal(0, 0.005, cell.size))
    assert found == approx(truth, abs=0.01)


def test_a_step_below_the_noise_is_followed_within_seconds(random):
    t = times(15, 1000)
    swing = np.sin(5 * t)
    found = Fit([1], 0, 5, 1000).end(swing, swing * (2 + (t >= 10)) + random.normal(0, 0.6, t.size))
    bias = Fit([0], -3, 3, 1000).end(np.ones_like(t), 1 + 0.3 * (t >= 10) + random.normal(0, 0.2, t.size))
    assert (found, bias) == (approx(3, abs=0.06), approx(1.3, abs=0.02))


@pytest.mark.parametrize("noise", [0.0, 0.02])
def test_a_slow_sender_is_believed(random, noise):
    readings = np.r_[np.ones(200), np.full(20, 3.0)] + random.normal(0, noise, 220)
    assert Fit([0], 0, 5, 0.1).end(np.ones(220), readings) == approx(3, abs=0.03)


def test_a_cell_that_is_only_visited_briefly_is_relearned(random):
    cells, truth = np.eye(8)[np.arange(8000) // 50 % 8], np.linspace(1, 2, 8)
    targets = cells @ truth + 0.4 * cells[:, 3] * (np.arange(8000) >= 4000) + random.normal(0, 0.01, 8000)
    assert Fit(np.zeros(8), 0, 3, 100).end(cells, targets) == approx(truth + 0.4 * np.eye(8)[3], abs=0.005)


def test_two_frictions_that_look_alike_change_together(random):
    t = times(45, 100)
    speed = np.sin(2 * t) + 0.5 * np.sin(0.7 * t)
    rows = np.column_stack([speed, np.tanh(speed / 0.02)])
    forces = np.where(t < 30, rows @ [1.9, 3.8], rows @ [1.6, 1.4]) + random.normal(0, 0.2, t.size)
    assert Fit([1, 1], 0, [5, 10], 100).end(rows, forces) == approx([1.6, 1.4], abs=0.06)


def test_many_smooth_features_are_fitted_as_exact_least_squares_would(random):
    t = times(60, 50)[:, None]
    state = sum(np.sin(t * random.uniform(0.3, 2, 6) + random.uniform(0, 6, 6)) for _ in range(2))
    features, truth = (
        np.tanh(state @ random.normal(0, 0.4, (6, 32)) + random.normal(0, 0.5, 32)),
        random.normal(0, 0.3, 32),
    )
    targets = features @ truth + random.normal(0, 0.1, t.size)
    path = Fit(np.zeros(32), -5, 5, 50, std=0.3).path(features, targets)
    for count in (500, 1500, 3000):
        seen = features[:count] / 0.1
        exact = np.linalg.solve(seen.T @ seen + np.eye(32) / 0.3**2, seen.T @ targets[:count] / 0.1)
        assert np.std(features @ (path[count - 1] - truth)) < 2 * np.std(features @ (exact - truth))


@pytest.mark.parametrize("varies", [True, False])
def test_a_truth_beyond_a_bound_pins_the_value_there_with_a_std_that_says_so(random, varies):
    column, fit = np.sin(3 * times(10, 100)) if varies else np.ones(1000), Fit([2], 1, 6, 100)
    assert fit.end(column, 15 * column + random.normal(0, 0.1, 1000)) == 6
    assert fit.std > 8 and fit.misfit > 0.5


@pytest.mark.parametrize(("init", "truth"), [(1e-5, 1.0), (50.0, 0.2)])
def test_a_log_parameter_crosses_decades(random, init, truth):
    column = np.sin(3 * times(5, 100))
    found = Fit([init], 1e-6, 100, 100, log=True).end(column, truth * (column + random.normal(0, 0.05, 500)))
    assert found == approx(truth, rel=0.02)


@pytest.mark.parametrize("garbage", [0.0, 100.0], ids=["zeros", "noise"])
def test_a_repaired_sensor_is_believed_within_seconds(random, garbage):
    t = times(65, 100)
    rows = np.column_stack([2 * np.sin(3 * t), np.cos(3 * t)])
    forces = np.where(t >= 60, rows @ [3.5, 8] + random.normal(0, 0.1, t.size), random.normal(0, garbage, t.size))
    assert Fit([2, 5], [1, 0], [6, 20], 100).end(rows, forces) == approx([3.5, 8], abs=0.05)


def test_a_channel_that_is_seldom_measured_counts(random):
    t, radii = times(60, 50), np.array([0.097, 0.099])
    left, right = (5 + 3 * np.sin(rate * t + random.uniform(0, 6)) for rate in (0.5, 0.8))
    rows = np.stack([np.column_stack([-left, right]) / 0.4, np.column_stack([left, right]) / 2], axis=1)
    weights = np.column_stack([np.ones_like(t), np.arange(t.size) % 10 == 0])
    found = Fit([0.08, 0.08], 0.05, 0.15, 50).end(
        rows, rows @ radii + random.normal(0, [0.01, 0.03], (t.size, 2)), weights
    )
    assert found == approx(radii, rel=0.002)


def test_nlms_stays_when_its_input_fades_into_the_noise(random):
    taps, rows = np.array([0.5, -0.3, 0.2, 0.1]), random.normal(size=(8000, 4))
    rows[3000:] /= 1000
    path = Fit(np.zeros(4), -1, 1, 1000, "nlms").path(rows, rows @ taps + random.normal(0, 0.01, 8000))
    assert np.abs(path[3000:] - taps).max() < 0.01


@pytest.mark.parametrize("parked_s", [0, 5])
def test_a_lift_that_parks_with_stiction_keeps_its_mass(random, parked_s):
    t = (times(60, 100) - parked_s) % 8
    moving = t < 2
    rows = np.column_stack(
        [9.81 + 0.2 * np.pi**2 * np.cos(np.pi * t) * moving, 0.2 * np.pi * np.sin(np.pi * t) * moving]
    )
    path = Fit([20, 30], [10, 0], [60, 200], 100).path(
        rows, rows @ [26, 80] + 25 * ~moving + random.normal(0, 2, t.size)
    )
    assert np.abs(path[100 * (parked_s + 3) :] / [26, 80] - 1).max() < 0.02
