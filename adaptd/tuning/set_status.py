"""What a search needs to know of a set on a daemon."""

from typing import NamedTuple

import numpy as np

from adaptd.client.managing import Managing
from adaptd.protocol.errors import Invalid, Refused, quoted
from adaptd.schema.sets import SetSpec
from adaptd.tuning.search.space import Space, per_element

_SHAPING = ("min", "max", "std", "log")  # the settings that a search's coordinates depend on


class SetStatus(NamedTuple):
    spec: SetSpec
    values: np.ndarray  # where the set is, or is on its way to
    frozen: np.ndarray  # for each element
    tripped: bool  # whether the guard has frozen it
    on_trial: bool  # `values` are then the trial's, and will go back

    @classmethod
    def of(cls, managed: Managing) -> "SetStatus":
        spec, status = SetSpec.check(managed.spec()), managed.status(full=True)
        if status["params"].keys() != spec.params.keys():
            raise Invalid(f"set {quoted(managed.name)} has other parameters now; open it again", "layout_changed")
        values, frozen = np.zeros(spec.layout.size, spec.numpy_dtype), np.zeros(spec.layout.size, bool)
        for name, (start, stop, _, _) in spec.layout.fields.items():
            param = status["params"][name]
            values[start:stop] = np.ravel(param["estimate"])
            frozen[start:stop][slice(None) if param["frozen"] else param["frozen_elements"]] = True
        return cls(spec, values, frozen, bool(status["guard"] and status["guard"]["tripped"]), bool(status["trial"]))

    def require_no_trial(self, name: str) -> None:
        if self.on_trial:
            raise Refused(f"set {quoted(name)} is on trial; keep that trial or let it end first", "on_trial")

    def space(self) -> Space:
        space = Space(self.spec, self.values, self.frozen)
        if not space.size:
            raise Invalid("there is nothing to tune: every element is frozen, or has min equal to max")
        return space

    def limits(self) -> bytes:
        """The frozen elements and the settings that shape the search, as bytes that can be compared."""
        return b"".join(part.tobytes() for part in (self.frozen, *(per_element(self.spec, key) for key in _SHAPING)))
