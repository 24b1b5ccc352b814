"""Begins, keeps and ends a set's trials, and remembers how the recent ones ended."""

import secrets
import time
import weakref
from typing import Any

from adaptd.daemon.hosting.jobs import SetOnEngine
from adaptd.optim.commands import Command
from adaptd.optim.commands.apply import CommandKind
from adaptd.optim.output.trial import Ending
from adaptd.protocol.errors import Refused, quoted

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


class Trials:
    """Any thread may call it. The engine knows only the last two trials, and a client may ask about an older one."""

    def __init__(self, hosted: SetOnEngine) -> None:
        self._hosted = weakref.proxy(hosted)  # a cycle would keep a deleted set's memory until the next collection
        self._running = 0  # the running trial's id as of the last `_update`, or 0
        self._keep_command: Command | None = None  # makes the running trial's values the set's own
        self._endings: dict[int, str] = {}
        self._losses: dict[int, Losses] = {}
        self._unreported: list[str] = []

    def begin(self, command: Command, for_s: float) -> int:
        """Applies a command as a trial, which the engine ends after `for_s` seconds. Returns the trial's id."""
        trial_id = secrets.randbits(52) + 1  # unlike any from before a restart, and exact as a float
        with self._hosted.lock:
            self._hosted.apply(command.but(trial_id=trial_id, trial_ns=max(1, round(for_s * 1e9))))
            self._keep_command = command.but(trial_id=trial_id, immediate=False)
            self._update()
        return trial_id

    def keep(self, trial_id: int) -> None:
        with self._hosted.lock:
            if not self.ending(trial_id) and self._keep_command:
                self._hosted.apply(self._keep_command)
                if self.ending(trial_id) == "kept":
                    return
            why = explained(self.ending(trial_id) or "time")
            raise Refused(f"the trial on set {quoted(self._hosted.name)} is over: {why}", "trial_over")

    def end(self, trial_id: int) -> bool:
        """False if it had ended already."""
        with self._hosted.lock:
            if self.ending(trial_id):
                return False
            self._hosted.apply(Command(CommandKind.END_TRIAL, ending=Ending.CLIENT.value))
            return self.ending(trial_id) == "client"

    def newest(self) -> int:
        if trial_id := int(self._hosted.learner.state.record("trial")["id"]):
            return trial_id
        raise Refused(f"set {quoted(self._hosted.name)} has had no trial since the daemon started", "trial_over")

    def ending(self, trial_id: int) -> str | None:
        """How the trial ended, or None while it runs. An unknown one is taken to be from before a restart."""
        with self._hosted.lock:
            self._update()
            return None if trial_id == self._running else self._endings.get(trial_id, "restart")

    def losses(self, trial_id: int) -> Losses:
        with self._hosted.lock:
            self._update()
            return self._losses.get(trial_id, {"loss_before": None, "loss_during": None})

    def take_unreported(self) -> list[str]:
        """The endings that no request asked for, which the history therefore lacks. Each is returned once."""
        if not (self._running or self._unreported):
            return []
        with self._hosted.lock:
            self._update()
            endings, self._unreported = self._unreported, []
            return endings

    def _update(self) -> None:
        """Catches up with the engine's record, since the engine ends trials on its own too."""
        record = self._hosted.learner.state.record("trial")
        if record["running"] and not seconds_left(record):  # the engine would notice only at its next publication
            self._hosted.apply(Command(CommandKind.END_TRIAL, ending=Ending.TIME.value))
        newest, ending = int(record["id"]), Ending(record["ending"])
        if self._running and self._running != newest:
            self._note(self._running, Ending(record["previous_ending"]))
            self._losses[self._running] = losses(record, "previous_")
        if newest:
            self._losses[newest] = losses(record)
        if ending and newest not in self._endings:
            self._note(newest, ending)
        self._running = 0 if ending else newest
        if not self._running:
            self._keep_command = None

    def _note(self, trial_id: int, ending: Ending) -> None:
        self._endings[trial_id] = ending.name.lower()
        if len(self._endings) > _REMEMBERED:
            oldest = next(iter(self._endings))
            del self._endings[oldest], self._losses[oldest]
        if ending not in (Ending.KEPT, Ending.CLIENT):
            self._unreported.append(ending.name.lower())
