"""The loop of `adaptd tune`.

Each step waits for all of its rollouts, and takes them in a fixed order, so neither the number of workers nor their
speed shows in the result. Resuming is the same loop, with outcomes taken from the journal.
"""

import logging
import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from adaptd.protocol import wire
from adaptd.protocol.errors import AdaptdError
from adaptd.tuning.journal import Journal
from adaptd.tuning.pairs import Pairs, mean_cost
from adaptd.tuning.rollout import Outcome
from adaptd.tuning.tuned_set import TunedSet
from adaptd.tuning.workers import Pool

log = logging.getLogger("adaptd")

PER_STEP_WITH_COST, PER_STEP_WITH_GRADIENT = 4, 1
_TRIALS_PER_CHECK = 32
CHECKS_AT_ONCE = 2  # one alone would leave a worker idle, as trials and cores mostly come in even numbers
_SPARE_SEEDS = 7  # to try at the start, where the rollout fails with some
_STEPS_TO_RETREAT, _STEPS_TO_STOP = 2, 20  # in a row with nothing to learn from
_CHECK_SEEDS = 2**40  # a pair number that trials never reach

Job = tuple[np.ndarray, int]  # values and simulator seed


class Plan(NamedTuple):
    rollouts: int
    seed: int
    per_step: int | None
    sigma: float
    checks: int


class Check(NamedTuple):
    """The set's own values, unperturbed, on the seeds that every check uses."""

    rollouts: int  # how many it took to reach these values
    values: np.ndarray
    cost: float = math.nan


@dataclass
class History:
    costs: list[float] = field(default_factory=list)  # of every rollout; NaN for one that failed
    checks: list[Check] = field(default_factory=list)
    best: Check | None = None
    steps: int = 0
    failed: int = 0
    resumed: int = 0  # rollouts that came from the journal


