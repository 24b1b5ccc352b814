"""What a task is, and how every method is scored on it."""

import math
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from adaptd.schema.sets import SetSpec
from adaptd.tuning.search.space import Space

UNSEEN_SEEDS = range(2**31, 2**31 + 16)
LOOK_EVERY = 1.1  # on a noisy task, a method is asked for its answer each time the rollouts have grown by this factor


@dataclass
class Task:
    """`cost(values, seed)` runs one rollout. A noisy task's true cost is its mean over seeds that no method sees."""

    name: str
    cost: Callable
    init: object
    low: object
    high: object
    target: float
    noisy: bool = False
    budget: int = 400

    @cached_property
    def space(self):
        param = {
            "init": np.array(self.init, float),
            "min": np.array(self.low, float),
            "max": np.array(self.high, float),
        }
        return Space(SetSpec.check({"rate_hz": 1, "optimizer": "adam", "params": {"x": param}}))

    def true_cost(self, values):
        return float(np.mean([self.cost(values, seed) for seed in (UNSEEN_SEEDS if self.noisy else [0])]))


class Finished(BaseException):
    """Not an Exception, which some of the peers would catch."""


class Score:
    """Runs a method's rollouts, and stops it at the target or the budget. A miss counts as twice the budget."""

    def __init__(self, task):
        self.task, self.used, self.rollouts = task, 0, 2 * task.budget
        self.answer = lambda: self.cheapest  # a method with a better idea of its answer replaces this
        self.cheapest, self._least, self._judged, self._next_look = task.space.start, math.inf, None, 4

    def run(self, values, seed):
        task = self.task
        if task.noisy and (self.used >= self._next_look or self.used == task.budget):
            self._next_look, answer = self.used * LOOK_EVERY, self.answer()
            if not np.array_equal(answer, self._judged):
                self._judged = answer
                self._stop_at(task.true_cost(answer))
        if self.used == task.budget:
            raise Finished
        self.used, cost = self.used + 1, task.cost(values, seed)
        if cost < self._least:
            self.cheapest, self._least = values, cost
        if not task.noisy:
            self._stop_at(cost)
        return cost

    def _stop_at(self, cost):
        if cost <= self.task.target:
            self.rollouts = self.used
            raise Finished


def measured(cost, deviation):
    """`cost` with noise that differs even between two rollouts on one seed, as a real measurement's does."""

    def rollout(values, seed):
        noise = np.random.default_rng([seed, zlib.crc32(values.tobytes())]).normal(0, deviation)
        return cost(values, seed) + (0.0 if seed in UNSEEN_SEEDS else noise)

    return rollout


def rotation(size, seed):
    return np.linalg.qr(np.random.default_rng(seed).normal(size=(size, size)))[0]


@cache
def environment(name):
    import gymnasium

    return gymnasium.make(name)


def episode(environment, policy, seed):
    """Minus the return of one episode of a Gymnasium environment."""
    observation, _ = environment.reset(seed=seed)
    total, over = 0.0, False
    while not over:
        observation, reward, ended, cut_short, _ = environment.step(policy(observation))
        total, over = total - float(reward), ended or cut_short
    return total
