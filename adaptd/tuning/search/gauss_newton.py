"""The `gauss-newton` method, for rollouts that return residuals.

It is Levenberg and Marquardt's, with a Jacobian from differences. After a step that went as predicted, Broyden's
update stands in for the next Jacobian, which makes that step cost one rollout.
"""

import math
from collections.abc import Sequence

import numpy as np

from adaptd.tuning.results import RolloutResult
from adaptd.tuning.search.method import Best, SearchStep
from adaptd.tuning.search.record import TrialRecord
from adaptd.tuning.search.space import Space
from adaptd.tuning.search.uncertainty import Posterior, uncertainty

_FINE, _COARSE = 1e-4, 0.1  # the smallest and the largest move for a difference
_NEGLIGIBLE_MOVE = 1e-7
_NEGLIGIBLE_GAIN = 0.01  # times one residual's variance: what a move of 0.1 standard deviations gains
_MISSES = 6  # failed moves in a row on a fresh Jacobian, after which it is measured again with larger differences


class GaussNewton:
    """Every rollout has the same seed, so that a simulator's noise drops out of the differences."""

    def __init__(
        self,
        space: Space,
        record: TrialRecord,
        random: np.random.Generator,
        width: int,
        start: np.ndarray,
        seen: RolloutResult,
    ):
        """`seen` is the result of the record's cheapest trial, which is at `start`."""
        assert seen.residuals is not None
        self._space, self._seed = space, record.seeds[record.cheapest]
        self.answer, self._shape, self._residuals = start, seen.residuals.shape, seen.residuals.ravel()
        self._jacobian: np.ndarray | None = None
        self._is_fresh, self._misses = False, 0
        self._radius = math.sqrt(space.size)
        self._difference = _FINE if space.start.dtype == np.float64 else 30 * _FINE
        self._sides = np.ones(space.size)
        self._may_vary = record.is_noisy  # if so, the first Jacobian also checks whether one seed repeats exactly
        self.is_exhausted = False
        self.best = Best(start, seen.cost)  # may be a finite-difference trial, and so not quite `answer`
        self.uncertainty: Posterior | None = None
        self._next = self._differences()

    def propose(self) -> SearchStep:
        return self._next

    def learn(self, step: SearchStep, results: Sequence[RolloutResult]) -> None:
        if step.token is not self._next.token:
            return
        # A rollout that ended early has fewer residuals, and so counts as failed.
        every = [result.residuals for result in results]
        found = [None if given is None or given.shape != self._shape else given.ravel() for given in every]
        for point, residuals, result in zip(step.points, found, results, strict=True):
            if residuals is not None and result.cost < self.best.cost:
                self.best = Best(point, result.cost)
        if self._jacobian is None:
            self._learn_jacobian(step.points, found)
        else:
            self._learn_move(self._jacobian, step.points[0], found[0])
        move = None if self._jacobian is None else self._move(self._jacobian)
        if move is None and self._jacobian is not None:
            self.is_exhausted, self._jacobian = self._is_fresh, None
        self._next = self._differences() if move is None else self._step(self._space.clip(self.answer + move)[None])

    def _step(self, points: np.ndarray) -> SearchStep:
        return SearchStep(points, [self._seed] * len(points), "gauss-newton", object())

    def _differences(self) -> SearchStep:
        space, at = self._space, self.answer
        # A value that is small beside its range gets a smaller move.
        smallness = np.clip(np.abs(space.values(at)[space.free]) / space.slope(at), 0.01, 1)
        moves = self._sides * self._difference * (smallness if self._difference == _FINE else 1.0)
        moves = np.where(space.clip(at + moves) == at + moves, moves, -moves)
        return self._step(space.clip(np.vstack([at + np.diag(moves), *[at] * self._may_vary])))

    def _learn_jacobian(self, points: np.ndarray, found: list[np.ndarray | None]) -> None:
        size = self._space.size
        if self._may_vary:
            self._may_vary = False
            if not np.array_equal(found[size], self._residuals):  # type: ignore[arg-type]
                self._difference = _COARSE
                return
        failed = np.array([residuals is None for residuals in found[:size]])
        if (self._sides[failed] > 0).any():
            self._sides[failed] = -1
            return
        columns = [np.zeros_like(self._residuals) if r is None else r - self._residuals for r in found[:size]]
        self._jacobian = np.column_stack(columns) / (points[:size] - self.answer).diagonal()
        self._is_fresh, self._misses, self._sides = True, 0, np.ones(size)
        self.uncertainty = uncertainty(self._space, self.answer, self._jacobian, self._residuals.reshape(self._shape))

    def _learn_move(self, jacobian: np.ndarray, point: np.ndarray, residuals: np.ndarray | None) -> None:
        move, cost = point - self.answer, float(self._residuals @ self._residuals)
        expected, length = self._residuals + jacobian @ move, float(np.linalg.norm(move))
        gain = -math.inf if residuals is None else cost - residuals @ residuals
        as_expected = gain / max(cost - expected @ expected, 1e-300)
        if self._is_fresh or as_expected > 0.75:
            self._radius = max(self._radius, 2 * length) if as_expected > 0.5 else length / (1 if gain > 0 else 3)
        if residuals is not None and gain > 0:
            self.answer, self._residuals, self._is_fresh = point, residuals, False
            updated = jacobian + np.outer(residuals - expected, move / length**2)
            self._jacobian = updated if as_expected > 0.25 and gain > 0.05 * cost else None
        elif not self._is_fresh:
            self._jacobian = None
        elif (misses := self._misses + 1) < _MISSES:
            self._misses = misses
        else:  # the residuals are rough at this scale, or rollouts fail in this direction
            self.is_exhausted, self._jacobian = self._difference >= _COARSE, None
            self._difference, self._radius = min(32 * self._difference, _COARSE), 1.0

    def _move(self, jacobian: np.ndarray) -> np.ndarray | None:
        """The best move within the radius and the bounds, or None if it is not worth a rollout."""
        from scipy.optimize import lsq_linear  # slow to import, and no other method needs it

        space, size, residuals = self._space, self._space.size, self._residuals
        if not jacobian.any():
            return None
        left, singular, right = np.linalg.svd(jacobian / (norm := np.linalg.norm(jacobian)), full_matrices=False)
        along = left.T @ residuals / norm
        variance = max(residuals @ residuals / norm**2 - along @ along, 0) / max(residuals.size - size, 1)
        bounds = space.low - self.answer, space.high - self.answer

        def damped(damping: float) -> tuple[np.ndarray, float]:
            system = np.vstack([singular[:, None] * right, math.sqrt(damping) * np.eye(size)])
            move = lsq_linear(system, np.r_[-along, np.zeros(size)], bounds, method="bvls", tol=1e-14).x
            return move, along @ along - np.sum((along + singular * (right @ move)) ** 2)

        # Damping by the noise's variance holds still the elements that the data do not determine.
        move, gain = damped(damping := variance + 1e-14)
        if gain <= _NEGLIGIBLE_GAIN * variance or np.abs(move).max() < _NEGLIGIBLE_MOVE:
            return None
        while np.linalg.norm(move) > self._radius:
            move = damped(damping := 2 * damping)[0]
        return move
