"""One reading of a set's values."""

import math
from collections.abc import Callable, ItemsView, Iterator, KeysView, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from adaptd.client.basis import NO_BASIS, Basis
from adaptd.protocol.errors import Invalid
from adaptd.protocol.layout import Field, Layout
from adaptd.protocol.sections import CANDIDATE_TRUSTED, SectionKind

# A layout, all of its values, and those of them that the set was opened with. The two differ once it has gained some.
Vector = tuple[Layout, np.ndarray, np.ndarray]
# A layout map, a frame whose sections it reads on demand, and the trust flag that applies to the values shown, or 0.
Extras = tuple[Any, Any, int]
_TRUST, _STEPS_CLOCK = int(SectionKind.TRUST), int(SectionKind.STEPS_CLOCK)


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


class ByName(Mapping[str, Any]):
    """Something of each parameter, which is looked up only when it is asked for."""

    __slots__ = ("_look_up", "_values")

    def __init__(self, values: "Values", look_up: Callable[[Field], Any]) -> None:
        self._values, self._look_up = values, look_up

    def __getitem__(self, name: str) -> Any:
        layout = self._values.vector[0]
        return self._look_up(layout.fields.get(name) or _field_of(layout, name))

    def __iter__(self) -> Iterator[str]:
        return iter(self._values)

    def __len__(self) -> int:
        return len(self._values)

    def __bool__(self) -> bool:
        """Or `if p.trusted:` would always pass."""
        raise TypeError('name a parameter, as in p.trusted["mass"], or ask all(p.trusted.values())')

    def __repr__(self) -> str:
        return repr(dict(self))


def _field_of(layout: Layout, name: str) -> Field:
    try:
        return layout.fields[layout.known(name)]
    except Invalid as error:
        raise UnknownName(str(error), error.reason) from None


class Values:
    """A set's values at one moment, by name or flat. Nothing in it changes after it is returned.

    It reads like a dict, but is no `Mapping`, since `values` is an array here. `dict(p)` makes one.

    values: flat and read-only, in declared order
    version: changes when, and only when, the values do
    age: seconds since the daemon sent them, when they were read
    stale: the daemon has been silent for ten periods (100 ms at least), or has not been reached yet
    mode: "learning", "settling", "frozen", or "fallback" until the daemon is reached
    since_step: seconds since the set last learned, simulated ones on the steps clock; infinite before its first step
    """

    __slots__ = (
        "basis",
        "extras",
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
    extras: Extras | None
    basis: Basis
    read_at: int
    sent_at: float
    stepped_at: float

    def __init__(self, layout: Layout, everything: np.ndarray, values: np.ndarray) -> None:
        """For values that come from no daemon, such as a tuner's. The arguments make up a `Vector`."""
        self.vector, self.values, self.basis = (layout, everything, values), values, NO_BASIS
        self.version, self.stale, self.mode, self.sections = 0, False, "learning", None
        self.read_at = self.sent_at = self.stepped_at = 0
        self.extras = None

    @property
    def age(self) -> float:
        return (self.read_at - self.sent_at) * 1e-9

    @property
    def since_step(self) -> float:
        extras = self.extras
        if extras and self.stepped_at > -math.inf and (section := extras[0].section(extras[1], _STEPS_CLOCK)):
            return section[0] * 1e-9
        return (self.read_at - self.stepped_at) * 1e-9

    @property
    def std(self) -> Mapping[str, Any]:
        """By name, the fit's standard deviation in the parameter's shape; None where the rule knows none."""
        return ByName(self, self._std_of)

    @property
    def trusted(self) -> Mapping[str, bool]:
        """By name, whether the value is surely within its `tolerance` of the truth."""
        return ByName(self, self._is_trusted)

    def _std_of(self, field: Field) -> Any:
        extras = self.extras
        if extras and (section := extras[0].section(extras[1], _TRUST)):
            layout, stds, _ = extras[0].vector(extras[1], section[1])
            # Stale values can be from before a restart that changed the layout.
            return field.of(stds) if layout is self.vector[0] or layout.fields == self.vector[0].fields else None
        return None

    def _is_trusted(self, field: Field) -> bool:
        extras = self.extras
        if extras and extras[2] and not self.stale and (section := extras[0].section(extras[1], _TRUST)):
            return extras[0].trust_flags(extras[1], section[1], field.start) & extras[2] != 0
        return False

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
        candidate.extras = self.extras and (*self.extras[:2], CANDIDATE_TRUSTED)
        return candidate

    def __getitem__(self, name: str) -> Any:
        layout, everything, _ = self.vector
        return (layout.fields.get(name) or _field_of(layout, name)).of(everything)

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
