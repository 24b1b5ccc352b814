"""Checks the values that a request gives for a set."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from adaptd.daemon.hosting.jobs import SetOnEngine
from adaptd.protocol.errors import Invalid, quoted
from adaptd.protocol.layout import numbers
from adaptd.schema.params import largest_value, require


def checked_values(hosted: SetOnEngine, values: Any) -> tuple[list[str], np.ndarray]:
    """The names that `values` gives, and a flat vector that holds them, provided that they fit."""
    spec, layout = hosted.spec, hosted.spec.layout
    if not isinstance(values, Mapping):
        given = numbers(values, "the values").ravel()
        if given.size != layout.size:
            raise Invalid(f"set {quoted(hosted.name)} has {layout.size} elements, not {given.size}", "wrong_size")
        values = layout.split(given)
    if not values:
        raise Invalid("there are no values to assign")
    flat = np.zeros(layout.size)
    names = layout.scatter(values, flat)
    for name in names:
        part, param = flat[slice(*layout.fields[name][:2])], spec.params[name]
        part = part if param.dimensions else part[0]
        try:
            require(abs(part) <= largest_value(spec.numpy_dtype), f"{{}} is not a finite {spec.dtype}", part)
            for key, word, inside in (("min", "below", np.greater_equal), ("max", "above", np.less_equal)):
                # A float32 value at its bound may lie just outside the bound as written.
                with np.errstate(over="ignore"):
                    rounded = inside(part.astype(spec.dtype), np.asarray(param.flat(key), spec.dtype))
                require(rounded, f"{{}} is {word} {key} {{}}", part, param.flat(key))
        except ValueError as error:
            raise Invalid(f"parameter {quoted(name)}: {error}", "out_of_bounds") from None
    return names, hosted.learner.inside(flat.astype(spec.dtype))
