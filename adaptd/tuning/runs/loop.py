"""The loop of `adaptd tune`.

Each step waits for all of its rollouts, and takes them in a fixed order, so neither the number of workers nor their
speed shows in the result. Resuming is the same loop, with results taken from the journal.
"""

import logging
from collections.abc import Callable

import numpy as np

from adaptd.protocol import wire
from adaptd.protocol.errors import AdaptdError
from adaptd.tuning.results import RolloutResult
from adaptd.tuning.runs.journal import Journal
from adaptd.tuning.search.method import SearchStep
from adaptd.tuning.search.search import Search
from adaptd.tuning.workers.pool import Pool

log = logging.getLogger("adaptd")

_CLOSING = "closing"  # marks a run's last step in the journal, so that a longer run can replace it
_STEPS_TO_GIVE_UP = 20  # steps in a row whose rollouts all crashed, if no rollout has ever worked


class TuningLoop:
    def __init__(self, search: Search, budget: int, pool: Pool, journal: Journal, on_progress: Callable[[int], None]):
        """`on_progress` gets the number of rollouts so far."""
        self.search, self._budget, self._pool, self._journal = search, budget, pool, journal
        self._on_progress, self._crashed_steps = on_progress, 0
        self._params = [(name, place.shape, None) for name, place in search.space.layout.fields.items()]
        self.steps = self.resumed = 0
        self.errors: dict[int, str] = {}  # by trial
        self.best_costs: list[tuple[int, float]] = []  # after each step, with the rollouts so far

    @property
    def has_caught_up(self) -> bool:
        """Whether a resumed run has been through its journal, which until then may hold better values."""
        return self.steps + 1 >= len(self._journal.steps)

    def run(self) -> None:
        search, steps = self.search, self._journal.steps
        while not search.is_finished:
            step = search.propose()
            is_journalled = self.steps < len(steps) and steps[self.steps].purpose != _CLOSING
            needed = len(search.record) + len(step.seeds) + search.closing_rollouts(self._budget)
            if needed > self._budget and not is_journalled:
                break
            self._take(step, step.purpose)
        already = len(steps[self.steps].seeds) if self.steps < len(steps) else 0
        if closing := search.closing_step(max(self._budget - len(search.record), already)):
            self._take(closing, _CLOSING)

    def _take(self, step: SearchStep, purpose: str) -> None:
        journal, record = self._journal, self.search.record
        earlier = journal.steps[self.steps] if self.steps < len(journal.steps) else None
        if earlier and (earlier.purpose, earlier.seeds) != (purpose, step.seeds):
            if earlier.purpose != _CLOSING:
                log.warning("this machine rounds differently; the run takes another course from trial %d", len(record))
            journal.forget(self.steps)
        if self.steps == len(journal.steps):
            journal.begin(purpose, step.points, step.seeds)
        step, known = step._replace(points=journal.steps[self.steps].points), journal.steps[self.steps].results

        jobs = enumerate(zip(step.points, step.seeds, strict=True))
        wanted = {index: self._request(*job) for index, job in jobs if index not in known}
        self.resumed += len(known)
        for index, result in self._pool.run(wanted):
            journal.add(self.steps, index, result)
            self._on_progress(len(record) + len(known))
        results = [known[index] for index in range(len(step.seeds))]
        for trial, result in enumerate(results, len(record)):
            if result.error:
                if not self.errors:
                    log.warning("a rollout failed, and ranks worst: %s", result.error)
                self.errors[trial] = result.error
        self._stop_in_an_outage(results)
        self.search.learn(step, results)
        self.steps += 1
        self.best_costs.append((len(record), self.search.best.cost))
        self._on_progress(len(record))

    def _stop_in_an_outage(self, results: list[RolloutResult]) -> None:
        """Raises if rollouts crash whatever the values are, as when a simulator's licence server is down.

        After 2, 4, 8... crashed steps it runs the cheapest trial again. If that crashes too, those steps are dropped
        from the journal, so that resuming tries them again.
        """
        record, error = self.search.record, results[-1].error
        self._crashed_steps = streak = self._crashed_steps + 1 if all(result.crashed for result in results) else 0
        if record.failed == len(record):
            if streak == _STEPS_TO_GIVE_UP:
                raise AdaptdError(f"the rollout fails at the starting values and everywhere else: {error}")
        elif streak > 1 and streak.bit_count() == 1 and self.has_caught_up:
            proved = self._request(record.points[record.cheapest], record.seeds[record.cheapest])
            if dict(self._pool.run({0: proved}))[0].crashed:
                self._journal.forget(self.steps + 1 - streak)
                raise AdaptdError(f"the rollout now fails even where it has worked: {error}")

    def _request(self, point: np.ndarray, seed: int) -> bytes:
        return wire.pack((self._params, self.search.space.values(point), seed))
