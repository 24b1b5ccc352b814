"""Tuning a set from a cost alone."""

import logging
import math
import secrets
from collections import Counter
from dataclasses import dataclass, field
from threading import Lock
from typing import Any

import numpy as np

from adaptd.client import OpenedSet, Values
from adaptd.protocol.errors import Invalid, Refused, Unavailable, quoted
from adaptd.protocol.layout import Layout
from adaptd.tuning.pairs import DEFAULT_SIGMA, Pair, Pairs, Region, as_cost, checked_count, checked_sigma, mean_cost

log = logging.getLogger("adaptd")


class Trial(Values):
    """Values to try, read as `latest()`'s are. It can be pickled, and a copy can be told.

    seed: for the simulator; the two trials of a pair have the same
    number: counts a tuner's trials from 0
    """

    __slots__ = ("number", "owner", "seed")

    def __init__(self, layout: Layout, values: np.ndarray, seed: int, number: int = 0, owner: str = "") -> None:
        values.flags.writeable = False
        super().__init__(layout, values, values)
        self.seed, self.number, self.owner = seed, number, owner


@dataclass
class _Asked:
    pair: Pair
    at: Values
    costs: dict[int, float] = field(default_factory=dict)  # by half


class Tuner:
    """Turns the costs of paired trials into gradients for the set's own optimizer. Any thread may use it.

        trial = tuner.ask()
        tuner.tell(trial, simulate(trial["kp"], seed=trial.seed))

    seed: fixes the perturbations and the simulator seeds
    pairs: for each gradient; 1 is SPSA, and more is evolution strategies
    sigma: how far each element is perturbed, as a fraction of its `scale`

    `told` counts costs, and `failed` those that were None or not finite. `accepted` counts the gradients that the
    set took, and `dropped` by reason those that it could not.
    """

    def __init__(self, opened: OpenedSet, seed: int = 0, *, pairs: int = 1, sigma: float = DEFAULT_SIGMA) -> None:
        self._pairs = Pairs(checked_count(seed, "seed", 0))
        self._batch, self._sigma = checked_count(pairs, "pairs", 1), checked_sigma(sigma)
        self._opened, self._owner, self._lock = opened, secrets.token_hex(8), Lock()
        self._region = self._read_region()
        self._waiting: dict[int, _Asked] = {}
        self._finished: list[_Asked] = []
        self._spare: Trial | None = None
        self._next_pair = 0
        self.told = self.failed = self.accepted = 0
        self.dropped: Counter[str] = Counter()

    def ask(self) -> Trial:
        """The next values to try, around the set's newest. Raises `Unavailable` while there is no daemon."""
        with self._lock:
            trial, self._spare = self._spare, None
            if trial is None:
                trial, self._spare = self._new_pair()
            return trial

    def tell(self, trial: Trial, cost: Any) -> None:
        """Takes a trial's cost, lower being better, at any time and in any order. None says that it crashed."""
        cost = as_cost(cost)
        if not isinstance(trial, Trial) or trial.owner != self._owner:
            raise Invalid("tell() takes a trial from this tuner's ask(), then its cost")
        number, half = divmod(trial.number, 2)
        with self._lock:
            asked = self._waiting.get(number)
            if asked is None or half in asked.costs:
                raise Invalid(f"trial {trial.number} has been told already")
            asked.costs[half] = cost
            self.told += 1
            self.failed += not math.isfinite(cost)
            if len(asked.costs) == 2:
                self._finished.append(self._waiting.pop(number))
            if len(self._finished) == self._batch:
                batch, self._finished = self._finished, []
                self._learn(sorted(batch, key=lambda asked: asked.pair.number))

    def _read_region(self) -> Region:
        status = self._opened.status(full=True)
        return Region.of(layout_of(current(self._opened)), status, self._sigma)

    def _new_pair(self) -> tuple[Trial, Trial]:
        number = self._next_pair
        if number % self._batch == 0:  # bounds may have been configured, and parameters frozen
            self._region = self._read_region()
        at, layout = current(self._opened), self._region.layout
        pair = self._pairs.around(flat_values(at, layout), self._region, number)
        self._waiting[number], self._next_pair = _Asked(pair, at), number + 1
        first, second = (Trial(layout, pair.points[i], pair.seed, 2 * number + i, self._owner) for i in range(2))
        for trial in (first, second):
            trial.version, trial.age, trial.mode, trial.since_step = at.version, at.age, at.mode, at.since_step
            trial.basis = at.basis
        return first, second

    def _learn(self, batch: list[_Asked]) -> None:
        usable = [asked for asked in batch if all(map(math.isfinite, asked.costs.values()))]
        if not usable:
            return
        # Pairs asked on the way to assigned values say nothing of those values, and frozen ones nothing at all.
        learning = [asked for asked in usable if asked.at.mode == "learning"]
        if not learning:
            self._drop(usable[0].at.mode)
            return
        results = [(asked.pair, asked.costs[0], asked.costs[1]) for asked in learning]
        gradient = self._region.layout.split(self._pairs.gradient(results))
        loss = mean_cost([cost for _, *costs in results for cost in costs])
        try:
            step_late(self._opened, gradient, loss, learning[0].at)
        except Refused as refusal:
            self._drop(refusal.reason)
        except Unavailable:
            self._drop("unavailable")
        else:
            self.accepted += 1

    def _drop(self, reason: str) -> None:
        if not self.dropped[reason]:
            log.warning("set %s did not learn from some trials: %s", quoted(self._opened.name), reason)
        self.dropped[reason] += 1


def layout_of(values: Values) -> Layout:
    return Layout((name, np.shape(values[name]), None) for name in values)


def flat_values(values: Values, layout: Layout) -> np.ndarray:
    return np.concatenate([np.ravel(values[name]) for name in layout.fields])


def current(opened: OpenedSet) -> Values:
    values = opened.latest()
    return opened.wait() if values.stale else values


def step_late(opened: OpenedSet, gradient: Any, loss: float, at: Values) -> Values:
    """`step`, whatever `max_age` is. It is still refused after an assign, restore, reset or restart since `at`.

    The daemon judges age only where the version has changed, and commands by the stamp alone. So the gradient
    goes with the present version and its own stamp.
    """
    now = opened.latest()
    redated = Values(Layout(()), now.values, now.values, basis=(at.basis[0], now.basis[1], at.basis[2]))
    try:
        return opened.step(gradient, loss, redated)
    except Refused as refusal:
        if refusal.reason != "stale":
            raise
    # The values have just changed again. Age is checked last, so no command came between `at` and `now`.
    return opened.step(gradient, loss, now)
