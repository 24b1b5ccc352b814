"""Tuning a set from a loop of the user's own."""

import logging
import math
import secrets
from collections import Counter, deque
from contextlib import suppress
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

import numpy as np

from adaptd.client import OpenedSet
from adaptd.protocol.errors import Invalid, Refused, Unavailable, quoted
from adaptd.tuning.options import DEFAULT_SIGMA, Options, checked_count
from adaptd.tuning.search.pairs import require_gradient_rule
from adaptd.tuning.search.record import Step
from adaptd.tuning.search.search import Search
from adaptd.tuning.situation import Situation
from adaptd.tuning.trial import Outcome, Trial, outcome_of

log = logging.getLogger("adaptd")


@dataclass
class _Asked:
    """A step whose trials are out."""

    search: Search
    step: Step
    outcomes: dict[int, Outcome] = field(default_factory=dict)


class Tuner:
    """Searches for the values with the least cost, and keeps the set at the best so far. Any thread may use it.

        trial = tuner.ask()
        tuner.tell(trial, simulate(trial["kp"], seed=trial.seed))

    seed: fixes the trials and their simulator seeds
    method: "auto", "model", "cma", "pairs" or "gauss-newton"
    pairs: half the number of trials that will be out at once
    sigma: for "pairs", how far each element is perturbed, as a fraction of its `scale`

    `told` counts costs, and `failed` those that were None or not finite. `accepted` counts the steps of several
    trials that the search learned from, and `dropped` by reason those that came to nothing.
    """

    def __init__(
        self, opened: OpenedSet, seed: int = 0, *, method: str = "auto", pairs: int = 1, sigma: float = DEFAULT_SIGMA
    ) -> None:
        self._options = Options(seed, method, 2 * checked_count(pairs, "pairs", 1), sigma)
        self._opened, self._owner, self._lock = opened, secrets.token_hex(8), Lock()
        self._known = Situation.of(opened)  # as this tuner left it; any difference is someone else's doing
        if method == "pairs":
            require_gradient_rule(self._known.spec)
        self._search: Search | None = None
        self._unasked: deque[tuple[_Asked, int]] = deque()
        self._out: dict[int, tuple[_Asked, int] | None] = {}  # by trial; None for one that a freeze held still
        self._asked = self.told = self.failed = self.accepted = 0
        self.dropped: Counter[str] = Counter()

    @property
    def best(self) -> Trial:
        """The best values so far, read as a trial's are."""
        with self._lock:
            search = self._search
            values = search.space.values(search.best.point) if search else self._known.values.copy()
            return Trial(self._known.spec.layout, values, 0)

    def ask(self) -> Trial:
        """The next values to try. Raises `Unavailable` while there is no daemon."""
        with self._lock:
            now = self._look()
            if now.frozen.all():
                return self._hand_out(now.values.copy(), self._asked, None)
            self._search = search = self._search or Search(now.space(), self._options)
            if not self._unasked:
                asked = _Asked(search, search.propose())
                self._unasked.extend((asked, slot) for slot in range(len(asked.step.seeds)))
            asked, slot = place = self._unasked.popleft()
            return self._hand_out(search.space.values(asked.step.points[slot]), asked.step.seeds[slot], place)

    def tell(self, trial: Trial, cost: Any) -> None:
        """Takes what a rollout of `adaptd tune` would return, at any time and in any order. None says it crashed."""
        if not isinstance(trial, Trial) or trial.owner != self._owner:
            raise Invalid("tell() takes a trial from this tuner's ask(), then its cost")
        outcome = outcome_of(cost, self._known.spec.layout)
        with self._lock:
            if trial.number not in self._out:
                raise Invalid(f"trial {trial.number} has been told already")
            place = self._out.pop(trial.number)
            self.told += 1
            self.failed += outcome.error is not None
            if place is None:
                self._drop("frozen")
                return
            asked, slot = place
            asked.outcomes[slot] = outcome
            try:
                self._learn(asked, outcome)
            except Refused as refusal:
                self._drop(refusal.reason)
            except Unavailable:
                self._drop("unavailable")

    def _hand_out(self, values: np.ndarray, seed: int, place: tuple[_Asked, int] | None) -> Trial:
        trial = Trial(self._known.spec.layout, values, seed, self._asked, self._owner)
        trial.mode = "learning" if place else "frozen"
        self._out[trial.number], self._asked = place, self._asked + 1
        return trial

    def _look(self) -> Situation:
        """Ends the search if someone else has moved the set or changed its limits. A whole freeze only pauses it."""
        now, known = Situation.of(self._opened), self._known
        if now.spec.layout.fields != known.spec.layout.fields:
            raise Invalid(f"set {quoted(self._opened.name)} has other parameters now; open it again", "layout_changed")
        if not np.array_equal(now.values, known.values) or not (now.frozen.all() or now.limits() == known.limits()):
            self._search, self._known = None, now
            self._unasked.clear()
        return now

    def _learn(self, asked: _Asked, outcome: Outcome) -> None:
        search, is_whole = asked.search, len(asked.outcomes) == len(asked.step.seeds)
        posterior = search.uncertainty
        if is_whole:  # first, so that a daemon that is gone loses the search nothing
            search.learn(asked.step, [asked.outcomes[slot] for slot in sorted(asked.outcomes)])
        if not self._objection(search):
            self._report(outcome)
        if not is_whole:
            return
        if reason := self._objection(search):
            self._drop(reason)
            return
        self.accepted += 1
        best = search.space.values(search.best.point)
        if search.uncertainty is not posterior or not np.array_equal(best, self._known.values):
            self._opened.assign(search.space.layout.split(best), uncertainty=search.uncertainty_table())
            self._known = self._known._replace(values=best)

    def _objection(self, search: Search) -> str | None:
        """Why the set must not follow this search now."""
        return "frozen" if self._look().frozen.all() else None if search is self._search else "outdated"

    def _report(self, outcome: Outcome) -> None:
        """A step of zero tells the cost to the guard and the monitors. A failure's is infinite."""
        opened, spec = self._opened, self._known.spec
        if not spec.optimizer.takes_gradients:
            return
        with suppress(Refused):  # such as while the set is on its way to the last best values
            zeros = spec.layout.split(np.zeros(spec.layout.size))
            opened.step(zeros, math.inf if outcome.error else outcome.cost, opened.latest())
        if not (now := Situation.of(opened)).tripped:
            self._known = self._known._replace(values=now.values)  # leak and momentum move it even so

    def _drop(self, reason: str) -> None:
        if not self.dropped[reason]:
            log.warning("set %s did not follow some trials: %s", quoted(self._opened.name), reason)
        self.dropped[reason] += 1
