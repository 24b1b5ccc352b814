"""Reads a URDF, and makes a Pinocchio model of the joints that are to be modelled."""

import copy
import math
import os
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element

import numpy as np
import pinocchio

from adaptd.protocol.errors import Invalid, listing, quoted

_ONE_AXIS = ("revolute", "continuous", "prismatic")
INERTIA_KEYS = ("ixx", "ixy", "iyy", "ixz", "iyz", "izz")  # in Pinocchio's order


class Urdf:
    """`source` is a file, or the XML itself."""

    def __init__(self, source: str | os.PathLike) -> None:
        is_text = isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith("<")
        self.label = "the URDF" if is_text else str(source)
        parser = ElementTree.XMLParser(target=ElementTree.TreeBuilder(insert_comments=True))
        try:
            content = str(source).lstrip("\ufeff") if is_text else Path(source).read_bytes()
            self.robot = ElementTree.fromstring(content.lstrip(), parser)
        except OSError as error:
            raise self.invalid(error.strerror or str(error)) from None
        except (ElementTree.ParseError, ValueError, LookupError) as error:
            raise self.invalid(f"not valid XML: {error}") from None
        if self.robot.tag != "robot":
            raise self.invalid(f"it starts with {quoted(self.robot.tag)}, where a URDF has <robot>")
        if any("xacro}" in str(element.tag) for element in self.robot.iter()):
            raise self.invalid('it has xacro macros; expand them first, with "xacro FILE > robot.urdf"')
        self.links = {link.get("name", ""): link for link in self.robot.findall("link")}
        self.joints = {joint.get("name", ""): joint for joint in self.robot.findall("joint")}
        self.movable = [name for name, joint in self.joints.items() if joint.get("type") != "fixed"]
        for name in self.movable:
            if (kind := self.joints[name].get("type")) not in _ONE_AXIS:
                way_out = "an arm needs a fixed base, and revolute, continuous or prismatic joints"
                raise self.invalid(f"joint {quoted(name)} is {quoted(kind)}; {way_out}")
        for name in self.links:
            self.inertia(name)  # Pinocchio would take a link with a faulty number as massless

    def invalid(self, problem: str) -> Invalid:
        return Invalid(f"{self.label}: {problem}")

    def child(self, joint: str) -> str:
        return self.joints[joint].findall("child")[0].get("link", "")

    def is_prismatic(self, joint: str) -> bool:
        return self.joints[joint].get("type") == "prismatic"

    def limits(self, joint: str) -> tuple[float, float]:
        """The joint's lowest and highest position, which are infinite if it has no limits."""
        limit = self.joints[joint].find("limit")
        if limit is None or self.joints[joint].get("type") == "continuous":
            return -math.inf, math.inf
        low, high = float(limit.get("lower", 0)), float(limit.get("upper", 0))
        return (low, high) if low < high else (-math.inf, math.inf)

    def inertia(self, link: str) -> Any:
        """A `pinocchio.Inertia` in the link's frame."""
        inertial = self.links[link].find("inertial")
        if inertial is None:
            return pinocchio.Inertia.Zero()

        def numbers(tag: str, key: str, default: str = "") -> np.ndarray:
            element = inertial.find(tag)
            text = default if element is None else element.get(key, default)
            try:
                return np.asarray_chkfinite(text.split(), float).reshape(3 if default else ())
            except ValueError:
                raise self.invalid(
                    f"link {quoted(link)} has <{tag} {key}={quoted(text)}>, which is not valid"
                ) from None

        xx, xy, yy, xz, yz, zz = (numbers("inertia", key) for key in INERTIA_KEYS)
        if (mass := float(numbers("mass", "value"))) < 0:
            raise self.invalid(f"link {quoted(link)} has a negative mass")
        rotation = pinocchio.rpy.rpyToMatrix(numbers("origin", "rpy", "0 0 0"))
        tensor = rotation @ np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) @ rotation.T
        return pinocchio.Inertia(mass, numbers("origin", "xyz", "0 0 0"), (tensor + tensor.T) / 2)

    def model(self, joints: Sequence[str] | None, locked: Mapping[str, float]) -> Any:
        """A Pinocchio model with one coordinate for each of `joints`. The others are fixed as in `locked`, or at 0."""
        for name in (*(joints or ()), *locked):
            if name not in self.movable:
                raise self.invalid(f"no movable joint {quoted(name)}; it has {listing(self.movable)}")
        whole, coupled = self._whole_model(), self._coupled()
        if joints is None:
            joints = [name for name in self.movable if name not in locked and name not in coupled]
            carriers = {whole.names[index] for name in joints for index in whole.supports[whole.getJointId(name)]}
        else:
            carriers = set(joints)
        if linked := sorted(coupled & carriers - locked.keys()):
            raise self.invalid(f"{listing(linked)} move together by <mimic>, which cannot be modelled; lock them")
        if not joints or len({*joints, *locked}) < len(joints) + len(locked):
            raise self.invalid("an arm needs at least one movable joint, each named once and not locked")
        positions = np.zeros(whole.nq)
        for name, position in locked.items():
            if not math.isfinite(position):
                raise self.invalid(f"joint {quoted(name)} cannot be locked at {position}")
            positions[whole.getJointId(name) - 1] = position
        rigid = [whole.getJointId(name) for name in self.movable if name not in joints]
        return pinocchio.buildReducedModel(whole, rigid, positions)

    def _coupled(self) -> set[str]:
        """Joints that mimic or are mimicked, as a gripper's are."""
        mimics = {name: self.joints[name].find("mimic") for name in self.movable}
        return {end for name, mimic in mimics.items() if mimic is not None for end in (name, mimic.get("joint", ""))}

    def _whole_model(self) -> Any:
        bare = Element("robot", name="arm")
        for name, link in self.links.items():
            ElementTree.SubElement(bare, "link", name=name).extend(link.findall("inertial"))
        for joint in map(copy.deepcopy, self.joints.values()):
            if joint.get("type") == "continuous":  # which Pinocchio would give two coordinates
                joint.set("type", "revolute")
                if joint.find("limit") is None:
                    ElementTree.SubElement(joint, "limit", effort="0", velocity="0")
            bare.append(joint)
        try:
            model = pinocchio.buildModelFromXML(ElementTree.tostring(bare, "unicode"))
        except ValueError:
            raise self.invalid("it is not a valid URDF, for the reason that its parser has printed") from None
        if model.nv != len(self.movable) or len({self.child(name) for name in self.joints}) < len(self.joints):
            raise self.invalid("its joints form a closed loop, which cannot be modelled")
        return model
