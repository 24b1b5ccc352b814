"""Reads a URDF, and makes a Pinocchio model of the joints that are to be modelled."""

import math
import os
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement
from xml.parsers import expat

import numpy as np
import pinocchio

from adaptd.protocol.errors import Invalid, listing, quoted

INERTIA_KEYS = ("ixx", "ixy", "iyy", "ixz", "iyz", "izz")  # in Pinocchio's order
_MAX_BYTES, _MAX_DEPTH = 2**24, 100
_ONE_AXIS = ("revolute", "continuous", "prismatic")
_JOINT_NUMBERS = (  # an element, its attributes, and their default
    ("origin", ("xyz", "rpy"), "0 0 0"),
    ("axis", ("xyz",), "1 0 0"),
    ("dynamics", ("damping", "friction"), "0"),
)
_EXPAND_XACRO = 'expand them first, with "xacro FILE > robot.urdf"'
_LINK = "link "  # starts the name of each link's frame, since Pinocchio cannot tell a link from a joint of one name
_PARENT = "parentJoint" if hasattr(pinocchio.Frame, "parentJoint") else "parent"  # Pinocchio 2, for NumPy 1


class Urdf:
    """`source` is a file, or the XML itself."""

    def __init__(self, source: str | os.PathLike) -> None:
        is_text = isinstance(source, str) and source.lstrip("\ufeff \t\r\n").startswith("<")
        self.label = "the URDF" if is_text else str(source)
        self.robot = self._parsed(str(source).lstrip("\ufeff") if is_text else self._content(source))
        if self.robot.tag != "robot":
            raise self.invalid(f"it starts with {quoted(self.robot.tag)}, where a URDF has <robot>")
        if any(str(element.tag).startswith("xacro:") for element in self.robot.iter()):
            raise self.invalid(f"it has xacro macros; {_EXPAND_XACRO}")
        self.links, self.joints = self._by_name("link"), self._by_name("joint")
        self.movable = [name for name, joint in self.joints.items() if joint.get("type") != "fixed"]
        for name in self.movable:
            if (kind := self.joints[name].get("type")) not in _ONE_AXIS:
                way_out = "an arm needs a fixed base, and revolute, continuous or prismatic joints"
                raise self.invalid(f"joint {quoted(name)} is {quoted(kind)}; {way_out}")
        mimics = {name: self.joints[name].find("mimic") for name in self.movable}
        # For each <mimic> joint, the joint that it follows.
        self.leaders = {name: mimic.get("joint", "") for name, mimic in mimics.items() if mimic is not None}
        for owner in (*self.links.values(), *self.joints.values()):
            self._replace_quaternions(owner)
        for name in self.links:
            self.inertia(name)  # Pinocchio would take a link with a faulty number as massless
        self._whole = self._whole_model()

    def __reduce__(self) -> tuple:
        """As text, since Pinocchio 2 cannot load every model that it pickles."""
        return Urdf, (ElementTree.tostring(self.robot, "unicode"),), {"label": self.label}

    def invalid(self, problem: str) -> Invalid:
        return Invalid(f"{self.label}: {problem}")

    def child(self, joint: str) -> str:
        return self.joints[joint].findall("child")[0].get("link", "")

    def is_prismatic(self, joint: str) -> bool:
        return self.joints[joint].get("type") == "prismatic"

    def limits(self, joint: str) -> tuple[float, float]:
        """The joint's lowest and highest position, which are infinite if it has no limits."""
        element = self.joints[joint]
        low, high = (self._number(element, "limit", key, "0", finite=False) for key in ("lower", "upper"))
        return (low, high) if low < high and element.get("type") != "continuous" else (-math.inf, math.inf)

    def inertia(self, link: str) -> Any:
        """A `pinocchio.Inertia` in the link's frame."""
        element = self.links[link]
        if element.find("inertial") is None:
            return pinocchio.Inertia.Zero()
        xx, xy, yy, xz, yz, zz = (self._number(element, "inertial/inertia", key) for key in INERTIA_KEYS)
        if (mass := self._number(element, "inertial/mass", "value")) < 0:
            raise self.invalid(f"link {quoted(link)} has a negative mass")
        centre, angles = (self._numbers(element, "inertial/origin", key, "0 0 0", 3) for key in ("xyz", "rpy"))
        rotation = pinocchio.rpy.rpyToMatrix(angles)
        tensor = rotation @ np.array([[xx, xy, xz], [xy, yy, yz], [xz, yz, zz]]) @ rotation.T
        # CAD tools round a point mass to slightly negative moments, which Pinocchio 4 refuses.
        tensor += np.eye(3) * max(1e-12 * np.abs(tensor).max() - np.linalg.eigvalsh(tensor)[0], 0.0)
        return pinocchio.Inertia(mass, centre, (tensor + tensor.T) / 2)

    def carried(self, joint: str) -> list[str]:
        """The movable joints that this one moves through space."""
        return [self._whole.names[index] for index in self._whole.subtrees[self._whole.getJointId(joint)]][1:]

    def moved_mass(self, joint: str) -> float:
        return sum(self._whole.inertias[index].mass for index in self._whole.subtrees[self._whole.getJointId(joint)])

    def arm_joints(self) -> list[str]:
        """The movable joints, but for <mimic> joints and those that only drive them, as in a gripper."""
        coupled = {*self.leaders, *self.leaders.values()}
        free = [name for name in self.movable if name not in self.leaders]
        return [name for name in free if name not in coupled or not coupled.issuperset(self.carried(name))]

    def held(self, joints: Sequence[str], locked: Mapping[str, float]) -> dict[str, float]:
        """Where each joint that is not one of `joints` is taken to stand: as in `locked`, with its leader, or at 0."""
        positions = {name: locked.get(name, 0.0) for name in self.movable if name not in joints}
        for name in positions.keys() & self.leaders.keys() - locked.keys():
            factor = self._number(self.joints[name], "mimic", "multiplier", "1")
            offset = self._number(self.joints[name], "mimic", "offset", "0")
            positions[name] = factor * locked.get(self.leaders[name], 0.0) + offset
        return positions

    def model(self, joints: Sequence[str] | None, locked: Mapping[str, float]) -> Any:
        """A Pinocchio model with one coordinate for each of `joints`. The others are fixed where `held` says."""
        for name in (*(joints or ()), *locked):
            if name not in self.movable:
                raise self.invalid(f"no movable joint {quoted(name)}; it has {listing(self.movable)}")
        joints = [name for name in self.arm_joints() if name not in locked] if joints is None else joints
        for name, leader in self.leaders.items():
            # On a side branch, as in a balancer or a gripper, a <mimic> joint moves only its own light links.
            if name not in locked and leader not in locked and {name, *self.carried(name)} & set(joints):
                problem = f"{listing([name, leader])} move together by <mimic>, which cannot be modelled"
                raise self.invalid(f"{problem}; lock them")
        if not joints or len({*joints, *locked}) < len(joints) + len(locked):
            raise self.invalid("an arm needs at least one movable joint, each named once and not locked")
        positions, held = np.zeros(self._whole.nq), self.held(joints, locked)
        for name, position in held.items():
            if not math.isfinite(position):
                raise self.invalid(f"joint {quoted(name)} cannot be locked at {position}")
            positions[self._whole.getJointId(name) - 1] = position
        return pinocchio.buildReducedModel(self._whole, [self._whole.getJointId(name) for name in held], positions)

    def _content(self, path: str | os.PathLike) -> bytes:
        try:
            with open(path, "rb") as file:
                content = file.read(_MAX_BYTES + 1)
        except OSError as error:
            raise self.invalid(error.strerror or str(error)) from None
        if len(content) > _MAX_BYTES:
            raise self.invalid(f"it is past the limit of {_MAX_BYTES >> 20} MiB for a URDF; is it the right file?")
        return content

    def _parsed(self, content: str | bytes) -> Element:
        """Like ROS's own parser, this knows no namespaces, so a prefix inside <gazebo> needs no declaration."""
        builder, parser = ElementTree.TreeBuilder(insert_comments=True), expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = builder.start, builder.end
        parser.CharacterDataHandler, parser.CommentHandler = builder.data, builder.comment
        try:
            parser.Parse(content.lstrip(), True)
        except (expat.ExpatError, ValueError, LookupError) as error:
            hint = "; if no mistake shows there, save it as UTF-8" if "token" in str(error) else ""
            raise self.invalid(f"not valid XML: {error}{hint}") from None
        level = [robot := builder.close()]
        for _ in range(_MAX_DEPTH):
            level = [child for element in level for child in element]
        if level:  # copying it or writing it would overflow the stack
            raise self.invalid(f"its elements are nested past the limit of {_MAX_DEPTH} levels")
        return robot

    def _by_name(self, tag: str) -> dict[str, Element]:
        elements = self.robot.findall(tag)
        names = [element.get("name", "") for element in elements]
        for name, count in Counter(names).items():
            if _is_xacro(name):
                raise self.invalid(f"{tag} {quoted(name)} has xacro expressions; {_EXPAND_XACRO}")
            if count > 1:
                raise self.invalid(f"it has {count} {tag}s named {quoted(name)}; give each its own name")
        return dict(zip(names, elements, strict=True))

    def _numbers(self, owner: Element, path: str, key: str, default: str, size: int, finite: bool = True) -> np.ndarray:
        """The attribute `key` of the element at `path` inside a link or a joint."""
        element = owner.find(path)
        text = default if element is None else element.get(key, default)
        try:
            return (np.asarray_chkfinite if finite else np.asarray)(text.split(), float).reshape(size)
        except ValueError:
            tag = path.partition("[")[0].rpartition("/")[2]
            place = f"{owner.tag} {quoted(owner.get('name'))} has <{tag} {key}={quoted(text)}>"
            problem = f"with xacro expressions; {_EXPAND_XACRO}" if _is_xacro(text) else "which is not valid"
            raise self.invalid(f"{place}, {problem}") from None

    def _number(self, owner: Element, path: str, key: str, default: str = "", finite: bool = True) -> float:
        return float(self._numbers(owner, path, key, default, 1, finite)[0])

    def _replace_quaternions(self, owner: Element) -> None:
        """Turns URDF 1.1's `quat_xyzw` into `rpy`, which is all that MuJoCo and older parsers read."""
        for path in ("origin", "inertial/origin", "visual/origin", "collision/origin"):
            while (origin := owner.find(with_quaternion := f"{path}[@quat_xyzw]")) is not None:
                place = f"{owner.tag} {quoted(owner.get('name'))} has quat_xyzw"
                if self.robot.get("version", "1.0") == "1.0":
                    raise self.invalid(f'{place}, which ROS ignores without <robot version="1.1">; add that')
                quaternion = self._numbers(owner, with_quaternion, "quat_xyzw", "", 4)
                if "rpy" in origin.attrib or not quaternion.any():
                    raise self.invalid(f"{place} beside rpy, or of all zeros; give one rotation")
                angles = pinocchio.rpy.matrixToRpy(pinocchio.Quaternion(quaternion).normalized().matrix())
                origin.set("rpy", " ".join(map(repr, angles.tolist())))
                del origin.attrib["quat_xyzw"]

    def _whole_model(self) -> Any:
        """Pinocchio gets only what dynamics needs, as URDF 1.0, so that each of its releases reads the same."""
        bare = Element("robot", name="arm")
        for name, link in self.links.items():
            SubElement(bare, "link", name=_LINK + name).extend(link.findall("inertial"))
        for name, joint in self.joints.items():
            # Pinocchio would give a continuous joint two coordinates.
            copied = SubElement(bare, "joint", name=name, type=joint.get("type", "").replace("continuous", "revolute"))
            for end in (*joint.findall("parent"), *joint.findall("child")):
                SubElement(copied, end.tag, link=_LINK + end.get("link", ""))
            for tag, keys, default in _JOINT_NUMBERS:
                if tag == "origin" or name in self.movable:
                    numbers = {
                        key: self._numbers(joint, tag, key, default, len(default.split())).tolist() for key in keys
                    }
                    SubElement(copied, tag, {key: " ".join(map(repr, each)) for key, each in numbers.items()})
            effort = self._number(joint, "limit", "effort", "0", finite=False) if name in self.movable else 0.0
            SubElement(copied, "limit", effort=repr(effort if math.isfinite(effort) else 0.0), velocity="0")
        try:
            model = pinocchio.buildModelFromXML(ElementTree.tostring(bare, "unicode"))
        except ValueError:
            raise self.invalid("it is not a valid URDF, for the reason that its parser has printed") from None
        if model.nv != len(self.movable) or len({self.child(name) for name in self.joints}) < len(self.joints):
            raise self.invalid("its joints form a closed loop, which cannot be modelled")
        return model


def link_placements(model: Any, index: int) -> dict[str, Any]:
    """The links that are fixed to joint `index` of a `Urdf.model`, with their poses in that joint's frame."""
    return {
        frame.name.removeprefix(_LINK): frame.placement
        for frame in model.frames
        if frame.type == pinocchio.FrameType.BODY and getattr(frame, _PARENT) == index
    }


def _is_xacro(text: str) -> bool:
    return "${" in text or "$(" in text
