"""The set that `adaptd tune` moves, on a running daemon or on its own."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from adaptd.client import Client, connect
from adaptd.daemon.changes import differences, shown
from adaptd.protocol.errors import AdaptdError, Refused, quoted
from adaptd.protocol.sets import SetSpec
from adaptd.tuning.pairs import Region
from adaptd.tuning.tuner import current, flat_values, layout_of, step_late

log = logging.getLogger("adaptd")


class TunedSet:
    def __init__(self, client: Client, name: str, spec: SetSpec, sigma: float) -> None:
        """A set that the daemon has already is taken as it is. Otherwise it is made from `spec`."""
        self.is_new = name not in client.sets()
        self.opened = client.create(name, spec.table()) if self.is_new else client.open(name)
        self._sigma, self._at = sigma, current(self.opened)
        self.layout = layout_of(self._at)
        if _shapes(self.layout.fields) != _shapes(spec.layout.fields):
            raise AdaptdError(f"the daemon's set {quoted(name)} has other parameters than the config's; try --own")
        if edit := next(differences(self.opened.spec(), spec.table()), None):
            where, theirs, ours = ".".join(edit[0]), shown(edit[1]), shown(edit[2])
            log.warning("the daemon's settings apply, and its %s is %s, not the config's %s", where, theirs, ours)
        self._accepted: int | None = None
        self.region = self._look()

    def read(self) -> np.ndarray:
        """The values that the next step starts from."""
        self._at = current(self.opened)
        while self._at.mode == "settling":
            self._at = self.opened.wait()
        return flat_values(self._at, self.layout)

    def step(self, gradient: np.ndarray, loss: float) -> None:
        self.region = self._look()
        try:
            step_late(self.opened, self.layout.split(gradient), loss, self._at)
        except Refused as refusal:
            if refusal.reason not in ("outdated", "settling", "stale", "unknown_set", "non_finite", "too_large"):
                raise
            log.warning("a step is left out: %s", refusal)
        else:
            self._accepted = (self._accepted or 0) + 1

    def go_to(self, values: np.ndarray) -> None:
        if not np.array_equal(self.read(), values):
            self._look()
            self.opened.assign(self.layout.split(values))
            self.read()

    def _look(self) -> Region:
        status, name = self.opened.status(full=True), quoted(self.opened.name)
        if status["mode"] == "frozen":
            why = f" by its guard, as {status['guard']['reason']}" if (status["guard"] or {}).get("tripped") else ""
            raise AdaptdError(f"set {name} is frozen{why}; resume it, and run this command again")
        if self._accepted is not None and status["accepted"] > self._accepted:
            raise AdaptdError(f"another program, perhaps a robot's, is feeding set {name}; tune a copy with --own")
        self._accepted = status["accepted"]
        return Region.of(self.layout, status, self._sigma)


def _shapes(fields: dict) -> list[tuple[str, tuple[int, ...]]]:
    return [(name, field.shape) for name, field in fields.items()]


def offline(spec: SetSpec) -> SetSpec:
    """For a daemon that no robot reads. What a wall-clock set does per second would make each run differ."""
    if spec.clock == "steps":
        return spec
    table = spec.table()
    table.update(clock="steps", leak=0.0, guard=None)
    for param in table["params"].values():
        del param["max_rate"]
    return SetSpec.check(table)


@contextmanager
def own_daemon(state: Path, name: str) -> Iterator[Client]:
    """Without the set: a resumed run builds it again from the journal, which a kill cannot leave half a step off."""
    from adaptd.daemon import Daemon

    with Daemon(None, state=state) as daemon, connect(daemon.endpoint, timeout=60.0) as client:
        if name in client.sets():
            client.delete(name)
        yield client
