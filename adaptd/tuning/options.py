"""The options of a search. The command line imports this at every start, so it must import nothing heavy."""

import math
from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any

from adaptd.protocol.errors import Invalid, listing, quoted

METHODS = ("auto", "model", "cma", "pairs", "gauss-newton")
DEFAULT_SIGMA = 0.03
LEAST_WIDTH = 4


@dataclass(frozen=True)
class Options:
    seed: int = 0
    method: str = "auto"
    per_step: int | None = None  # rollouts that can run at once
    sigma: float = DEFAULT_SIGMA  # how far the pairs method perturbs an element, as a share of its scale
    checks: int | None = None  # on how many seeds the best points of a noisy rollout are compared

    def __post_init__(self) -> None:
        checked_count(self.seed, "seed", 0)
        if self.method not in METHODS:
            raise Invalid(f"there is no method {quoted(self.method)}; there are {listing(METHODS)}")
        checked_positive(self.sigma, "sigma, a fraction of each parameter's scale,")

    @property
    def width(self) -> int:
        """How many rollouts a step has, for the methods that get only a cost from each."""
        return max(self.per_step or 0, LEAST_WIDTH)


def checked_count(value: Any, name: str, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise Invalid(f"{name} must be a whole number, {least} or more, not {quoted(value)}")
    return int(value)


def checked_positive(value: Any, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not 0 < float(value) < math.inf:
        raise Invalid(f"{name} must be above 0, not {quoted(value)}")
    return float(value)
