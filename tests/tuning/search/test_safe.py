import math

import numpy as np

from adaptd.tuning.results import RolloutResult
from adaptd.tuning.search.safe import SafeSearch
from tests.tuning.search.test_search import space_of


def loop_cost(gains):
    """Falls with gain until the loop rings, and is unstable in 94% of the box."""
    margin = 1 - gains[0] / 300 - gains[1] / 20
    return 100 / (gains[0] + 1) + 4 / (gains[1] + 0.1) + 0.2 / margin if margin > 0 else math.nan


def forty_trials(cost, seed):
    search, random = SafeSearch(space_of([20.0, 1.0], 0.0, [1000.0, 50.0]), seed), np.random.default_rng(seed)
    for _ in range(40):
        step = search.propose()
        search.learn(step, [RolloutResult(cost(search.space.values(step.points[0])) * random.normal(1, 0.05))])
    return search


def test_it_gets_close_with_hardly_an_unsafe_trial():
    searches = [forty_trials(loop_cost, seed) for seed in range(7)]
    costs = [loop_cost(search.space.values(search.best.point)) for search in searches]
    least = np.nanmin([loop_cost((kp, kd)) for kp in range(0, 300, 3) for kd in np.arange(0, 20, 0.2)])
    assert np.median([search.record.failed for search in searches]) <= 1
    assert np.isfinite(costs).all() and np.median(costs) < 1.3 * least


def test_every_trial_is_near_one_that_worked():
    search = forty_trials(loop_cost, 0)
    values, worked = np.array(list(map(search.space.values, search.record.points))), np.isfinite(search.record.costs)
    for number in range(1, 40):
        safe = values[:number][worked[:number]]
        assert (np.abs(values[number] - safe) <= 0.4 * safe + 0.0101 * np.array([1000, 50])).all(axis=1).any()


def test_it_never_leaves_a_start_that_fails():
    assert not np.any(forty_trials(lambda _: math.nan, 0).record.points)
