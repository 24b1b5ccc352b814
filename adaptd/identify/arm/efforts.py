"""Checks that a driver's efforts are torques: not currents, and not of the opposite sign.

Each joint's effort is fitted as `ratio × the URDF's torque + rotor inertia + friction`. The ratio should be near 1, and
friction should resist the motion. How near depends on how much the URDF's errors or an unknown load could move each of
the two. A light wrist gets a wide margin, since its torque is nearly all friction.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adaptd.identify.arm.row_products import ERROR_S, RowProducts
from adaptd.models.arm import Arm
from adaptd.models.priors import BODY_SIZE, JOINT_TERMS, flat_stds, payload_params
from adaptd.protocol.errors import listing

LEAST_S = 1.0  # a joint is judged once it has moved for this long
_FITTED_TERMS = [JOINT_TERMS.index(term) for term in ("rotor_inertia", "viscous_friction", "dry_friction")]
_LEAST_FACTOR = 2.0  # a ratio within this factor of 1 is always put down to errors in the URDF
_PRIOR_STDS, _NOISE_STDS = 2.0, 3.0
_ROUGHLY = 0.5  # a scale is suggested from a ratio only if the URDF's errors move that ratio by less than this


class _Fit(NamedTuple):
    ratio: float
    is_off: bool  # the ratio is further from 1 than the URDF's errors, a load or noise explain
    has_wrong_size: bool  # the ratio would be off even with its sign flipped
    is_telling: bool  # one over the ratio is roughly the right scale
    friction_sign: int  # 1 if friction resists the motion, -1 if it drives it, and 0 if that does not show


def effort_fault(arm: Arm, products: RowProducts, scales: Sequence[float], option: str) -> str | None:
    """What is wrong with the efforts, if anything is.

    `products` are of the whole arm's rows, with efforts times `scales`. `option` has "{}" where new scales go.
    """
    fits = {name: _fit(arm, products, i) for i, name in enumerate(arm.joints) if products.seconds[i] >= LEAST_S}
    faulty = {name: fit for name, fit in fits.items() if fit.is_off or fit.friction_sign < 0}
    if not faulty:
        return None
    factors = _mending_factors(arm.joints, fits)
    if (factors == 1).all():
        return f"the efforts of {listing(faulty)} do not follow the URDF's torque; they must include that of gravity"
    shown = max(faulty, key=lambda name: (faulty[name].is_off, faulty[name].is_telling))
    found = f"{faulty[shown].ratio:.2g} times the URDF's torque" if faulty[shown].is_off else "of the opposite sign"
    problem = f"the efforts of {listing(faulty)} are not torques: that of {listing([shown])} is {found}"
    suggested = option.format(",".join(f"{scale:.3g}" for scale in factors * scales))
    caveat = ", but only roughly, and only if the hand was empty: take the exact torque constants from the arm's maker"
    return f"{problem}. {suggested} would fit{caveat if (abs(factors) != 1).any() else ''}"


def _mending_factors(joints: Sequence[str], fits: dict[str, _Fit]) -> np.ndarray:
    """What to multiply each effort by. A joint with an unclear fit gets the usual factor, as they share a driver."""
    signs = {name: np.sign(fit.ratio) if fit.is_telling else fit.friction_sign for name, fit in fits.items()}
    usual_sign = -1.0 if sum(signs.values()) < 0 else 1.0
    sizes = {name: 1 / abs(fit.ratio) for name, fit in fits.items() if fit.is_telling}
    wrong = {name: size for name, size in sizes.items() if fits[name].has_wrong_size}
    usual_size = float(np.median(list(sizes.values()))) if wrong else 1.0
    if abs(np.log(usual_size)) < np.log(1 + _ROUGHLY):  # most joints are right
        sizes, usual_size = wrong, 1.0
    return np.array([(signs.get(name) or usual_sign) * sizes.get(name, usual_size) for name in joints])


def _fit(arm: Arm, row_products: RowProducts, joint: int) -> _Fit:
    products, seconds = row_products.products[joint], row_products.seconds[joint]
    bodies, size = BODY_SIZE * len(arm.joints), len(products) - 1
    terms = np.zeros((size + 1, 1 + len(_FITTED_TERMS)))  # each fitted term, as a sum of the regressor's columns
    terms[:bodies, 0] = arm.flat(arm.nominal)[:bodies]
    terms[bodies + len(JOINT_TERMS) * joint + np.array(_FITTED_TERMS), range(1, terms.shape[1])] = 1.0
    normal = terms.T @ products @ terms
    norms = np.sqrt(np.diag(normal)) + 1e-30
    inverse = np.linalg.pinv(normal / np.outer(norms, norms), 1e-9) / np.outer(norms, norms)
    fitted = inverse @ terms.T @ products  # last column: the fit; the others: how each true value would move it
    noise = max(products[-1, -1] - fitted[:, -1] @ normal @ fitted[:, -1], 0.0) / seconds * ERROR_S

    # The ratio, and the mean torque with which friction resists.
    figures = np.array([[1.0, 0, 0, 0], [0, 0, *normal[-1, 2:] / seconds]])
    ratio, friction = figures @ fitted[:, -1]
    slopes, scatter = figures @ fitted[:, :-1], np.sqrt(noise * np.abs(np.diag(figures @ inverse @ figures.T)))
    stds = flat_stds(arm.params)
    stds[bodies:][np.isin(np.arange(size - bodies) % len(JOINT_TERMS), _FITTED_TERMS)] = 0.0
    by_urdf = np.linalg.norm(slopes * stds, axis=1)
    lowered, raised = _moved_by_load(arm, slopes)
    below, above = (_PRIOR_STDS * (by_urdf + load) + _NOISE_STDS * scatter for load in (lowered, raised))

    shows = abs(slopes[0] @ terms[:-1, 0] - 1) < 1e-3  # false if rotor inertia alone can mimic the URDF's torque
    low, high = min(1 - below[0], 1 / _LEAST_FACTOR), max(1 + above[0], _LEAST_FACTOR)
    is_off, has_wrong_size = (shows and not low < each < high for each in (ratio, abs(ratio)))
    is_telling = shows and (is_off or by_urdf[0] < _ROUGHLY) and _NOISE_STDS * scatter[0] < abs(ratio)
    return _Fit(ratio, is_off, has_wrong_size, is_telling, -1 if friction < -below[1] else int(friction > above[1]))


def _moved_by_load(arm: Arm, slopes: np.ndarray) -> np.ndarray:
    """How far a typical load on the arm's ends could lower and raise each figure. Its mass cannot be negative."""
    moved = np.zeros((2, len(slopes)))
    for place, index in enumerate(map(arm.model.getJointId, arm.joints)):
        if len(arm.model.subtrees[index]) == 1:
            stds = flat_stds(payload_params(arm.urdf, arm.model, index))
            by_load = slopes[:, BODY_SIZE * place : BODY_SIZE * (place + 1)] * stds
            by_mass = np.maximum([-by_load[:, 0], by_load[:, 0]], 0.0)
            moved = np.maximum(moved, by_mass + np.linalg.norm(by_load[:, 1:], axis=1))
    return moved
