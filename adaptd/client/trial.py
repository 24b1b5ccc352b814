"""A client's handle on values that the daemon is trying."""

import logging
from collections.abc import Callable
from time import monotonic, sleep
from typing import Any, NamedTuple

from typing_extensions import Self

from adaptd.protocol.errors import Refused, Unavailable

log = logging.getLogger("adaptd")

_POLL_SECONDS = 0.005


class TrialResult(NamedTuple):
    """Mean losses. Each is None without any input that had one."""

    loss_before: float | None  # of the set's own values, over their last 5 to 10 s of input
    loss_during: float | None  # since the trial's values arrived


class Trial:
    """The daemon goes back by itself, unless `keep` comes first. Leaving a `with` block only makes that sooner.

    Every call asks the daemon, and so blocks.
    """

    def __init__(self, command: Callable[..., dict[str, Any]], trial_id: int) -> None:
        self._command, self.id = command, trial_id
        self._ended: str | None = None

    @property
    def ended(self) -> str | None:
        """None while it runs. Then "kept", "time", "client", "guard", "freeze", "command", "replaced" or "restart"."""
        self._ask()
        return self._ended

    @property
    def seconds_left(self) -> float:
        return self._ask()["seconds_left"]

    @property
    def result(self) -> TrialResult:
        """So far, or in all once it has ended."""
        reply = self._command("trial", trial=self.id, frame=False)
        return TrialResult(reply["loss_before"], reply["loss_during"])

    def wait(self, timeout: float | None = None) -> bool:
        """Waits until the values have arrived within `max_rate`. False if the trial has ended instead.

        Raises `Unavailable` after `timeout` seconds, if that is given.
        """
        began = monotonic()
        while not self._ask()["arrived"]:
            if self._ended:
                return False
            if timeout is not None and monotonic() - began > timeout:
                raise Unavailable(f"the trial's values have not arrived after {timeout:g} s")
            sleep(_POLL_SECONDS)
        return True

    def keep(self) -> dict[str, Any]:
        """Makes the values the set's own. Raises `Refused`, with the reason "trial_over", if it is too late."""
        done = self._command("keep", True, trial=self.id)
        self._ended = "kept"
        return done

    def end(self) -> str:
        """Goes back now, unless it has ended already. Returns `ended`."""
        self._ended = self._ended or self._command("end_trial", True, trial=self.id)["ended"]
        return self._ended

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            self.end()
        except (Refused, Unavailable) as error:
            log.warning("could not end a trial early, so it ends when its time is up: %s", error)

    def _ask(self) -> dict[str, Any]:
        if self._ended:
            return {"arrived": False, "seconds_left": 0.0}
        reply = self._command("trial", trial=self.id)
        self._ended = reply["ended"]
        return reply
