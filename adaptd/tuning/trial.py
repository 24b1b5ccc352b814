"""What a rollout is given, and what it gives back."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from adaptd.client import Values
from adaptd.protocol.errors import Invalid, quoted
from adaptd.protocol.layout import Layout, numbers


class Trial(Values):
    """Values to try, read as `latest()`'s are. It can be pickled, and a copy can be told.

    seed: for the simulator; trials that are compared with each other have the same
    number: counts a tuner's trials from 0
    """

    __slots__ = ("number", "owner", "seed")

    def __init__(self, layout: Layout, values: np.ndarray, seed: int, number: int = 0, owner: str = "") -> None:
        values.flags.writeable = False
        super().__init__(layout, values, values)
        self.seed, self.number, self.owner = seed, number, owner


class Outcome(NamedTuple):
    cost: float = math.nan  # NaN if it failed
    gradient: np.ndarray | None = None
    residuals: np.ndarray | None = None  # the cost is then the sum of their squares
    error: str | None = None  # why it failed, in one line
    crashed: bool = False  # it raised or died, which may be no fault of the values


def outcome_of(result: Any, layout: Layout) -> Outcome:
    """From a cost, None, `(cost, gradient)` or an array of residuals."""
    given, gradient = result if _has_gradient(result, layout) else (result, None)
    if gradient is None and (isinstance(given, list | tuple) or math.prod(getattr(given, "shape", ())) > 1):
        residuals = numbers(given, "the residuals").astype(float)
        with np.errstate(over="ignore"):
            cost = float(np.sum(residuals**2))
        if not residuals.size:
            raise Invalid("the list of residuals is empty")
        return Outcome(cost, None, residuals) if math.isfinite(cost) else Outcome(error="a residual was not finite")
    if not math.isfinite(cost := as_cost(given)):
        return Outcome(error=f"the cost was {given if given is None else cost}")
    if gradient is None:
        return Outcome(cost)
    if isinstance(gradient, Mapping):
        flat = layout.gather(gradient, np.dtype(float), layout.fields)
    else:
        flat = numbers(gradient, "the gradient").astype(float).ravel()
    if flat.size != layout.size:
        raise Invalid(f"the gradient has {flat.size:,} elements, but the set has {layout.size:,}")
    return Outcome(cost, flat) if np.isfinite(flat).all() else Outcome(error="the gradient was not finite")


def as_cost(cost: Any) -> float:
    """None, for a rollout that crashed, is NaN."""
    if cost is None:
        return math.nan
    number = cost.item() if hasattr(cost, "item") and math.prod(cost.shape) == 1 else cost
    if not isinstance(number, Real):
        raise Invalid(f"a cost must be one number, not {quoted(cost)}")
    return float(number)


def _has_gradient(result: Any, layout: Layout) -> bool:
    """A list of two could also be two residuals, or two rows of them."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        return False
    first, second = result
    is_row = isinstance(first, list | tuple) or math.prod(getattr(first, "shape", ())) > 1
    return not is_row and (layout.size == 1 or not isinstance(second, Real))
