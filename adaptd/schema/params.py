"""The settings of one named parameter."""

import math
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import Self

from adaptd.protocol.limits import MAX_DIMENSIONS, MAX_ELEMENTS
from adaptd.schema.checked import Checked, NotNegative, Numbers, PositiveCount

SCALE_RANGE = (1e-12, 1e12)
STD_RANGE = (1e-30, 1e30)
_FLAT_PRIOR = 1e4  # times scale


def _as_list(shape: object) -> object:
    return list(shape) if isinstance(shape, tuple) else [shape] if isinstance(shape, int) else shape


class AlarmSpec(Checked):
    """The range that a healthy machine's value stays in. Leaving it raises a finding, and stops nothing."""

    min: Numbers | None = None
    max: Numbers | None = None

    def flat(self) -> tuple[Any, Any]:
        """`min` and `max`, each a float or a flat array, and infinite where it is left out."""
        low, high = -math.inf if self.min is None else self.min, math.inf if self.max is None else self.max
        return np.ravel(low) if np.ndim(low) else low, np.ravel(high) if np.ndim(high) else high

    @model_validator(mode="after")
    def _has_a_limit(self) -> Self:
        if self.min is None and self.max is None:
            raise ValueError('needs "min", "max" or both')
        return self


class ParamSpec(Checked):
    init: Numbers
    min: Numbers
    max: Numbers
    shape: Annotated[list[PositiveCount], BeforeValidator(_as_list)] | None = None
    scale: Numbers = 1.0
    max_rate: Numbers = math.inf
    std: Numbers | None = None
    drift: Numbers | None = None
    alarm: AlarmSpec | None = None
    tolerance: Numbers | None = None
    log: bool = False
    dead_zone: NotNegative | None = None
    persist: bool = True
    unit: Annotated[str, Field(max_length=64)] | None = None

    @property
    def dimensions(self) -> tuple[int, ...]:
        return np.shape(self.init) if self.shape is None else tuple(self.shape)

    @property
    def size(self) -> int:
        return math.prod(self.dimensions)

    def flat(self, key: str) -> Any:
        """One of PER_ELEMENT: a float, a flat array with one number for each element, or None if it is not given."""
        value = getattr(self, key)
        return value.ravel() if isinstance(value, np.ndarray) else value

    @property
    def span(self) -> Any:
        """Each element's range, or four times `scale` where it has none. With `log`, of its logarithm."""
        low, high = (np.log(self.flat(key)) if self.log else self.flat(key) for key in ("min", "max"))
        with np.errstate(over="ignore"):
            width = np.subtract(high, low)
        return np.where((width > 0) & (width < STD_RANGE[1]), width, 4 * self.flat("scale"))

    def prior_std(self, screen: bool) -> Any:
        """`std`, or its default. With `screen = false` that is a nearly flat prior, as in textbook least squares."""
        if self.std is not None:
            return self.flat("std")
        return np.maximum(self.span / 4, STD_RANGE[0]) if screen else _FLAT_PRIOR * self.flat("scale")

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.size > MAX_ELEMENTS or len(self.dimensions) > MAX_DIMENSIONS:
            limit = f"{MAX_ELEMENTS:,} elements in {MAX_DIMENSIONS} dimensions"
            raise ValueError(f"shape {self.dimensions} is past the limit of {limit}")
        given = {key: getattr(self, key) for key in PER_ELEMENT}
        given |= {f"alarm.{key}": limit for key, limit in self.alarm or ()}
        for key, numbers in given.items():
            if (shape := np.shape(numbers)) not in ((), self.dimensions, (self.size,)):
                raise ValueError(f"{key} has shape {shape}, but the parameter has shape {self.dimensions}")
        init, low, high, scale, max_rate = map(self.flat, ("init", "min", "max", "scale", "max_rate"))
        require(np.isfinite(init), "init {} is not finite", init)
        require(low <= high, "min {} is above max {}", low, high)
        require(init >= low, "init {} is below min {}", init, low)
        require(init <= high, "init {} is above max {}", init, high)
        in_range = (scale >= SCALE_RANGE[0]) & (scale <= SCALE_RANGE[1])
        require(in_range, "scale {} must be between {} and {}", scale, *SCALE_RANGE)
        require(max_rate > 0, "max_rate {} must be above 0; freeze a parameter to hold it still", max_rate)
        if (std := self.flat("std")) is not None:
            require((std >= STD_RANGE[0]) & (std <= STD_RANGE[1]), "std {} must be between {} and {}", std, *STD_RANGE)
        if (drift := self.flat("drift")) is not None:
            require((drift >= 0) & (drift <= STD_RANGE[1]), "drift {} must be between 0 and {}", drift, STD_RANGE[1])
        if self.alarm:
            require(np.less_equal(*self.alarm.flat()), "alarm.min {} is above alarm.max {}", *self.alarm.flat())
        if (tolerance := self.flat("tolerance")) is not None:
            require((tolerance > 0) & np.isfinite(tolerance), "tolerance {} must be above 0, and finite", tolerance)
        if self.log:
            require(low >= STD_RANGE[0], "min {} must be above 0, and {} at least, with log = true", low, STD_RANGE[0])
        if self.unit is not None and not self.unit.isprintable():
            raise ValueError("unit must be printable text")
        return self


# The settings that take one number, or one for each element.
PER_ELEMENT = tuple(key for key, kind in ParamSpec.__annotations__.items() if kind in (Numbers, Numbers | None))


def require(holds: Any, complaint: str, *values: Any) -> None:
    """Raises ValueError with the `values` of the first element for which `holds` is false."""
    if holds is True or np.all(holds):
        return
    first = int(np.argmin(holds))
    shown = [float(value[first] if np.ndim(value) else value) for value in values]
    raise ValueError(complaint.format(*shown) + (f" (element {first})" if np.ndim(holds) else ""))


def largest_value(dtype: np.dtype) -> np.float64:
    """What stands in for an infinite bound: the difference of two values must not overflow."""
    return np.float64(np.finfo(dtype).max) / 4  # a Python float would be cast to float32 beside such an array


def resolution(param: ParamSpec, dtype: np.dtype) -> Any:
    """The gap between neighbouring values of `dtype` at the far end of the parameter's range."""
    ends = [np.abs(param.flat(key)) for key in ("init", "min", "max")]
    init, low, high = (np.where(end <= largest_value(dtype), end, 0.0) for end in ends)
    return np.spacing(np.maximum(init, np.maximum(low, high)).astype(dtype)).astype(float)
