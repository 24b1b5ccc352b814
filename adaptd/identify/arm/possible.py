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
_LAST_BARRIER, _BARRIER_FALL, _NEWTON_STEPS = 0.005, 30.0, 100
_NEAR, _CONVERGED = 1.0, 1e-3  # Newton decrements: enough to go on to the next barrier, and to end with the last
_STEP_LENGTHS = np.geomspace(1e-3, 1.0, 50)
_PRECISION, _REWEIGHINGS = 1e-4, 5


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

    bases, point = _BODY_BASIS * prior_stds[bodies, None, None], np.ones(free.size)
    for body in bodies:
        point[body] = ten_numbers(np.diag(prior_stds[body[[0, 4, 4, 4]]])) / prior_stds[body]
    barrier = max(float(np.abs(curvature @ point - pull).max()), 1.0)
    while (barrier := barrier / _BARRIER_FALL) > _LAST_BARRIER:
        _centre(point, curvature / barrier, pull / barrier, bases, _NEAR)
    _centre(point, curvature / _LAST_BARRIER, pull / _LAST_BARRIER, bases, _CONVERGED)
    possible = np.zeros(values.size)
    possible[free] = point * prior_stds[free]
    return possible


def _centre(point: np.ndarray, curvature: np.ndarray, pull: np.ndarray, bases: np.ndarray, tolerance: float) -> None:
    """Minimises `x' curvature x / 2 - pull' x - sum(log det pseudo_inertia) - sum(log friction)`, in place.

    `point` has each body's numbers, and then the frictions. `bases` has a matrix for each of a body's numbers.
    """
    bodies = np.arange(len(bases) * BODY_SIZE).reshape(len(bases), -1)
    frictions = np.arange(bodies.size, point.size)
    for _ in range(_NEWTON_STEPS):
        inverse_roots = np.linalg.inv(np.linalg.cholesky(np.einsum("bi,bixy->bxy", point[bodies], bases)))[:, None]
        slopes = inverse_roots @ bases @ inverse_roots.swapaxes(2, 3)  # of each pseudo-inertia, relative to itself
        flat_slopes, quadratic_gradient = slopes.reshape(*bodies.shape, -1), curvature @ point - pull
        gradient = quadratic_gradient - np.append(np.einsum("bixx->bi", slopes), 1 / point[frictions])
        hessian = curvature.copy()
        hessian[bodies[:, :, None], bodies[:, None]] += flat_slopes @ flat_slopes.swapaxes(1, 2)
        hessian[frictions, frictions] += point[frictions] ** -2
        step = -np.linalg.solve(hessian, gradient)
        if abs(step @ gradient) < tolerance**2:
            return
        # Along the step, each logarithm is log(1 + length × rate), so many lengths are tried at once.
        body_rates = np.linalg.eigvalsh(np.einsum("bi,bixy->bxy", step[bodies], slopes))
        rates = np.append(body_rates, step[frictions] / point[frictions])
        lengths = _STEP_LENGTHS * 0.9 / max(-rates.min(), 0.9)  # at most 0.9 of the way to an impossible body
        costs = lengths * (step @ quadratic_gradient + lengths * (step @ curvature @ step) / 2)
        point += lengths[np.argmin(costs - np.log1p(np.outer(lengths, rates)).sum(axis=1))] * step
