"""Where each named parameter lies in a set's flat vector."""

import math
import re
import unicodedata
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np

from adaptd.protocol.errors import Invalid, Refused, abridged, listing, quoted

_ROWS = (list, tuple)
# NumPy would turn True into 1, and a list with any text in it into an array of text.
_NOT_NUMBERS = {bool: "true or false", np.bool_: "true or false", str: "text", bytes: "text", type(None): "none"}
_DEEPEST = 32
_ITEMS_AT_ONCE = 2**14  # NumPy holds the GIL while it reads a list

_INDEXED = re.compile(r"(.+)\[( *\d{1,9}(?: *, *\d{1,9})* *)\]")


class Field(NamedTuple):
    start: int
    stop: int
    shape: tuple[int, ...]
    unit: str | None

    def of(self, flat: np.ndarray) -> Any:
        """This parameter's part of `flat`, in its shape: a view, or a NumPy scalar."""
        start, stop, shape, _ = self
        if len(shape) > 1:
            return flat[start:stop].reshape(shape)
        return flat[start:stop] if shape else flat[start]


def mismatch(name: str, offered: Field | None, wanted: Field) -> str | None:
    """Why values of one parameter cannot stand in for another's, if they cannot."""
    if offered is None:
        return f"there is no parameter {quoted(name)}"
    if offered.shape != wanted.shape:
        return f"{quoted(name)} has shape {offered.shape}, not {wanted.shape}"
    if offered.unit and wanted.unit and offered.unit != wanted.unit:
        return f"{quoted(name)} is in {quoted(offered.unit)}, not {quoted(wanted.unit)}"
    return None


def canonical(name: str) -> str:
    """Editors and keyboards spell an accented letter in two ways; both must name the same thing."""
    return unicodedata.normalize("NFC", name)


def numbers(value: object, what: str) -> np.ndarray:
    """`value` as an array, provided that it holds nothing but real numbers."""
    try:
        array = np.asarray(value)
    except ValueError:
        raise Invalid(f"{what} has rows of different lengths") from None
    if array.dtype.kind not in "fiu":
        raise Invalid(f"{what} must be a number or an array of numbers, not {quoted(value)}")
    return array


def written_numbers(value: object, what: str) -> np.ndarray:
    """As `numbers`, for a file or a request. It checks the type of every item, which is too slow for a loop."""
    try:
        array = _from_rows(value) if isinstance(value, _ROWS) else value
    except TypeError as error:
        raise Invalid(f"{what} must hold numbers, not {error}") from None
    except ValueError:
        raise Invalid(f"{what} has rows of different lengths") from None
    return numbers(array, what)


