"""What `adaptd tune` does with a daemon. It reads the set, and never moves it."""

import logging
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np

from adaptd.client import Client, OpenedSet, connect
from adaptd.protocol.errors import AdaptdError, quoted
from adaptd.schema.changes import differences, shown
from adaptd.schema.sets import SetSpec
from adaptd.tuning.search.space import Space
from adaptd.tuning.set_status import SetStatus

log = logging.getLogger("adaptd")


@contextmanager
def own_daemon(state: Path, name: str) -> Iterator[Client]:
    """Embeds a daemon, and deletes the set from it, since an earlier run may have made that from another config."""
    from adaptd.daemon import Daemon

    with Daemon(None, state=state) as daemon, connect(daemon.endpoint, timeout=60.0) as client:
        if name in client.sets():
            client.delete(name)
        yield client


def tunable_status(client: Client, name: str, spec: SetSpec) -> SetStatus:
    """Creates the set from `spec` if the daemon lacks it, and raises if the daemon's set cannot be tuned."""
    if name not in client.sets():
        client.request("create", set=name, spec=spec.table())
    status = SetStatus.of(client.manage(name))
    theirs, ours = ([(key, field.shape) for key, field in s.layout.fields.items()] for s in (status.spec, spec))
    if theirs != ours:
        raise AdaptdError(f"the daemon's set {quoted(name)} has other parameters than the config's; try --own")
    status.require_no_trial(name)
    if status.frozen.all():
        why = " by its guard" if status.tripped else ""
        raise AdaptdError(f"set {quoted(name)} is frozen{why}; resume it, or tune the config's set with --own")
    if edit := next(differences(status.spec.table(), spec.table()), None):
        where, has, wanted = ".".join(edit[0]), shown(edit[1]), shown(edit[2])
        log.warning("the daemon's settings apply, and its %s is %s, not the config's %s", where, has, wanted)
    return status


def progress_set(name: str) -> str:
    return f"{name}.tuning"


@contextmanager
def shown_in_monitors(client: Client, name: str, space: Space) -> Iterator[Callable[[np.ndarray, float], None]]:
    """Yields a function that shows values and their cost in a set of their own, which lasts as long as the run."""
    params = {
        key: {"init": np.zeros(field.shape), "min": -math.inf, "max": math.inf, "unit": field.unit}
        for key, field in space.layout.fields.items()
    }
    # It is moved by SGD steps, since each `assign` would add a line to the history.
    table = {
        "rate_hz": 10,
        "clock": "steps",
        "persist": False,
        "screen": False,
        "optimizer": {"name": "sgd", "lr": 1.0},
    }
    opened: OpenedSet | None = None

    def show(values: np.ndarray, cost: float) -> None:
        nonlocal opened
        if opened:
            try:
                opened.step(opened.latest().values - values, cost)
            except AdaptdError as error:
                log.warning("progress no longer shows in the monitors: %s", error)
                opened = None

    try:
        opened = client.create(progress_set(name), {**table, "params": params})
    except AdaptdError as error:
        log.warning("progress will not show in the monitors: %s", error)
    is_ours = opened is not None
    try:
        show(space.start, math.nan)
        yield show
    finally:
        if is_ours:
            with suppress(AdaptdError):
                client.delete(progress_set(name))
