"""The interface of a search method, and what it hands over."""

from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from adaptd.tuning.results import RolloutResult


class SearchStep(NamedTuple):
    """Rollouts that can run at once."""

    points: np.ndarray  # one a row
    seeds: list[int]
    purpose: str  # a method's name, "start", "scatter" or "check"
    token: Any = None  # comes back to `learn`, so that a method can tell a step that is out of date


class Best(NamedTuple):
    point: np.ndarray
    cost: float  # a mean if the rollout is noisy; NaN if the point has not been tried


class Method(Protocol):
    @property
    def answer(self) -> np.ndarray:
        """The point that it would pick now."""

    @property
    def is_exhausted(self) -> bool:
        """It has converged, or has stopped making progress."""

    def propose(self) -> SearchStep:
        """May be called again before `learn`."""

    def learn(self, step: SearchStep, results: Sequence[RolloutResult]) -> None:
        """The search has already added these results to the record."""


def draw_seeds(random: np.random.Generator, count: int = 1) -> list[int]:
    """Below 2^31, which every simulator accepts."""
    return random.integers(2**31, size=count).tolist()
