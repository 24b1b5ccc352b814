"""Checks the values that a request gives for a set."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from adaptd.daemon.hosting.jobs import SetOnEngine
from adaptd.protocol.errors import Invalid, quoted
from adaptd.protocol.layout import converted, numbers
from adaptd.schema.params import largest_value, require
from adaptd.schema.sets import SetSpec


def checked_values(hosted: SetOnEngine, values: Any) -> tuple[list[str], np.ndarray]:
    """The names that `values` gives, and a flat vector that holds them, provided that they fit.

    That may be `values` itself, since a copy takes milliseconds in a large set.
    """
    spec, layout = hosted.spec, hosted.spec.layout
    if isinstance(values, Mapping):
        if not values:
            raise Invalid("there are no values to assign")
        flat = np.zeros(layout.size, spec.numpy_dtype)
        names = layout.scatter(values, flat)
    else:
        given = numbers(values, "the values").ravel()
        if given.size != layout.size:
            raise Invalid(f"set {quoted(hosted.name)} has {layout.size} elements, not {given.size}", "wrong_size")
        flat, values = np.require(converted(given, spec.numpy_dtype), requirements="A"), layout.split(given)
        names = list(values)
    bounds, needs_rounding = dict(zip(spec.params, hosted.learner.bounds, strict=True)), False
    for name, given in zip(names, values.values(), strict=True):
        if not _all_inside(flat[slice(*layout.fields[name][:2])], *bounds[name]):
            _require_within_rounding(spec, name, np.ravel(given).astype(float))
            needs_rounding = True
    return names, hosted.learner.inside(flat.copy()) if needs_rounding else flat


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
