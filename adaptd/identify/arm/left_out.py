"""Decides which joints to model, and makes sure that those left out really stand still."""

from collections.abc import Mapping, Sequence

import numpy as np

from adaptd.identify.arm.joint_log import JointLog
from adaptd.identify.logs.joint_columns import POSITION, TORQUE
from adaptd.models.priors import LEVER_M
from adaptd.models.urdf import Urdf
from adaptd.protocol.errors import listing, quoted

_STILL = 0.02  # rad; a joint that stays this close to one position is only bending or noisy
_LIGHT = 0.1  # of the arm's moving mass; a gripper's fingers are lighter


def is_away(urdf: Urdf, joint: str, distance: float) -> bool:
    """Whether a joint at this distance from where it is taken to stand is somewhere else."""
    return distance > _STILL * (LEVER_M if urdf.is_prismatic(joint) else 1.0)


def matters(urdf: Urdf, joint: str, joints: Sequence[str]) -> bool:
    """Whether the torques of the modelled `joints` depend much on where this other joint is."""
    carried = set(urdf.carried(joint))
    is_carried = any(joint in urdf.carried(name) for name in joints)
    is_heavy = urdf.moved_mass(joint) > _LIGHT * max(map(urdf.moved_mass, joints))
    return bool(carried & set(joints)) or (is_carried and is_heavy and joint not in urdf.leaders)


def modelled(urdf: Urdf, log: JointLog, offered: Sequence[str]) -> list[str]:
    """Those of `offered` that move, or that have a torque in most samples."""
    counts = dict(zip(log.joints, np.isfinite(log.states[:, TORQUE]).sum(axis=0), strict=True))
    if not (most := max(counts[name] for name in offered)):
        raise log.invalid("it has no torques, efforts or currents of the arm's joints")
    if missing := [name for name in offered if not _positions(log, name).size]:
        way_out = "name their columns with --columns, or say where they stand with --lock JOINT=POSITION"
        raise log.invalid(f"it has no positions of {listing(missing)}; {way_out}")
    return [name for name in offered if 2 * counts[name] > most or is_away(urdf, name, _travel(log, name))]


def positions(urdf: Urdf, log: JointLog, joints: Sequence[str], locked: Mapping[str, float]) -> dict[str, float]:
    """`locked`, and the usual position of each other joint in the log that is not one of `joints`."""
    others = [name for name in urdf.movable if name not in joints and name not in urdf.leaders]
    return {name: float(np.median(seen)) for name in others if (seen := _positions(log, name)).size} | dict(locked)


def moving(urdf: Urdf, log: JointLog, joints: Sequence[str], held: Mapping[str, float]) -> list[str]:
    """The joints of `held` that do not stay there. Raises `Invalid` if one of them matters."""
    found = [name for name, position in held.items() if is_away(urdf, name, _travel(log, name, position))]
    for name in found:
        if matters(urdf, name, joints):
            low, high = np.percentile(_positions(log, name), [1, 99])
            problem = f"{quoted(name)} is between {low:.3g} and {high:.3g}, and does not stand at {held[name]:.3g}"
            raise log.invalid(f"{problem}; put it in --joints, and not in --lock")
    return [name for name in held if name in found or urdf.leaders.get(name) in (*joints, *found)]


def _positions(log: JointLog, joint: str) -> np.ndarray:
    logged = log.states[:, POSITION, log.joints.index(joint)]
    return logged[np.isfinite(logged)]


def _travel(log: JointLog, joint: str, start: float | None = None) -> float:
    """How far it gets from `start` or its usual position, leaving out glitches and whole turns."""
    if not (seen := _positions(log, joint)).size:
        return 0.0
    offsets = seen - (np.median(seen) if start is None else start)
    return float(np.percentile(np.abs((offsets + np.pi) % (2 * np.pi) - np.pi), 99))
