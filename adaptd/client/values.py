"""One reading of a set's values."""

import math
from collections.abc import ItemsView, Iterator, KeysView, Mapping
from typing import Any

import numpy as np

from adaptd.client.basis import NO_BASIS, Basis
from adaptd.protocol.errors import Invalid
from adaptd.protocol.layout import Field, Layout
from adaptd.protocol.sections import CANDIDATE_TRUSTED, SectionKind, find_section

# A layout, all of its values, and the leading part of those that existed when the set was opened.
Vector = tuple[Layout, np.ndarray, np.ndarray]
# A frame's sections are parsed only on demand. This has the layout map, the frame, and the trust flag to look for:
# TRUSTED, CANDIDATE_TRUSTED, or 0 if the values are not to be trusted whatever the frame says.
Sections = tuple[Any, Any, int]
_CANDIDATE, _TRUST, _STEPS_CLOCK = map(int, (SectionKind.CANDIDATE, SectionKind.TRUST, SectionKind.STEPS_CLOCK))


class UnknownName(Invalid, KeyError):
    def __str__(self) -> str:
        return str(self.args[0])


class _ByName(Mapping[str, Any]):
    """A read-only view, by parameter name, of one entry for each element. `flat` is None if there are none."""

    __slots__ = ("_flag", "_flat", "_layout")

    def __init__(self, layout: Layout, flat: Any, flag: int = 0) -> None:
        self._layout, self._flat, self._flag = layout, flat, flag

    def __iter__(self) -> Iterator[str]:
        return iter(self._layout.fields)

    def __len__(self) -> int:
        return len(self._layout.fields)

    def __bool__(self) -> bool:
        """Raises, since `if p.trusted:` would otherwise always pass."""
        raise TypeError('name a parameter, as in p.trusted["mass"], or ask all(p.trusted.values())')

    def __repr__(self) -> str:
        return repr(dict(self))


class _Trusted(_ByName):
    __slots__ = ()

    def __getitem__(self, name: str) -> bool:
        field = self._layout.fields.get(name) or _field_of(self._layout, name)
        return self._flat is not None and self._flat[field.start] & self._flag != 0


class _Stds(_ByName):
    __slots__ = ()

    def __getitem__(self, name: str) -> Any:
        field = self._layout.fields.get(name) or _field_of(self._layout, name)
        return None if self._flat is None else field.of(self._flat)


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
    sections: Any  # `Sections`, or None if the frame has none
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
        if self.stepped_at > -math.inf and (section := self._section(_STEPS_CLOCK)):
            return section[0] * 1e-9
        return (self.read_at - self.stepped_at) * 1e-9

    @property
    def std(self) -> Mapping[str, Any]:
        """By name, the fit's standard deviation in the parameter's shape; None where the rule knows none."""
        layout, stds = self.vector[0], None
        if section := self._section(_TRUST):
            layout_map, frame, _ = self.sections
            # Stale values can be from before a restart that changed the layout.
            if layout_map.layout is layout or layout_map.layout.fields == layout.fields:
                stds = layout_map.vector(frame, section[1])[1]
        return _Stds(layout, stds)

    @property
    def trusted(self) -> Mapping[str, bool]:
        """By name, whether the value is surely within its `tolerance` of the truth."""
        if not self.stale and (section := self._section(_TRUST)):
            layout_map, frame, flag = self.sections
            if flag:
                return _Trusted(self.vector[0], layout_map.trust_flags(frame, section[1]), flag)
        return _Trusted(self.vector[0], None)

    @property
    def candidate(self) -> "Values":
        """In shadow, the values that are being learned; otherwise these.

        A shadow set's has a `version` of its own, which changes with every step and command.
        """
        section = self._section(_CANDIDATE)
        if section is None or self.sections[2] == CANDIDATE_TRUSTED:
            return self
        (layout_map, frame, _), candidate = self.sections, object.__new__(Values)
        candidate.vector = vector = layout_map.vector(frame, section[1])
        candidate.values, candidate.version, candidate.basis = vector[2], section[0], self.basis
        candidate.stale, candidate.mode = self.stale, self.mode
        candidate.read_at, candidate.sent_at, candidate.stepped_at = self.read_at, self.sent_at, self.stepped_at
        candidate.sections = layout_map, frame, CANDIDATE_TRUSTED
        return candidate

    def _section(self, kind: int) -> tuple[int, int] | None:
        sections = self.sections
        return sections and find_section(sections[1], sections[0].sections_start, kind)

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
