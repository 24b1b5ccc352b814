"""What a task is, and the parts that tasks are built from."""

import zlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

from adaptd.schema.sets import SetSpec
from adaptd.tuning.search.space import Space

UNSEEN_SEEDS = range(2**31, 2**31 + 16)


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
        return Space(SetSpec.check({"rate_hz": 1, "params": {"x": param}}))

    def true_cost(self, values):
        return float(np.mean([self.cost(values, seed) for seed in (UNSEEN_SEEDS if self.noisy else [0])]))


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
