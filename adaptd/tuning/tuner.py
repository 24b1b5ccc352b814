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
from adaptd.tuning.live import ABORTS, LiveTrials
from adaptd.tuning.options import DEFAULT_SIGMA, Options, checked_count, checked_positive
from adaptd.tuning.proposal import Proposal
from adaptd.tuning.results import RolloutResult, checked_result
from adaptd.tuning.search.method import SearchStep
from adaptd.tuning.search.pairs import require_gradient_rule
from adaptd.tuning.search.safe import SafeSearch
from adaptd.tuning.search.search import Search
from adaptd.tuning.set_status import SetStatus

log = logging.getLogger("adaptd")


@dataclass
class _Asked:
    """A step whose trials are being handed out, with the results that have been told, by their index in it."""

    search: Search | SafeSearch
    step: SearchStep
    results: dict[int, RolloutResult] = field(default_factory=dict)


class Tuner:
    """Searches for the values with the least cost, and keeps the set at the best so far. Any thread may use it.

        trial = tuner.ask()
        tuner.tell(trial, simulate(trial["kp"], seed=trial.seed))

    seed: fixes the trials and their simulator seeds
    live: try each candidate on the machine, in small steps from what has proved safe, and leave the set as it was
    for_s: with `live`, the seconds after a trial's values have arrived at which the daemon goes back by itself
    method: "auto", "model", "cma", "pairs" or "gauss-newton"
    pairs: half the number of trials that will be out at once
    sigma: for "pairs", how far each element is perturbed, as a fraction of its `scale`

    `told` counts costs, and `failed` those that were None or not finite. `accepted` counts the steps of several
    trials that the search learned from, and `dropped` by reason those that came to nothing: "outdated" after
    someone else moved the set, and "expired" for a live trial that outlasted `for_s`.

    If the set's optimizer takes gradients, the set gets each cost as a loss, so failed trials can trip its guard.
    """

    def __init__(
        self,
        opened: OpenedSet,
        seed: int = 0,
        *,
        live: bool = False,
        for_s: float = 60.0,
        method: str = "auto",
        pairs: int = 1,
        sigma: float = DEFAULT_SIGMA,
    ) -> None:
        if live and method != "auto":
            raise Invalid("live trials have a cautious method of their own; leave out method")
        self._live = LiveTrials(opened, checked_positive(for_s, "for_s, in seconds,")) if live else None
        self._options = Options(seed, method, 2 * checked_count(pairs, "pairs", 1), sigma)
        self._opened, self._owner, self._lock = opened, secrets.token_hex(8), Lock()
        self._known = SetStatus.of(opened)  # as this tuner left it; any difference is someone else's doing
        if method == "pairs":
            require_gradient_rule(self._known.spec)
        self._search: Search | SafeSearch | None = None
        self._unasked: deque[tuple[_Asked, int]] = deque()
        self._out: dict[int, tuple[_Asked, int] | None] = {}  # by trial; None if asked while the set was frozen
        self._asked = self.told = self.failed = self.accepted = 0
        self.dropped: Counter[str] = Counter()

    @property
    def best(self) -> Proposal:
        """The best values so far, read as a trial's are."""
        with self._lock:
            search = self._search
            values = search.space.values(search.best.point) if search else self._known.values.copy()
            return Proposal(self._known.spec.layout, values, 0)

    def ask(self) -> Proposal:
        """The next values to try. Raises `Unavailable` while there is no daemon."""
        with self._lock:
            if self._live:
                self._live.require_idle()
            now = self._refresh()
            if now.frozen.all():
                return self._hand_out(now.values.copy(), self._asked, None)
            self._search = search = self._search or self._new_search(now)
            if not self._unasked:
                asked = _Asked(search, search.propose())
                self._unasked.extend((asked, index) for index in range(len(asked.step.seeds)))
            asked, index = place = self._unasked.popleft()
            values = search.space.values(asked.step.points[index])
            if self._live:
                self._live.begin(now.spec, values)
            return self._hand_out(values, asked.step.seeds[index], place)

    def tell(self, trial: Proposal, cost: Any) -> None:
        """Takes what a rollout of `adaptd tune` would return, at any time and in any order. None says it crashed."""
        if not isinstance(trial, Proposal) or trial.owner != self._owner:
            raise Invalid("tell() takes a trial from this tuner's ask(), then its cost")
        result = checked_result(cost, self._known.spec.layout)
        with self._lock:
            if trial.number not in self._out:
                raise Invalid(f"trial {trial.number} has been told already")
            place = self._out.pop(trial.number)
            self.told += 1
            self.failed += result.error is not None
            if place is None:
                self._drop("frozen")
                return
            asked, index = place
            asked.results[index] = result
            if isinstance(search := asked.search, SafeSearch):
                self._learn_live(search, asked.step, result)
                return
            is_whole, posterior = len(asked.results) == len(asked.step.seeds), search.uncertainty
            if is_whole:  # before any call to the daemon, so that the search learns even if that is gone
                search.learn(asked.step, [asked.results[index] for index in sorted(asked.results)])
            try:
                self._pass_on_cost(search, result)
                if is_whole:
                    self._assign_best(search, search.uncertainty is not posterior)
            except Refused as refusal:
                self._drop(refusal.reason)
            except Unavailable:
                self._drop("unavailable")

    def _new_search(self, now: SetStatus) -> Search | SafeSearch:
        space = now.space()
        return SafeSearch(space, self._options.seed) if self._live else Search(space, self._options)

    def _hand_out(self, values: np.ndarray, seed: int, place: tuple[_Asked, int] | None) -> Proposal:
        trial = Proposal(self._known.spec.layout, values, seed, self._asked, self._owner)
        trial.mode = "learning" if place else "frozen"
        self._out[trial.number], self._asked = place, self._asked + 1
        return trial

    def _refresh(self) -> SetStatus:
        """Reads the set's status, and ends the search if someone else has moved the set or changed its limits.

        A freeze of the whole set only pauses the search.
        """
        now, known = SetStatus.of(self._opened), self._known
        if now.spec.layout.fields != known.spec.layout.fields:
            raise Invalid(f"set {quoted(self._opened.name)} has other parameters now; open it again", "layout_changed")
        now.require_no_trial(self._opened.name)
        search = self._search
        expected = [known.values, *([search.space.values(search.best.point)] if search else [])]
        has_moved = not any(np.array_equal(now.values, values) for values in expected)
        if has_moved or not (now.frozen.all() or now.limits() == known.limits()):
            if search:
                log.warning("set %s was moved or limited anew, so the search starts again", quoted(self._opened.name))
            self._search, self._known = None, now
            self._unasked.clear()
        self._known = self._known._replace(values=now.values)
        return now

    def _learn_live(self, search: SafeSearch, step: SearchStep, result: RolloutResult) -> None:
        assert self._live is not None
        ending = "unavailable"
        with suppress(Unavailable):  # before the trial ends, so that the guard blames the cost on the trial's values
            self._send_loss(result)
        with suppress(Refused, Unavailable):
            ending = self._live.end(bool(result.error))
        if result.error or ending in ABORTS:
            self.failed += not result.error
            result = RolloutResult()
        elif ending != "client":  # the machine ran on other values for a part of the time
            self._drop("expired" if ending == "time" else ending if ending == "unavailable" else "outdated")
            return
        search.learn(step, [result])
        self.accepted += 1

    def _pass_on_cost(self, search: Search, result: RolloutResult) -> None:
        if not self._why_not_follow(search):
            self._send_loss(result)
            if not (now := SetStatus.of(self._opened)).tripped:
                self._known = self._known._replace(values=now.values)  # leak or momentum may have moved the set

    def _assign_best(self, search: Search, has_new_uncertainty: bool) -> None:
        if reason := self._why_not_follow(search):
            self._drop(reason)
            return
        self.accepted += 1
        best = search.space.values(search.best.point)
        if has_new_uncertainty or not np.array_equal(best, self._known.values):
            self._opened.assign(search.space.layout.split(best), uncertainty=search.uncertainty_table())
            self._known = self._known._replace(values=best)

    def _why_not_follow(self, search: Search) -> str | None:
        """Why the set must not be moved to this search's best values now, or None if it may be."""
        return "frozen" if self._refresh().frozen.all() else None if search is self._search else "outdated"

    def _send_loss(self, result: RolloutResult) -> None:
        """Shows the cost to the guard and the monitors, as the loss of a zero gradient. A failure's is infinite."""
        opened, spec = self._opened, self._known.spec
        if not spec.optimizer.takes_gradients:
            return
        with suppress(Refused):  # such as while the set is on its way to the last best values
            zeros = spec.layout.split(np.zeros(spec.layout.size))
            opened.step(zeros, math.inf if result.error else result.cost, opened.latest())

    def _drop(self, reason: str) -> None:
        if not self.dropped[reason]:
            log.warning("set %s did not learn from some trials: %s", quoted(self._opened.name), reason)
        self.dropped[reason] += 1
