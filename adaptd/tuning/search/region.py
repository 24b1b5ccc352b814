"""A trust region: an ellipsoid around the best point so far, and the steps that a quadratic suggests inside it."""

from typing import NamedTuple

import numpy as np
from scipy.linalg import eigh

from adaptd.tuning.search.space import Space

_LONGEST = 1e4  # the most that the longest axis may be, as a multiple of the shortest


def directions(random: np.random.Generator, count: int, size: int) -> np.ndarray:
    normal = random.normal(size=(count, size))
    return normal / np.linalg.norm(normal, axis=1, keepdims=True)


class Region(NamedTuple):
    """In *local* coordinates it is the unit ball."""

    centre: np.ndarray
    radius: float
    shape: np.ndarray  # its determinant is 1
    inverse: np.ndarray  # of the shape

    @classmethod
    def ball(cls, centre: np.ndarray, radius: float) -> "Region":
        return cls(centre, radius, np.eye(centre.size), np.eye(centre.size))

    def local(self, points: np.ndarray) -> np.ndarray:
        return (points - self.centre) @ self.inverse.T / self.radius

    def offsets(self, local: np.ndarray) -> np.ndarray:
        return local @ self.shape.T * self.radius

    def squeezed(self, logarithm: np.ndarray) -> "Region":
        """Reshaped by exp(-logarithm), a symmetric matrix in local coordinates. The volume stays the same."""
        amounts, axes = np.linalg.eigh(logarithm)
        axes, lengths, _ = np.linalg.svd(self.shape @ (axes * np.exp(-amounts)))
        lengths = np.maximum(lengths, lengths[0] / _LONGEST)
        lengths /= np.exp(np.log(lengths).mean())
        return self._replace(shape=axes * lengths, inverse=(axes / lengths).T)

    def minima(self, space: Space, gradients: np.ndarray, hessian: np.ndarray, radii: np.ndarray) -> list[np.ndarray]:
        """For each gradient and radius, where that quadratic is least. All three are local.

        The first array is merely clipped to the bounds. Each later one also holds at its bound any element that the
        first gradient's step took past one, and solves for the rest again.
        """
        to_local = self.inverse / self.radius
        gradients, hessian, metric = gradients @ to_local, to_local.T @ hessian @ to_local, to_local.T @ to_local
        free, held, found = np.ones(space.size, bool), np.zeros(space.size), []
        for _ in range(4):
            curvatures, axes = eigh(hessian[np.ix_(free, free)], metric[np.ix_(free, free)], check_finite=False)
            steps = np.tile(held, (len(gradients), 1))
            steps[:, free] = _least_in_ball((gradients + hessian @ held)[:, free] @ axes, curvatures, radii) @ axes.T
            found.append(space.clip(self.centre + steps))
            blocked = free & (found[-1][0] != self.centre + steps[0])
            held[blocked], free = (found[-1][0] - self.centre)[blocked], free & ~blocked
            if not (blocked.any() and free.any()):
                break
        return found


def _least_in_ball(gradients: np.ndarray, curvatures: np.ndarray, radii: np.ndarray) -> np.ndarray:
    """Solves the trust-region problem for a diagonal Hessian by Newton's method (Moré and Sorensen, 1983)."""
    tiny = 1e-9 * (np.linalg.norm(gradients, axis=1) / radii + 1e-3 * np.abs(curvatures).max()) + 1e-100
    damped = curvatures - min(curvatures[0], 0.0) + tiny[:, None]
    for _ in range(8):
        squares = (gradients / damped) ** 2 + 1e-100
        length = np.sqrt(squares.sum(axis=1))
        damped += (np.maximum(length / radii - 1, 0) * length**2 / (squares / damped).sum(axis=1))[:, None]
    return -gradients / damped
