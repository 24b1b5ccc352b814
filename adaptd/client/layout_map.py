"""How a set that a program has opened maps onto the daemon's present one.

An opened set keeps the order that it was opened with, whatever a restarted daemon declares. So a flat vector
never changes its meaning under a running controller.
"""

from typing import Any

import numpy as np

from adaptd.client.ramp import Envelope
from adaptd.client.values import BY_NAME, Vector
from adaptd.protocol.errors import Invalid, Refused, quoted
from adaptd.protocol.frames import OUTPUT_BYTES
from adaptd.protocol.layout import Layout, canonical, converted, mismatch, numbers
from adaptd.protocol.sections import ALIGNMENT

_from_buffer = np.frombuffer


def fallback_vector(fallback: object) -> Vector:
    """Checks a user's fallback. A flat one, without names, gets a layout without fields."""
    named = fallback if isinstance(fallback, BY_NAME) else {}
    arrays = {canonical(name): numbers(named[name], f"fallback {quoted(name)}") for name in named}
    layout = Layout((name, array.shape, None) for name, array in arrays.items())
    flat = layout.gather(arrays, np.dtype(float), ()) if arrays else numbers(fallback, "the fallback").ravel()
    if not flat.size or not np.isfinite(flat).all():
        raise Invalid("a fallback must hold finite numbers")
    layout.size, flat = flat.size, flat.astype(float)
    flat.flags.writeable = False
    return layout, flat, flat


class LayoutMap:
    def __init__(self, description: dict[str, Any], opened: Layout | None = None) -> None:
        """`description` is the daemon's reply to `open`. Raises `Refused` unless it has all that `opened` has."""
        params = {param["name"]: param for param in description["params"]}
        self.set_id, self._revision = description["set_id"], _revision(description)
        self.dtype = np.dtype(description["dtype"])
        daemons = Layout((name, param["shape"], param["unit"]) for name, param in params.items())
        self._daemons_fields, self._one = daemons.fields, np.ones(1, self.dtype).tobytes()
        if opened:
            _check_fits(description["set"], opened, daemons)
        # A parameter that was opened without a unit takes the daemon's, which later daemons must then keep.
        known = opened.fields if opened and opened.fields else daemons.fields
        self.opened = Layout((name, field.shape, field.unit or params[name]["unit"]) for name, field in known.items())
        names = [*self.opened.fields, *(name for name in params if name not in self.opened.fields)]
        self.layout = Layout((name, params[name]["shape"], params[name]["unit"]) for name in names)
        self.size, self.opened_size = self.layout.size, self.opened.size
        self.targets = description.get("outputs", 1)  # in each row of an observation
        self.features = self.size // self.targets
        self.frame_bytes = OUTPUT_BYTES + self.size * self.dtype.itemsize  # without sections
        self.sections_start = self.frame_bytes + -self.frame_bytes % ALIGNMENT

        # Where each element here lies in the daemon's vector; None in the usual case that the two agree.
        self.places: np.ndarray | None = None
        if list(self.opened.fields) != list(params):
            self.places = np.concatenate([np.arange(*daemons.fields[name][:2]) for name in names])

        self.envelope = Envelope.of(description, self.layout)

    def describes(self, description: dict[str, Any]) -> bool:
        return _revision(description) == self._revision

    def vector(self, frame: Any, offset: int = OUTPUT_BYTES) -> Vector:
        """The values in a frame, or those of its section at `offset`."""
        values = _from_buffer(frame, self.dtype, self.size, offset)
        if self.places is None:
            return self.layout, values, values
        values = values[self.places]
        values.flags.writeable = False
        return self.layout, values, values[: self.opened_size]

    def trust_flags(self, frame: Any, offset: int) -> Any:
        """Each element's byte of flags, from the trust section whose content is at `offset`."""
        flags = memoryview(frame)[offset + self.size * self.dtype.itemsize :]
        return flags if self.places is None else _from_buffer(flags, np.uint8)[self.places].data

    def marks(self, names: tuple[str, ...]) -> bytes:
        """A vector in the daemon's type and order: 1 for each element of these parameters, and otherwise 0.

        No names stand for all. It is built without NumPy, whose code is out of the cache for so rare a call.
        """
        if not names:
            return self._one * self.size
        width = len(self._one)
        marks = bytearray(width * self.size)
        for name in names:
            if not isinstance(name, str):
                raise Invalid(f"give each parameter's name as an argument of its own, not {quoted(name)}")
            start, stop, _, _ = self._daemons_fields[self.layout.known(name)]
            marks[width * start : width * stop] = self._one * (stop - start)
        return bytes(marks)

    def gradient(self, gradient: Any) -> np.ndarray:
        """Flat, in the daemon's type and order. One of the wrong size stays so, for the daemon to refuse."""
        if isinstance(gradient, BY_NAME):
            named: Any = gradient
            return self._in_daemons_order(self.layout.gather(named, self.dtype, self.opened.fields))
        flat = converted(numbers(gradient, "the gradient"), self.dtype).ravel()
        if flat.size == self.opened_size:
            return self._in_daemons_order(flat)
        return np.zeros(1 if self.size > 1 else 2, self.dtype)

    def regressor(self, regressor: Any) -> Any:
        if self.places is None:
            return regressor
        rows = numbers(regressor, "the regressor")
        if self.size != self.opened_size or rows.shape[-1:] != (self.size,):
            raise Invalid(f"the regressor needs a column for each of the set's {self.size} elements", "wrong_size")
        return self._in_daemons_order(rows)

    def _in_daemons_order(self, array: np.ndarray) -> np.ndarray:
        if self.places is None:
            return array
        ordered = np.zeros((*array.shape[:-1], self.size), self.dtype)
        ordered[..., self.places[: array.shape[-1]]] = array
        return ordered


def _revision(description: dict[str, Any]) -> tuple:
    return tuple(description.get(key) for key in ("set_id", "revision", "freeze_revision"))


def _check_fits(name: str, opened: Layout, daemons: Layout) -> None:
    def refuse(what: str) -> Refused:
        return Refused(f"set {quoted(name)} no longer fits this program: {what}; open it again", "layout_changed")

    if not opened.fields and opened.size != daemons.size:
        raise refuse(f"it has {daemons.size} elements, not {opened.size}")
    for param, field in opened.fields.items():
        if problem := mismatch(param, daemons.fields.get(param), field):
            raise refuse(problem)
