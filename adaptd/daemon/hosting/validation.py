"""Checks the values that a request gives for a set."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from adaptd.daemon.hosting.jobs import SetOnEngine
from adaptd.protocol.errors import Invalid, quoted
from adaptd.protocol.layout import numbers
from adaptd.schema.params import largest_value, require
from adaptd.schema.sets import SetSpec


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
    flat, bounds = np.zeros(layout.size, spec.numpy_dtype), dict(zip(spec.params, hosted.learner.bounds, strict=True))
    names = layout.scatter(values, flat)
    for name, given in zip(names, values.values(), strict=True):
        part, (low, high) = flat[slice(*layout.fields[name][:2])], bounds[name]
        if not _all_inside(part, low, high):
            _require_within_rounding(spec, name, np.ravel(given).astype(float))
            np.clip(part, low, high, out=part)
    return names, flat


def _all_inside(part: np.ndarray, low: Any, high: Any) -> bool:
    """False for NaN. A bound that is one number needs no array of comparisons."""
    return bool(
        ((part >= low).all() if np.ndim(low) else part.min() >= low)
        and ((part <= high).all() if np.ndim(high) else part.max() <= high)
    )


def _require_within_rounding(spec: SetSpec, name: str, given: np.ndarray) -> None:
    """Compares in the set's dtype, since a float32 value at its bound may lie just outside the bound as written."""
    param = spec.params[name]
    part = given if param.dimensions else given[0]
    try:
        require(abs(part) <= largest_value(spec.numpy_dtype), f"{{}} is not a finite {spec.dtype}", part)
        for key, word, inside in (("min", "below", np.greater_equal), ("max", "above", np.less_equal)):
            with np.errstate(over="ignore"):
                rounded = inside(part.astype(spec.dtype), np.asarray(param.flat(key), spec.dtype))
            require(rounded, f"{{}} is {word} {key} {{}}", part, param.flat(key))
    except ValueError as error:
        raise Invalid(f"parameter {quoted(name)}: {error}", "out_of_bounds") from None
