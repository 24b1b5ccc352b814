"""An arm's parameters: their names, units, bounds and priors, all from the sizes in its URDF."""

from typing import Any, NamedTuple

import numpy as np

from adaptd.models.urdf import Urdf

Params = dict[str, dict[str, Any]]

BODY_SIZE = 10  # mass, first moment and inertia, about the origin of the link's frame
JOINT_TERMS = ("rotor_inertia", "viscous_friction", "dry_friction", "load_friction", "offset")
LEVER_M = 0.2  # a prismatic joint's move that counts like one radian of a revolute joint

_URDF_ERROR = 0.3  # the prior's std, as a share of the URDF's figures
_BOUND_STDS = 10.0
_GRAVITY = 9.81
# The prior's std for each of JOINT_TERMS: its torque at 1 rad/s², 1 rad/s and full load, over the joint's strength.
_JOINT_SHARES = (0.01, 0.05, 0.05, 0.05, 0.01)
_REVOLUTE_UNITS = ("kg·m²", "N·m·s/rad", "N·m", "N·m/(N·m)", "N·m")
_PRISMATIC_UNITS = ("kg", "N·s/m", "N", "N/N", "N")
_DIAGONAL = np.array([True, False, True, False, False, True])


class _Sizes(NamedTuple):
    """The mass and the typical length of each joint's link, by Pinocchio's index of the joint."""

    mass: np.ndarray
    length: np.ndarray


def arm_params(urdf: Urdf, model: Any, joints: tuple[str, ...]) -> Params:
    """Every link's body, and then every joint's terms."""
    sizes, bodies, terms = _sizes(urdf, model), Params(), Params()
    for joint in joints:
        index, prismatic = model.getJointId(joint), urdf.is_prismatic(joint)
        # A light link may carry a tool that the URDF lacks.
        mass_std = _URDF_ERROR * max(sizes.mass[index], sizes.mass.sum() / len(joints) / 2)
        init = model.inertias[index].toDynamicParameters()
        names = [f"{urdf.child(joint)}.{part}" for part in ("mass", "moment", "inertia")]
        bodies |= _body(names, init, mass_std, sizes.length[index])
        strength, lever = _strength(model, index, sizes, prismatic), LEVER_M if prismatic else 1.0
        stds = strength * np.array(_JOINT_SHARES) / (lever, lever, 1.0, strength, 1.0)
        inits = (0.0, max(model.damping[index - 1], 0.0), max(model.friction[index - 1], 0.0), 0.0, 0.0)
        units = _PRISMATIC_UNITS if prismatic else _REVOLUTE_UNITS
        for term, value, std, unit in zip(JOINT_TERMS, inits, stds, units, strict=True):
            terms[f"{joint}.{term}"] = _param(value, max(std, _URDF_ERROR * value), unit, term != "offset")
    return bodies | terms


def payload_params(urdf: Urdf, model: Any, index: int) -> Params:
    """What the link after joint `index` may carry."""
    sizes, names = _sizes(urdf, model), ["payload_kg", "payload_moment", "payload_inertia"]
    return _body(names, np.zeros(BODY_SIZE), sizes.mass.sum() / 4, sizes.length[index])


def flat_stds(params: Params) -> np.ndarray:
    """The prior's std of each element."""
    return np.concatenate([np.full(np.size(param["init"]), param["std"]) for param in params.values()])


def _body(names: list[str], init: np.ndarray, mass_std: float, length: float) -> Params:
    mass = _param(init[0], mass_std, "kg", True)
    moment = _param(init[1:4], mass_std * length, "kg·m", False)
    inertia = _param(init[4:], mass_std * length**2, "kg·m²", _DIAGONAL)
    return dict(zip(names, (mass, moment, inertia), strict=True))


def _param(init: Any, std: float, unit: str, positive: Any) -> dict[str, Any]:
    init = np.where(positive, np.maximum(init, 0.0), init)
    low, high = np.where(positive, 0.0, init - _BOUND_STDS * std), init + _BOUND_STDS * std
    return {"init": init.tolist(), "min": low.tolist(), "max": high.tolist(), "std": float(std), "unit": unit}


def _sizes(urdf: Urdf, model: Any) -> _Sizes:
    mass, length = np.zeros(model.njoints), np.zeros(model.njoints)
    for index in range(1, model.njoints):
        body = model.inertias[index]
        mass[index] = body.mass
        if body.mass:
            length[index] = np.sqrt(body.lever @ body.lever + max(np.trace(body.inertia), 0.0) / 2 / body.mass)
    if not length.any():
        raise urdf.invalid("its moving links have no <inertial>; rough masses and inertias are enough")
    for index in range(1, model.njoints):
        if parent := model.parents[index]:
            length[parent] = max(length[parent], np.linalg.norm(model.jointPlacements[index].translation) / 2)
    return _Sizes(mass, np.maximum(length, length.sum() / (model.njoints - 1) / 2))


def _strength(model: Any, index: int, sizes: _Sizes, prismatic: bool) -> float:
    """The joint's effort limit, kept near what the arm's weight calls for, since URDFs often hold a placeholder."""

    def weight_held(indices: list[int]) -> float:
        return _GRAVITY * sizes.mass[indices].sum() * (1.0 if prismatic else sizes.length[indices].sum())

    own, whole = weight_held(list(model.subtrees[index])), weight_held(list(range(1, model.njoints)))
    effort = model.effortLimit[index - 1]
    return float(np.clip(effort if 0 < effort < np.inf else whole / 4, max(own, whole / 20), 4 * whole))