class Run:
    def __init__(self, plan: Plan, tuned: TunedSet, pool: Pool, journal: Journal, on_progress: Callable[[int], None]):
        """`on_progress` gets the number of rollouts so far."""
        self._plan, self._set, self._pool, self._journal, self._on_progress = plan, tuned, pool, journal, on_progress
        self._pairs = Pairs(plan.seed)
        self._params = [(name, place.shape, None) for name, place in tuned.layout.fields.items()]
        self._check_seeds: list[int] = []
        self._has_gradient, self._per_step = False, 0
        self._last_error: str | None = None
        self._replaying = False  # the set has this step behind it already
        self.history = History()

    @property
    def has_caught_up(self) -> bool:
        """Until then, the journal may hold better values than `history`."""
        return self.history.steps + 1 >= len(self._journal.rounds)

    def run(self) -> None:
        plan, history, unchecked, barren = self._plan, self.history, 0, 0
        centre = self._begin(0)
        self._open(centre)
        waiting: list[Check] = []
        while True:
            if unchecked >= _TRIALS_PER_CHECK:
                waiting, unchecked = [*waiting, Check(len(history.costs), centre)], 0
            needed = self._per_step + plan.checks * (1 + len(waiting))
            if len(history.costs) + needed > plan.rollouts and self.has_caught_up:
                break
            due, waiting = (waiting, []) if len(waiting) == CHECKS_AT_ONCE else ([], waiting)
            barren = 0 if self._step(centre, due) else barren + 1
            unchecked += self._per_step
            history.steps += 1
            self._recover(barren)
            centre = self._begin(history.steps)
        if unchecked:
            waiting.append(Check(len(history.costs), centre))
        self._record_checks(waiting, self._outcomes(self._check_jobs(waiting), self._per_step))

    def _begin(self, step: int) -> np.ndarray:
        """The values that this step starts from."""
        rounds, was_replaying = self._journal.rounds, self._replaying
        self._replaying = False
        if step == len(rounds):
            self._journal.begin(step, self._set.read())
        elif self._set.is_new:
            self._set.go_to(rounds[step].centre)
        elif step + 1 < len(rounds):
            self._replaying = True
        elif not np.array_equal(self._set.read(), rounds[step].centre):
            # With all of its outcomes in, the step was taken just before the run was killed.
            self._replaying = was_replaying and set(range(self._per_step)) <= rounds[step].outcomes.keys()
            if not self._replaying:
                log.warning("the set has moved since this run stopped; carrying on from its present values")
                self._journal.begin(step, self._set.read())
        return rounds[step].centre

    def _open(self, centre: np.ndarray) -> None:
        """The first check. It also picks seeds that work, and shows whether the rollout gives a gradient."""
        plan, tried = self._plan, 0
        good: list[Outcome] = []
        while missing := plan.checks - len(good):
            if tried - len(good) > _SPARE_SEEDS + plan.checks - 1:
                raise AdaptdError(f"the rollout keeps failing at the set's starting values: {self._last_error}")
            seeds = [self._pairs.simulator_seed(_CHECK_SEEDS + tried + i) for i in range(missing)]
            outcomes = self._outcomes([(centre, seed) for seed in seeds], -tried - missing)
            self._check_seeds += [seed for seed, outcome in zip(seeds, outcomes, strict=True) if not outcome.error]
            good += [outcome for outcome in outcomes if not outcome.error]
            tried += missing
        self._has_gradient = good[0].gradient is not None
        self._per_step = plan.per_step or (PER_STEP_WITH_GRADIENT if self._has_gradient else PER_STEP_WITH_COST)
        if self._per_step % 2 and not self._has_gradient:
            self._journal.clear()
            raise AdaptdError(f"rollouts without a gradient come in pairs, so --per-step cannot be {self._per_step}")
        self._record_checks([Check(0, centre)], good)

    def _step(self, centre: np.ndarray, checks: list[Check]) -> bool:
        """Returns whether any trial was of use."""
        count = self._per_step if self._has_gradient else self._per_step // 2
        numbers = range(self.history.steps * count, (self.history.steps + 1) * count)
        if self._has_gradient:
            jobs = [(centre, self._pairs.simulator_seed(number)) for number in numbers]
        else:
            pairs = [self._pairs.around(centre, self._set.region, number) for number in numbers]
            jobs = [(point, pair.seed) for pair in pairs for point in pair.points]
        outcomes = self._outcomes(jobs + self._check_jobs(checks))
        self._record_checks(checks, outcomes[len(jobs) :])

        if self._has_gradient:
            gradients = [outcome.gradient for outcome in outcomes[:count] if outcome.gradient is not None]
            costs = [outcome.cost for outcome in outcomes[:count] if outcome.gradient is not None]
            gradient = np.mean(gradients, axis=0) if gradients else None
        else:
            every = [(pair, outcomes[2 * i].cost, outcomes[2 * i + 1].cost) for i, pair in enumerate(pairs)]
            results = [result for result in every if all(map(math.isfinite, result[1:]))]
            costs = [cost for _, *both in results for cost in both]
            gradient = self._pairs.gradient(results) if results else None
        if gradient is not None and not self._replaying:
            self._set.step(gradient, mean_cost(costs))
        return gradient is not None

    def _recover(self, barren: int) -> None:
        """After `barren` steps in a row with nothing to learn from."""
        first, rounds = self.history.steps - barren, self._journal.rounds
        if barren == _STEPS_TO_STOP:
            # The cause may pass, as a licence server's does, so these must not be replayed as failures.
            if first:
                self._journal.begin(first, rounds[first].centre)
            else:
                self._journal.clear()
            raise AdaptdError(f"{barren} steps in a row had no rollouts to learn from: {self._last_error}")
        if barren == _STEPS_TO_RETREAT and first and not self._replaying:
            self._set.go_to(rounds[first - 1].centre)  # the last place where rollouts worked

    def _check_jobs(self, checks: list[Check]) -> list[Job]:
        return [(check.values, seed) for check in checks for seed in self._check_seeds]

    def _record_checks(self, checks: list[Check], outcomes: list[Outcome]) -> None:
        history, costs = self.history, (outcome.cost for outcome in outcomes)
        for pending in checks:
            history.checks.append(check := pending._replace(cost=mean_cost([next(costs) for _ in self._check_seeds])))
            if check.cost < (history.best.cost if history.best else math.inf):
                history.best = check
            self._on_progress(len(history.costs))

    def _outcomes(self, jobs: list[Job], first_slot: int = 0) -> list[Outcome]:
        """A step's trials have slots from 0, its checks those after them, and the first check those below 0."""
        history, slots = self.history, range(first_slot, first_slot + len(jobs))
        known = self._journal.rounds[history.steps].outcomes
        wanted = {
            slot: wire.pack((self._params, *job)) for slot, job in zip(slots, jobs, strict=True) if slot not in known
        }
        history.resumed += len(jobs) - len(wanted)
        for finished, (slot, outcome) in enumerate(self._pool.run(wanted), len(jobs) - len(wanted) + 1):
            self._journal.add(history.steps, slot, outcome)
            self._on_progress(len(history.costs) + finished)
        outcomes = [known[slot] for slot in slots]
        history.costs += [outcome.cost for outcome in outcomes]
        for error in (outcome.error for outcome in outcomes if outcome.error):
            if not history.failed:
                log.warning("a rollout failed, and is left out: %s", error)
            history.failed, self._last_error = history.failed + 1, error
        return outcomes
