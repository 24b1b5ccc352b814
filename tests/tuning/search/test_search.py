import math
from itertools import product

import numpy as np
import pytest

from adaptd.schema.sets import SetSpec
from adaptd.tuning.options import Options
from adaptd.tuning.results import checked_result
from adaptd.tuning.search.search import Search
from adaptd.tuning.search.space import Space


def space_of(init, low, high, optimizer="adam", dtype="float64", **settings):
    param = {"init": np.array(init, float), "min": low, "max": high, **settings}
    return Space(SetSpec.check({"rate_hz": 1, "optimizer": optimizer, "dtype": dtype, "params": {"x": param}}))


def searched(space, rollout, budget, **options):
    search = Search(space, Options(**options))

    def take(step):
        results = (rollout(space.values(point), seed) for point, seed in zip(step.points, step.seeds, strict=True))
        search.learn(step, [checked_result(result, space.layout) for result in results])

    while len(search.record) + search.closing_rollouts(budget) < budget and not search.is_finished:
        take(search.propose())
    if closing := search.closing_step(search.closing_rollouts(budget)):
        take(closing)
    return search


def best(search):
    return search.space.values(search.best.point)


def noise(x, seed):
    """Differs between two rollouts on one seed."""
    return np.random.default_rng([seed, *np.frombuffer(x.tobytes(), np.uint32)]).normal()


@pytest.mark.parametrize("method", ["auto", "cma"])
@pytest.mark.parametrize(
    ("failure", "start"),
    [*product([1000.0, math.nan], [100.0, 300.0, 1000.0]), (1e300, 100.0), (1e300, 300.0), (None, 300.0)],
)
def test_failures_steer(failure, start, method):
    def rollout(x, _):
        return failure if x[0] > 250 else 1 + ((x[0] - 200) / 20) ** 2

    search = searched(space_of([start], 0.0, 1000.0), rollout, 100, method=method)
    assert best(search) == pytest.approx([200], abs=0.5 if method == "auto" else 10) and not search.shortfall()
    assert search.best.cost == min(search.record.costs)


def test_an_ill_conditioned_bowl_takes_few_rollouts():
    axes = np.linalg.qr(np.random.default_rng(1).normal(size=(5, 5)))[0] * np.geomspace(1, 300, 5)
    search = searched(space_of(np.zeros(5), -5.0, 5.0), lambda x, _: np.sum(((x - 1) @ axes) ** 2), 100)
    assert best(search) == pytest.approx(np.ones(5), abs=0.01) and not search.record.is_noisy


