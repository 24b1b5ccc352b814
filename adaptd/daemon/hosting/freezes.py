"""When each element was last frozen.

A client that is catching up with the daemon's values within `max_rate` must stop at a freeze too. These times tell it
that there has been one.
"""

import time
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from adaptd.daemon.hosting.hosted import HostedSet
from adaptd.daemon.hosting.registry import Registry
from adaptd.protocol.layout import canonical


@dataclass
class Freezes:
    """`stamps` has one time for each frozen parameter, or one for each element. A resume or a move removes it."""

    stamps: dict[str, Any] = field(default_factory=dict)
    revision: int = 0


_by_set: WeakKeyDictionary[HostedSet, Freezes] = WeakKeyDictionary()


def freezes_of(hosted: HostedSet) -> Freezes:
    return _by_set.setdefault(hosted, Freezes())


def note_command(registry: Registry, hosted: HostedSet, op: str, names: Iterable[str]) -> None:
    """Updates the times after a command that froze, resumed or moved the parameters in `names` (none means all)."""
    freezes, fields, now = freezes_of(hosted), hosted.spec.layout.fields, float(time.monotonic_ns())
    if op != "freeze" and not freezes.stamps:
        return
    named = {canonical(name) for name in names} or fields.keys()
    for name in named & fields.keys():
        if op == "freeze":
            freezes.stamps[name] = now
        else:
            freezes.stamps.pop(name, None)
    if in_part := {name.rpartition("[")[0] for name in named - fields.keys()} & fields.keys():
        frozen = hosted.frozen_elements()
        for name in in_part:
            stamps = now if op == "freeze" else freezes.stamps.get(name, 0.0)
            freezes.stamps[name] = np.where(frozen[fields[name].start : fields[name].stop], stamps, 0.0)
    freezes.revision += 1
    registry.generation += 1
