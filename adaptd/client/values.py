"""One reading of a set's values."""

from collections.abc import ItemsView, Iterator, KeysView, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from adaptd.client.basis import NO_BASIS, Basis
from adaptd.protocol.errors import Invalid
from adaptd.protocol.layout import Layout

# A layout, all of its values, and those of them that the set was opened with. The two differ once it has gained some.
Vector = tuple[Layout, np.ndarray, np.ndarray]


@dataclass(slots=True)
class Sections:
    """What a frame had beside its values."""

    own: Vector | None = None  # the values to go back to, where the frame's are a trial's
    trial_deadline: int = 0  # a stamp; 0 once the trial has ended
    candidate: Vector | None = None
    candidate_version: int = 0


class UnknownName(Invalid, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class Values:
    """A set's values at one moment, by name or flat. Nothing in it changes after it is returned.

    It reads like a dict, but is no `Mapping`, since `values` is an array here. `dict(p)` makes one.

    values: flat and read-only, in declared order
    version: changes when, and only when, the values do
    age: seconds since the daemon sent them, when they were read
    stale: the daemon has been silent for ten periods (100 ms at least), or has not been reached yet
    mode: "learning", "settling", "frozen", or "fallback" until the daemon is reached
    since_step: seconds since the set last learned; infinite before its first step
    """

    __slots__ = (
        "basis",
        "mode",
        "read_at",
        "sections",
        "sent_at",
        "stale",
        "stepped_at",
        "values",
        "vector",
        "version",
    )

    values: Any
    version: int
    stale: bool
    mode: str
    # The rest is for the client itself. Times are nanoseconds on this process's clock.
    vector: Vector
    sections: Sections | None
    basis: Basis
    read_at: int
    sent_at: float
    stepped_at: float

    def __init__(self, layout: Layout, everything: np.ndarray, values: np.ndarray) -> None:
        """For values that come from no daemon, such as a tuner's. The arguments make up a `Vector`."""
        self.vector, self.values, self.basis = (layout, everything, values), values, NO_BASIS
        self.version, self.stale, self.mode, self.sections = 0, False, "learning", None
        self.read_at = self.sent_at = self.stepped_at = 0

    @property
    def age(self) -> float:
        return (self.read_at - self.sent_at) * 1e-9

    @property
    def since_step(self) -> float:
        return (self.read_at - self.stepped_at) * 1e-9

    @property
    def candidate(self) -> "Values":
        """In shadow, the values that are being learned; otherwise these.

        A shadow set's has a `version` of its own, which changes with every step and command.
        """
        sections = self.sections
        if sections is None or sections.candidate is None:
            return self
        candidate = Values(*sections.candidate)
        candidate.version, candidate.basis = sections.candidate_version, self.basis
        candidate.stale, candidate.mode = self.stale, self.mode
        candidate.read_at, candidate.sent_at, candidate.stepped_at = self.read_at, self.sent_at, self.stepped_at
        return candidate

    def __getitem__(self, name: str) -> Any:
        layout, everything, _ = self.vector
        field = layout.fields.get(name)
        if field is None:
            try:
                field = layout.fields[layout.known(name)]
            except Invalid as error:
                raise UnknownName(str(error), error.reason) from None
        return field.of(everything)

    def __iter__(self) -> Iterator[str]:
        return iter(self.keys())

    def __len__(self) -> int:
        return len(self.keys())

    def __contains__(self, name: Any) -> bool:
        return self.get(name) is not None

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except UnknownName:
            return default

    def keys(self) -> KeysView[str]:
        return self.vector[0].fields.keys()

    def items(self) -> ItemsView[str, Any]:
        layout, everything, _ = self.vector
        return layout.split(everything).items()

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, BY_NAME):
            return NotImplemented
        return self.keys() == other.keys() and all(np.array_equal(self[name], other[name]) for name in self)

    def __repr__(self) -> str:
        named = ", ".join(f"{name}={np.array2string(np.asarray(self[name]), threshold=8)}" for name in self)
        return f"<Values {named}; version {self.version}, {self.mode}{', stale' if self.stale else ''}>"


BY_NAME = (dict, Values, Mapping)  # what gives numbers by name; the cheapest to recognise comes first