def test_a_stalled_model_hands_over_to_evolution_and_takes_over_again():
    def two_valleys(x, _):
        return min(1 + np.sum(x**2), np.sum((x - 3) ** 2) / 4)

    search = searched(space_of([0.0, 0.0], -5.0, 5.0), two_valleys, 300, seed=1)
    assert search.methods[:3] == ["model", "cma", "model"] and best(search) == pytest.approx([3, 3], abs=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_noise_is_noticed_and_a_lucky_trial_does_not_win(seed):
    search = searched(space_of([4.0, 4.0], -5.0, 5.0), lambda x, s: np.sum(x**2) + noise(x, s), 120, seed=seed)
    assert search.record.is_noisy and np.sum(best(search) ** 2) < 0.5 and not search.shortfall()


def test_noise_that_the_start_hides_is_noticed():
    search = searched(space_of([0.0], 0.0, 5.0), lambda x, s: (x[0] - 2) ** 2 + x[0] * noise(x, s) / 9, 40)
    assert search.record.is_noisy


@pytest.mark.parametrize(
    ("rollout", "why"),
    [
        (lambda x, s: None, "every rollout failed"),
        (lambda x, s: 3.0, "every rollout cost 3;"),
        (lambda x, s: math.inf if x.any() else 3.0, "failed or diverged"),
        (noise, "no gain stood out from the noise"),
        (lambda x, s: 1 + x @ x, "every other trial cost more"),
    ],
)
def test_a_search_that_found_nothing_says_why(rollout, why):
    assert why in searched(space_of([0.0, 0.0], -1.0, 1.0), rollout, 240).shortfall()


@pytest.mark.parametrize("size", [1e-200, -1e-9, 1e300])
def test_the_unit_of_the_cost_does_not_matter(size):
    search = searched(space_of([0.0, 0.0], -3.0, 3.0), lambda x, _: size + abs(size) * np.sum((x - 1) ** 2), 60)
    assert best(search) == pytest.approx([1, 1], abs=0.01)


@pytest.mark.parametrize(("low", "high"), [(1e-6, 1e3), (0.0, 1e6)])
def test_decades_are_searched_by_ratios(low, high):
    goal = np.array([30.0, 900.0 if low == 0 else 2e-5])
    search = searched(space_of([1.0, 1.0], low, high), lambda x, _: np.sum(np.log((x + 1e-12) / goal) ** 2), 80)
    assert best(search) == pytest.approx(goal, rel=0.01)


def test_std_and_log_set_the_size_of_the_first_steps():
    narrow = searched(space_of([5.0, 5.0], -1e3, 1e3, std=[0.1, 100.0]), lambda x, _: x @ x, 7)
    first = np.abs([narrow.space.values(point) - 5 for point in narrow.record.points[:6]]).max(axis=0)
    assert 0.01 < first[0] < 0.1 and 10 < first[1] < 100
    space = space_of([2.0], 1.0, 8.0, log=True, std=math.log(2))
    assert [space.values(np.array([u]))[0] for u in (-1, 1, 9)] == pytest.approx([1, 4, 8])


@pytest.mark.parametrize("bound", [math.inf, 1e30])
def test_without_bounds_it_goes_far_beyond_scale(bound):
    search = searched(space_of([0.0, 0.0], -bound, bound), lambda x, _: np.sum((x - 40) ** 2), 200)
    assert best(search) == pytest.approx([40, 40], abs=0.01)


def test_wide_steps_have_no_two_trials_alike():
    search = searched(space_of([0.0, 0.0], -3.0, 3.0), lambda x, _: np.sum((x - 1) ** 2), 190, per_step=64)
    assert len({point.tobytes() for point in search.record.points[-66:-2]}) > 56
    assert best(search) == pytest.approx([1, 1], abs=0.01)


def test_a_large_set_takes_pairs_which_find_the_slope_in_declared_units():
    slope, scale = np.linspace(-1, 1, 128), np.linspace(1, 2, 128)
    space = space_of(np.zeros(128), -9.0, 9.0, {"name": "sgd", "lr": 1.0}, scale=scale)
    search = searched(space, lambda x, _: slope @ x, 10, per_step=256)
    assert search.methods == ["pairs"] and np.corrcoef(best(search), -slope * scale**2)[0, 1] > 0.9


def test_pairs_come_back_from_a_cliff():
    space = space_of([100.0], 0.0, 1000.0, {"name": "adam", "lr": 0.2, "beta1": 0.7}, scale=1000.0)
    search = searched(space, lambda x, _: 1000.0 if x[0] > 250 else 1 + ((x[0] - 200) / 20) ** 2, 200, method="pairs")
    assert best(search) == pytest.approx([200], abs=10)


TIMES = np.linspace(0, 4, 200)


def decay(x):
    return x[0] * np.exp(-x[1] * TIMES) + x[2]


@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_exact_residuals_are_fitted_in_few_rollouts(dtype):
    space = space_of([1.0, 3.0, 0.0], [0.0, 0.1, -1.0], [9.0, 9.0, 1.0], dtype=dtype)
    search = searched(space, lambda x, _: decay(x) - decay([4.0, 0.7, 0.3]), 400)
    assert best(search) == pytest.approx([4.0, 0.7, 0.3], rel=1e-4) and len(search.record) < 45
    assert search.methods == ["gauss-newton"] and not search.uncertainty.undetermined


@pytest.mark.parametrize("smoothing", [1, 8])
def test_the_uncertainty_is_honest_on_white_and_filtered_errors(smoothing):
    truth, scores = np.array([4.0, 1.5, 0.3]), []
    for seed in range(40):
        errors = np.convolve(np.random.default_rng(seed).normal(0, 0.01, 199 + smoothing), np.ones(smoothing), "valid")
        measured = decay(truth) + errors
        search = searched(space_of([3.0, 1.0, 0.0], -1.0, 9.0), lambda x, _, y=measured: decay(x) - y, 400)
        scores.append((best(search) - truth) / search.uncertainty.std)
    assert np.mean(np.abs(scores) < 2) > 0.85 and 0.6 < np.std(scores) < 1.4


@pytest.mark.parametrize("deviation", [0.0, 0.01])
def test_it_names_what_the_data_cannot_tell_apart(deviation):
    measured = decay([2.0, 1.0, 0.0]) + np.random.default_rng(0).normal(0, deviation, 200)
    space = space_of([1.0, 1.0, 2.0, 3.0], 0.2, [9.0, 3.0, 9.0, 9.0])
    search = searched(space, lambda x, _: decay([x[0] / x[1], x[2], 0.0]) - measured, 400)
    assert search.uncertainty.undetermined == [["x[0]", "x[1]"], ["x[3]"]] and best(search)[3] == pytest.approx(
        3.0, abs=0.01
    )
    assert search.best.cost == search.record.least
    assert search.uncertainty.std[2] < 0.01 and search.uncertainty.std[3] == pytest.approx(8.8 / 4)


@pytest.mark.parametrize(
    "spoiled",
    [
        lambda x, seed, r: None if x[1] > 2.0 else r,
        lambda x, seed, r: r[:50] if x[0] > 4.1 else r,
        lambda x, seed, r: r + np.random.default_rng(seed).normal(0, 0.01, 200),
        lambda x, seed, r, random=np.random.default_rng(0): r + random.normal(0, 0.01, 200),  # noqa: B008
        lambda x, seed, r: r.round(3),
    ],
    ids=["fails at the start", "cut short", "seeded noise", "unrepeatable", "quantised"],
)
def test_a_fit_survives_awkward_residuals(spoiled):
    space = space_of([1.0, 3.0, 0.0], [0.0, 0.1, -1.0], [9.0, 9.0, 1.0])
    search = searched(space, lambda x, seed: spoiled(x, seed, decay(x) - decay([4.0, 0.7, 0.3])), 400)
    assert best(search) == pytest.approx([4.0, 0.7, 0.3], abs=0.05)
