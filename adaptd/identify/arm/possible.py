"""The values nearest to learned ones that a URDF can hold: possible bodies, friction, and nothing else.

Nearness is measured by the torques along the log, so the change goes into combinations that hardly show there. That is
a convex problem, solved by Newton's method with a logarithmic barrier on each body's pseudo-inertia.
"""

import numpy as np

from adaptd.identify.arm.row_products import ERROR_S, RowProducts
from adaptd.models.bodies import pseudo_inertia, ten_numbers
from adaptd.models.priors import BODY_SIZE, JOINT_TERMS

_BODY_BASIS = np.array([pseudo_inertia(unit) for unit in np.eye(BODY_SIZE)])
_FRICTIONS = [JOINT_TERMS.index(term) for term in ("viscous_friction", "dry_friction")]
_LAST_BARRIER, _BARRIER_FALL, _NEWTON_STEPS, _CONVERGED = 0.01, 4.0, 200, 1e-3
_PRECISION, _REWEIGHINGS = 1e-4, 5

# A constraint: the indices of some values, and a matrix for each. The sum of value × matrix must be positive definite.
Cone = tuple[np.ndarray, np.ndarray]


def nearest_possible(values: np.ndarray, row_products: RowProducts, prior_stds: np.ndarray) -> np.ndarray:
    """The arrays are flat, in the order of a whole arm's set. Rotor inertias, load frictions and offsets become 0."""
    joints = row_products.seconds.size
    bodies = np.arange(BODY_SIZE * joints).reshape(joints, -1)
    frictions = np.arange(bodies.size, values.size).reshape(joints, -1)[:, _FRICTIONS].ravel()
    free = np.concatenate([bodies.ravel(), frictions])

    # From here on, in units of the prior's stds.
    products, learned = row_products.products[:, :-1, :-1] * np.outer(prior_stds, prior_stds), values / prior_stds
    miss, seconds = -learned, np.maximum(row_products.seconds, 0.01)
    least = _PRECISION**2 * (products @ learned @ learned / seconds).max() + 1e-30
    for _ in range(_REWEIGHINGS):
        # The torque that a URDF cannot express counts as each joint's noise. A joint with much of it then weighs less,
        # and cannot drag the links far from what was learned.
        noise = (products @ miss @ miss / seconds + least) * ERROR_S
        information = np.tensordot(1 / noise, products, 1) + np.eye(values.size)
        curvature, pull = information[np.ix_(free, free)], (information @ learned)[free]
        miss[free] = np.linalg.solve(curvature, pull) - learned[free]

    cones: list[Cone] = [(body, _BODY_BASIS * prior_stds[body, None, None]) for body in bodies]
    cones += [(np.array([place]), np.ones((1, 1, 1))) for place in range(bodies.size, free.size)]
    point = np.ones(free.size)
    for body in bodies:
        point[body] = ten_numbers(np.diag(prior_stds[body[[0, 4, 4, 4]]])) / prior_stds[body]
    barrier = max(float(np.abs(curvature @ point - pull).max()), 1.0)
    while barrier > _LAST_BARRIER:
        barrier /= _BARRIER_FALL
        _centre(point, curvature / barrier, pull / barrier, cones)
    possible = np.zeros(values.size)
    possible[free] = point * prior_stds[free]
    return possible


def _centre(point: np.ndarray, curvature: np.ndarray, pull: np.ndarray, cones: list[Cone]) -> None:
    """Minimises `x' curvature x / 2 - pull' x - sum of log det`, in place. A damped step stays inside every cone."""
    for _ in range(_NEWTON_STEPS):
        gradient, hessian = curvature @ point - pull, curvature.copy()
        for places, basis in cones:
            slopes = np.linalg.inv(np.tensordot(point[places], basis, 1)) @ basis
            gradient[places] -= np.einsum("ijj->i", slopes)
            hessian[np.ix_(places, places)] += np.einsum("iab,jba->ij", slopes, slopes)
        step = np.linalg.solve(hessian, gradient)
        decrement = np.sqrt(abs(step @ gradient))
        point -= step / (1 + decrement)
        if decrement < _CONVERGED:
            return
