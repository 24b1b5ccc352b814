"""Forty trials on simulated machines whose boxes are mostly unsafe. Each cost is measured with 5% of noise."""

import math

import numpy as np

from adaptd.tuning.results import RolloutResult
from adaptd.tuning.search.safe import SafeSearch
from benchmarks.tuning import development, held_out
from benchmarks.tuning.task import Task

TRIALS, NOISE = 40, 0.05
UNSAFE = 3.0  # times the starting cost: the operator aborts the trial

# Here a task's target is the best cost that is known. The search was not developed on the last two.
PLANTS = [
    Task("Heater PID", development.heater, [0.5, 0.1, 0.2], 0, [20, 8, 15], 3.03, noisy=True),
    Task("Flexible servo, PID", development.servo_pid, [40, 40, 1.5], 0, [900, 900, 40], 1.98),
    Task("Flexible servo, PD", development.servo_pd, [20, 1.0], 0, [900, 40], 3.95),
    Task("State feedback", development.regulator(1, 4, False), np.zeros(4), -2, 2, 30.1),
    Task("Cascade", development.cascade, [8, 1.5, 3, 8], [0, 0, 0, 1], [100, 20, 90, 30], 0.14),
    Task("Distillation column", held_out.column, [0.1, 0.01, 0.03, 0.003, 0, 0], 0, [3, 0.5, 1, 0.2, 2, 1], 22.7, True),
    Task("Crane", held_out.crane, [0.2, 0.8, 0, 0], [0, 0, -40, -15], [15, 20, 40, 15], 5.67, noisy=True),
]


def unsafe_share(task):
    space, limit = task.space, UNSAFE * task.true_cost(task.space.start)
    points = np.random.default_rng(0).uniform(space.low, space.high, (1000, space.size))
    return np.mean([not task.cost(space.values(point), 0) < limit for point in points])


def run(task, seed):
    """The unsafe trials, the result's true cost over the best known, and whether the result is unsafe."""
    space, search, random = task.space, SafeSearch(task.space, seed), np.random.default_rng([seed, 1])
    limit, unsafe = UNSAFE * task.true_cost(space.start), 0
    for _ in range(TRIALS):
        step = search.propose()
        cost = task.cost(space.values(step.points[0]), step.seeds[0])
        unsafe += not cost < limit
        search.learn(step, [RolloutResult(cost * random.normal(1, NOISE) if cost < limit else math.nan)])
    cost = task.true_cost(space.values(search.best.point))
    return unsafe, cost / task.target, not cost < limit
