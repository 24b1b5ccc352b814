"""One reading of a set's values."""

from collections.abc import ItemsView, Iterator, KeysView, Mapping
from typing import Any

import numpy as np

from adaptd.protocol.errors import Invalid
from adaptd.protocol.layout import Layout

# What a gradient echoes of the values that it was computed from: set id, version and stamp.
Basis = tuple[int, int, int]
NO_BASIS = (0, 0, 0)
UNPUBLISHED_VERSION = -1  # never the daemon's, so it judges the gradient by its stamp
OUTDATED_STAMP = 0  # predates every command, so the daemon refuses the gradient


def lagging_basis(newest: Basis, lag: float, most_lag: float) -> Basis:
    """Values that are catching up count as being older by the nanoseconds that they still need.

    Past `most_lag`, their gradients would wind the estimate up.
    """
    set_id, _, stamp = newest
    return set_id, UNPUBLISHED_VERSION, int(max(stamp - lag, OUTDATED_STAMP)) if lag <= most_lag else OUTDATED_STAMP


class UnknownName(Invalid, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Values:
    """A set's values at one moment, by name or flat. Nothing in it changes after it is returned.

    It reads like a dict, but is no `Mapping`, since `values` is an array here. `dict(p)` makes one.

    values: flat and read-only, in declared order
    version: changes when, and only when, the values do
    age: seconds since the daemon sent them
    stale: the daemon has been silent for ten periods (100 ms at least), or has not been reached yet
    mode: "learning", "settling", "frozen", or "fallback" until the daemon is reached
    since_step: seconds since the set last learned; infinite before its first step
    """

    __slots__ = ("_all", "_layout", "age", "basis", "mode", "since_step", "stale", "values", "version")

    def __init__(
        self,
        layout: Layout,
        everything: np.ndarray,
        values: np.ndarray,
        version: int = 0,
        age: float = 0.0,
        stale: bool = False,
        mode: str = "learning",
        since_step: float = 0.0,
        basis: Basis = NO_BASIS,
    ) -> None:
        """`everything` is `values` followed by any parameters that the set has gained since it was opened."""
        self._layout = layout
        self._all = everything
        self.values: Any = values
        self.version = version
        self.age = age
        self.stale = stale
        self.mode = mode
        self.since_step = since_step
        self.basis = basis

    def __getitem__(self, name: str) -> Any:
        field = self._layout.fields.get(name)
        if field is None:
            try:
                field = self._layout.fields[self._layout.known(name)]
            except Invalid as error:
                raise UnknownName(str(error), error.reason) from None
        return field.of(self._all)

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout.fields)

    def __len__(self) -> int:
        return len(self._layout.fields)

    def __contains__(self, name: Any) -> bool:
        return self.get(name) is not None

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except UnknownName:
            return default

    def keys(self) -> KeysView[str]:
        return self._layout.fields.keys()

    def items(self) -> ItemsView[str, Any]:
        return self._layout.split(self._all).items()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BY_NAME):
            return NotImplemented
        return self.keys() == other.keys() and all(np.array_equal(self[name], other[name]) for name in self)

    def __repr__(self) -> str:
        named = ", ".join(f"{name}={np.array2string(np.asarray(self[name]), threshold=8)}" for name in self)
        return f"<Values {named}; version {self.version}, {self.mode}{', stale' if self.stale else ''}>"


BY_NAME = (dict, Values, Mapping)  # what gives numbers by name; the cheapest to recognise comes first
