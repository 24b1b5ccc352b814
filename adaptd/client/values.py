"""One reading of a set's values."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from adaptd.protocol.errors import Invalid
from adaptd.protocol.layout import Layout

# What a gradient echoes of the values that it was computed from: set id, version and stamp.
Basis = tuple[int, int, int]
NO_BASIS = (0, 0, 0)


class UnknownName(Invalid, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Values(Mapping[str, Any]):
    """A set's values at one moment, by name or flat. Nothing in it changes after it is returned.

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

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return self.keys() == other.keys() and all(np.array_equal(self[name], other[name]) for name in self)

    def __repr__(self) -> str:
        named = ", ".join(f"{name}={np.array2string(np.asarray(self[name]), threshold=8)}" for name in self)
        return f"<Values {named}; version {self.version}, {self.mode}{', stale' if self.stale else ''}>"
