"""A rigid body as its pseudo-inertia: the 4×4 matrix of its mass, first moments and second moments.

A body is physically possible exactly when that matrix is positive definite. It is linear in Pinocchio's ten numbers.
"""

from typing import Any

import numpy as np
import pinocchio

_TENSOR = np.array([[4, 5, 7], [5, 6, 8], [7, 8, 9]])  # where the ten numbers have each entry of the inertia
_TRIANGLE = ([0, 0, 1, 0, 1, 2], [0, 1, 1, 2, 2, 2])
_THINNEST_M = 1e-3
_LEAST_SPREAD = 1e-12  # kg·m²; MuJoCo refuses an inertia near 1e-16, which a dummy link of a microgram would get


def pseudo_inertia(body: np.ndarray) -> np.ndarray:
    tensor, matrix = body[_TENSOR], np.empty((4, 4))
    matrix[0] = matrix[:, 0] = body[:4]
    matrix[1:, 1:] = np.trace(tensor) / 2 * np.eye(3) - tensor
    return matrix


def ten_numbers(matrix: np.ndarray) -> np.ndarray:
    return np.concatenate([matrix[0], _tensor(matrix[1:, 1:])[_TRIANGLE]])


def about_centre(matrix: np.ndarray) -> tuple[float, np.ndarray, np.ndarray]:
    """Mass, centre of mass, and the six entries of the inertia about it, in Pinocchio's order."""
    mass, centre = matrix[0, 0], matrix[0, 1:] / matrix[0, 0]
    return mass, centre, _tensor(matrix[1:, 1:] - mass * np.outer(centre, centre))[_TRIANGLE]


def made_possible(inertia: Any) -> np.ndarray:
    """The pseudo-inertia of a `pinocchio.Inertia` with mass, at least a millimetre thick in every direction."""
    spreads, axes = np.linalg.eigh(np.trace(inertia.inertia) / 2 * np.eye(3) - inertia.inertia)
    tensor = _tensor(axes * np.maximum(spreads, max(inertia.mass * _THINNEST_M**2 / 12, _LEAST_SPREAD)) @ axes.T)
    possible = pinocchio.Inertia(inertia.mass, inertia.lever, (tensor + tensor.T) / 2)
    return pseudo_inertia(possible.toDynamicParameters())


def _tensor(second_moments: np.ndarray) -> np.ndarray:
    return np.trace(second_moments) * np.eye(3) - second_moments
