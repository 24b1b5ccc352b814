"""What a rollout gives back."""

import math
from collections.abc import Mapping
from numbers import Real
from typing import Any, NamedTuple

import numpy as np

from adaptd.protocol.errors import Invalid, quoted
from adaptd.protocol.layout import Layout, numbers


class RolloutResult(NamedTuple):
    cost: float = math.nan  # NaN if it failed
    gradient: np.ndarray | None = None
    residuals: np.ndarray | None = None  # the cost is then the sum of their squares
    error: str | None = None  # why it failed, in one line
    crashed: bool = False  # it raised or died, which may be no fault of the values


def checked_result(result: Any, layout: Layout) -> RolloutResult:
    """Reads what a rollout returned: a cost, None, `(cost, gradient)` or an array of residuals."""
    given, gradient = result if _has_gradient(result, layout) else (result, None)
    if gradient is None and (isinstance(given, list | tuple) or math.prod(getattr(given, "shape", ())) > 1):
        residuals = numbers(given, "the residuals").astype(float)
        with np.errstate(over="ignore"):
            cost = float(np.sum(residuals**2))
        if not residuals.size:
            raise Invalid("the list of residuals is empty")
        return (
            RolloutResult(cost, None, residuals)
            if math.isfinite(cost)
            else RolloutResult(error="a residual was not finite")
        )
    if not math.isfinite(cost := as_cost(given)):
        return RolloutResult(error=f"the cost was {given if given is None else cost}")
    if gradient is None:
        return RolloutResult(cost)
    if isinstance(gradient, Mapping):
        flat = layout.gather(gradient, np.dtype(float), layout.fields)
    else:
        flat = numbers(gradient, "the gradient").astype(float).ravel()
    if flat.size != layout.size:
        raise Invalid(f"the gradient has {flat.size:,} elements, but the set has {layout.size:,}")
    return RolloutResult(cost, flat) if np.isfinite(flat).all() else RolloutResult(error="the gradient was not finite")


def as_cost(cost: Any) -> float:
    """None, for a rollout that crashed, is NaN."""
    if cost is None:
        return math.nan
    number = cost.item() if hasattr(cost, "item") and math.prod(cost.shape) == 1 else cost
    if not isinstance(number, Real):
        raise Invalid(f"a cost must be one number, not {quoted(cost)}")
    return float(number)


def _has_gradient(result: Any, layout: Layout) -> bool:
    """Whether it is `(cost, gradient)`, rather than two residuals or two rows of them."""
    if not isinstance(result, tuple | list) or len(result) != 2:
        return False
    first, second = result
    is_row = isinstance(first, list | tuple) or math.prod(getattr(first, "shape", ())) > 1
    return not is_row and (layout.size == 1 or not isinstance(second, Real))
