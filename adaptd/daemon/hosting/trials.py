"""A set's recent trials, so that a client can still learn how its own ended after another has begun."""

import time
from typing import Any

from adaptd.optim.trial import Ending

Losses = dict[str, float | None]

_REMEMBERED = 256
_EXPLANATIONS = {
    "kept": "it was kept",
    "time": "its time was up",
    "client": "a client ended it",
    "guard": "the guard tripped",
    "freeze": "the set was frozen",
    "command": "a command moved or configured the set",
    "replaced": "another trial took its place",
    "restart": "the daemon has restarted, or the set was made anew",
}


def seconds_left(record: Any) -> float:
    """`record` is a set's TRIAL record."""
    return max(0.0, (int(record["deadline"]) - time.monotonic_ns()) * 1e-9) if record["running"] else 0.0


def losses(record: Any, prefix: str = "") -> Losses:
    """Of the newest trial, or with the prefix "previous_" of the one before it."""
    return {
        f"loss_{when}": float(record[f"{prefix}{when}_loss"]) if record[f"{prefix}{when}_count"] else None
        for when in ("before", "during")
    }


def explained(ending: str) -> str:
    return _EXPLANATIONS[ending]


class TrialLog:
    """Use it only while holding the set's lock."""

    def __init__(self) -> None:
        self.running = 0  # the running trial's id as of the last update, or 0
        self.unreported: list[str] = []  # endings that no command has put in the history
        self._endings: dict[int, str] = {}
        self._losses: dict[int, Losses] = {}

    def update(self, record: Any) -> None:
        """Call it after each start of a trial, and before `ending`. `record` is the set's TRIAL record."""
        newest, ending = int(record["id"]), Ending(record["ending"])
        if self.running and self.running != newest:
            self._note(self.running, Ending(record["previous_ending"]))
            self._losses[self.running] = losses(record, "previous_")
        if newest:
            self._losses[newest] = losses(record)
        if ending and newest not in self._endings:
            self._note(newest, ending)
        self.running = 0 if ending else newest

    def ending(self, trial_id: int) -> str | None:
        """None while it runs. An unknown trial is taken to be from before a restart."""
        return None if trial_id == self.running else self._endings.get(trial_id, "restart")

    def losses(self, trial_id: int) -> Losses:
        return self._losses.get(trial_id, {"loss_before": None, "loss_during": None})

    def _note(self, trial_id: int, ending: Ending) -> None:
        self._endings[trial_id] = ending.name.lower()
        if len(self._endings) > _REMEMBERED:
            oldest = next(iter(self._endings))
            del self._endings[oldest], self._losses[oldest]
        if ending not in (Ending.KEPT, Ending.CLIENT):
            self.unreported.append(ending.name.lower())
