"""Writes an arm's values back into its URDF."""

import copy
import os
from collections.abc import Iterable
from pathlib import Path
from typing import Any, BinaryIO
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import pinocchio

from adaptd.models import Arm
from adaptd.models.bodies import about_centre, made_possible, pseudo_inertia, ten_numbers
from adaptd.models.priors import BODY_SIZE, JOINT_TERMS
from adaptd.models.urdf import INERTIA_KEYS, link_placements

_TINY_INERTIA = pinocchio.Inertia(1e-3, np.zeros(3), np.zeros((3, 3)))  # for a moving link without mass
_PATH_KEYS = {"filename", "meshdir", "texturedir", "assetdir"}  # the last three are of <mujoco><compiler>


def with_values(arm: Arm, possible: np.ndarray) -> Element:
    """A copy of the arm's URDF with the inertias and frictions of `possible`, which is from `nearest_possible`."""
    urdf, count = arm.urdf, len(arm.joints)
    moving = {urdf.child(joint) for joint in urdf.movable}
    links = {name: urdf.inertia(name) for name in urdf.links}
    links = {
        name: inertia if inertia.mass else _TINY_INERTIA
        for name, inertia in links.items()
        if inertia.mass or name in moving
    }
    matrices = {name: made_possible(inertia) for name, inertia in links.items()}
    for joint, body in zip(arm.joints, possible[: BODY_SIZE * count].reshape(count, -1), strict=True):
        _share_out(arm.model, arm.model.getJointId(joint), pseudo_inertia(body), matrices)

    robot = copy.deepcopy(urdf.robot)
    for link in robot.findall("link"):
        if (name := link.get("name", "")) in matrices:
            _write_inertial(link, matrices[name])
    terms = dict(zip(arm.joints, possible[BODY_SIZE * count :].reshape(count, -1), strict=True))
    for element in robot.findall("joint"):
        if (name := element.get("name", "")) in terms:
            dynamics, learned = _only(element, "dynamics"), dict(zip(JOINT_TERMS, terms[name], strict=True))
            dynamics.set("damping", _text([learned["viscous_friction"]]))
            dynamics.set("friction", _text([learned["dry_friction"]]))
    return robot


def without_meshes(robot: Element) -> Element:
    """MuJoCo loads no URDF whose meshes it cannot find or read, and it follows no package:// path."""
    robot = copy.deepcopy(robot)
    for link in robot.findall("link"):
        link[:] = [part for part in link if part.find("geometry/mesh") is None]
    return robot


def moved(robot: Element, source: Path, target: Path) -> Element:
    """A copy for the folder `target`, whose relative paths lead to the same files as they did from `source`."""
    robot, is_moved = copy.deepcopy(robot), False
    for element in robot.iter():
        for key in element.attrib.keys() & _PATH_KEYS:
            if not os.path.isabs(path := element.attrib[key]) and os.path.exists(source / path):
                element.set(key, os.path.relpath((source / path).resolve(), target.resolve()))
                is_moved = True
    if is_moved and robot.find("mujoco") is None:  # some releases of MuJoCo keep only a mesh's file name by default
        _only(_only(robot, "mujoco"), "compiler").set("strippath", "false")
    return robot


def write(robot: Element, file: BinaryIO) -> None:
    ElementTree.indent(robot)
    file.write(ElementTree.tostring(robot, "utf-8", xml_declaration=True) + b"\n")


def _share_out(model: Any, index: int, whole: np.ndarray, matrices: dict[str, np.ndarray]) -> None:
    """Changes the `matrices` of the links that joint `index` carries, so that they add up to `whole`.

    Links that are fixed together were learned as one body. One linear map stretches them all, so each stays possible.
    """
    placements = {
        name: np.roll(placement.homogeneous, 1, axis=(0, 1))
        for name, placement in link_placements(model, index).items()
        if name in matrices
    }
    before = sum(placement @ matrices[name] @ placement.T for name, placement in placements.items())
    stretch = np.linalg.cholesky(whole) @ np.linalg.inv(np.linalg.cholesky(before))
    for name, placement in placements.items():
        local = np.linalg.solve(placement, stretch @ placement)
        stretched = ten_numbers(local @ matrices[name] @ local.T)
        matrices[name] = made_possible(pinocchio.Inertia.FromDynamicParameters(stretched))  # in case it became flat


def _write_inertial(link: Element, matrix: np.ndarray) -> None:
    mass, centre, tensor = about_centre(matrix)
    inertial = _only(link, "inertial")
    _only(inertial, "origin").attrib = {"xyz": _text(centre), "rpy": "0 0 0"}
    _only(inertial, "mass").set("value", _text([mass]))
    _only(inertial, "inertia").attrib = {key: _text([entry]) for key, entry in zip(INERTIA_KEYS, tensor, strict=True)}


def _only(parent: Element, tag: str) -> Element:
    found = parent.find(tag)
    return ElementTree.SubElement(parent, tag) if found is None else found


def _text(numbers: Iterable[float]) -> str:
    return " ".join(f"{number:.12g}" for number in numbers)
