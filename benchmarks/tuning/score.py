"""How every contender is scored: by the rollouts that it needs until its answer's true cost meets the target.

Without noise, the answer is the cheapest trial. With noise, every contender is run with each of `SEEDINGS`, and judged
by each of `ANSWERS`, since what suits one contender handicaps another.
"""

import math
from functools import cache

import numpy as np

# "shared": the contender chooses the seeds, so the trials that it compares can share one (common random numbers).
# "fresh": each rollout gets a new seed, whatever the contender asked for.
SEEDINGS = ("shared", "fresh")
# "own": what the contender recommends. "rechecked": the best, on new seeds, of that and the cheapest other trials.
ANSWERS = ("own", "rechecked")
SHORTLIST, RECHECKS = 4, 4  # trials, and seeds for each; these rollouts are charged to a rechecked answer
LOOK_EVERY = 1.1  # noisy answers are judged each time the rollouts have grown by this factor


class Finished(BaseException):
    """Not an Exception, which some of the peers would catch."""


class Score:
    """Runs a contender's rollouts, and stops it at the target or the budget. A miss counts as twice the budget."""

    def __init__(self, task, seeding, seed):
        self.task, self.shares_seeds = task, seeding == "shared"
        self.answer = lambda: self._cheapest(1)[0]  # a contender that recommends something else replaces this
        self._reached, self._trials, self._next_look = {}, [], 4
        self._random = np.random.default_rng([seed, 1])
        recheck_seeds = [self.new_seed() for _ in range(RECHECKS)]
        # These take tuples, which can be cached: an answer often stays the same from one look to the next.
        self._true_cost = cache(lambda values: task.true_cost(np.array(values)))
        self._recheck = cache(lambda values: sum(self._cost(np.array(values), seed) for seed in recheck_seeds))

    @property
    def rollouts(self):
        """For each of `ANSWERS`."""
        return [self._reached.get(answer, 2 * self.task.budget) for answer in ANSWERS]

    def new_seed(self):
        return int(self._random.integers(2**31))

    def run(self, values, seed):
        task, used = self.task, len(self._trials)
        if task.noisy and (used >= self._next_look or used in (task.budget - SHORTLIST * RECHECKS, task.budget)):
            self._next_look = used * LOOK_EVERY
            self._judge(used)
        if used == task.budget or len(self._reached) == len(ANSWERS):
            raise Finished
        cost = self._cost(values, seed if self.shares_seeds else self.new_seed())
        self._trials.append((cost, tuple(values)))
        if not task.noisy and cost <= task.target:
            self._reached = dict.fromkeys(ANSWERS, used + 1)
            raise Finished
        return cost

    def _judge(self, used):
        own, charged = tuple(self.answer()), used + SHORTLIST * RECHECKS
        if "own" not in self._reached and self._true_cost(own) <= self.task.target:
            self._reached["own"] = used
        if "rechecked" not in self._reached and charged <= self.task.budget:
            shortlist = list(dict.fromkeys([own, *self._cheapest(SHORTLIST)]))[:SHORTLIST]
            if self._true_cost(min(shortlist, key=self._recheck)) <= self.task.target:
                self._reached["rechecked"] = charged

    def _cheapest(self, count):
        return list(dict.fromkeys(values for _, values in sorted(self._trials, key=lambda trial: trial[0])))[:count]

    def _cost(self, values, seed):
        cost = self.task.cost(values, seed)
        return cost if math.isfinite(cost) else math.inf