def _from_rows(rows: Sequence[Any]) -> np.ndarray:
    """Raises TypeError with the kind of thing that is no number."""
    first, lengths = rows, []
    while isinstance(first, _ROWS) and first:
        lengths.append(len(first))
        first = first[0]
        if len(lengths) > _DEEPEST:
            raise TypeError(f"lists nested more than {_DEEPEST} deep")
    if math.prod(lengths) > _ITEMS_AT_ONCE:
        if len(rows) == 1:
            return _from_rows(rows[0])[None]
        step = max(1, _ITEMS_AT_ONCE // math.prod(lengths[1:]))
        return np.concatenate([_from_rows(rows[start : start + step]) for start in range(0, len(rows), step)])
    level = rows
    for _ in lengths[1:]:
        level = list(chain.from_iterable(row for row in level if isinstance(row, _ROWS)))
    for kind in set(map(type, level)) & _NOT_NUMBERS.keys():
        raise TypeError(_NOT_NUMBERS[kind])
    array = np.asarray(rows)
    if array.dtype == object:
        raise TypeError("tables, dates or integers of more than 64 bits")
    return array


class Layout:
    def __init__(self, params: Iterable[tuple[str, Iterable[int], str | None]]) -> None:
        """`params` holds each one's name, shape and unit, in declared order."""
        self.fields: dict[str, Field] = {}
        self.size = 0
        for name, dimensions, unit in params:
            shape = tuple(dimensions)
            self.fields[name] = Field(self.size, self.size + math.prod(shape), shape, unit)
            self.size = self.fields[name].stop

    def known(self, name: str) -> str:
        """`name` as this layout spells it."""
        spelled = name if name in self.fields else canonical(abridged(name))
        if spelled not in self.fields:
            message = f"no parameter {quoted(name)}; this set has {listing(self.fields)}"
            raise Invalid(message, "unknown_param")
        return spelled

    def elements(self, name: str) -> slice:
        """Where a parameter lies, or a part of one: "friction[1]", "gains[0, 2]", or the row "gains[0]"."""
        found = _INDEXED.fullmatch(canonical(str(name)))
        if canonical(str(name)) in self.fields or not found or found[1] not in self.fields:
            return slice(*self.fields[self.known(name)][:2])
        start, stop, shape, _ = self.fields[found[1]]
        indices = [int(index) for index in found[2].split(",")]
        if len(indices) > len(shape) or any(index >= length for index, length in zip(indices, shape, strict=False)):
            raise Invalid(f"no element {quoted(name)}; {quoted(found[1])} has shape {shape}", "unknown_param")
        for index, length in zip(indices, shape, strict=False):
            width = (stop - start) // length
            start, stop = start + index * width, start + (index + 1) * width
        return slice(start, stop)

    def element_names(self, flags: np.ndarray) -> list[str]:
        """The flagged elements as `elements` takes them, or their parameter's name where all of its are flagged."""
        names = []
        for name, field in self.fields.items():
            own = np.asarray(field.of(flags))
            names += [name] if own.all() else [f"{name}{index}" for index in np.argwhere(own).tolist()]
        return names

    def split(self, flat: np.ndarray) -> dict[str, Any]:
        return {name: field.of(flat) for name, field in self.fields.items()}

    def scatter(self, named: Mapping[str, Any], flat: np.ndarray) -> list[str]:
        """Writes each of `named` to its place in `flat`, and returns their names."""
        names = []
        for given, value in named.items():
            name = given if given in self.fields else self.known(given)
            start, stop, shape, _ = self.fields[name]
            names.append(name)
            if type(value) is float and not shape and flat.itemsize == 8:
                flat[start] = value
                continue
            array = value if type(value) is np.ndarray and value.dtype == flat.dtype else None
            if array is None:
                array = converted(numbers(value, f"parameter {quoted(name)}"), flat.dtype)
            # A transposed matrix has the right size and would be misread.
            if array.size != stop - start or (array.ndim > 1 and len(shape) > 1 and array.shape != shape):
                raise Invalid(f"parameter {quoted(name)} has shape {shape}, not {array.shape}", "wrong_size")
            flat[start:stop] = array.ravel()
        return names

    def gather(self, named: Mapping[str, Any], dtype: np.dtype, required: Iterable[str]) -> np.ndarray:
        """A flat vector from a mapping that has at least the `required` names; zero elsewhere."""
        flat = np.zeros(self.size, dtype)
        given = self.scatter(named, flat)
        if len(set(given)) < len(self.fields) and (missing := [n for n in required if n not in given]):
            raise Invalid(f"a gradient by name needs every parameter; it lacks {listing(missing)}", "wrong_size")
        return flat


def converted(array: np.ndarray, dtype: np.dtype) -> np.ndarray:
    """`array` as contiguous `dtype`. What overflows becomes infinite, and is refused as that."""
    if array.dtype.itemsize <= dtype.itemsize:
        return np.asarray(array, dtype, order="C")
    with np.errstate(over="ignore"):
        return np.asarray(array, dtype, order="C")


def unknown_set(name: str, names: Iterable[str]) -> Refused:
    return Refused(f"no parameter set {quoted(name)}; this daemon has {listing(names)}", "unknown_set")
