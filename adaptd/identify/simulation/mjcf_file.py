"""What to learn of an MJCF file, and which columns of a log are its signals, unless the user says otherwise."""

import math
from collections.abc import Sequence
from fnmatch import fnmatchcase
from pathlib import Path

import mujoco
import numpy as np

from adaptd.identify.logs.headings import name_and_unit, words
from adaptd.identify.logs.joint_columns import POSITION, VELOCITY, chosen, recognised, with_names
from adaptd.models import mjcf
from adaptd.models.mujoco_model import MuJoCo
from adaptd.protocol.errors import Invalid, listing, quoted

_USUAL = ("body.*.mass", "joint.*.damping", "joint.*.frictionloss", "joint.*.armature")
_FACTOR = 5.0  # by which the truth may differ from the file's number
# Default upper bounds, as multiples of the inertia that the joint moves, in SI units.
_PER_INERTIA = {"armature": 5.0, "damping": 50.0, "frictionloss": 50.0, "stiffness": 1000.0}
_LONGEST_DELAY_S = 0.2
_CONTROL_WORDS = {"u", "ctrl", "control", "command", "cmd"}


def load_mjcf(path: Path, wanted: Sequence[str]) -> MuJoCo:
    """`wanted` is --params: names that may have wildcards, each perhaps with "=MIN:MAX"."""
    compiled, params = mjcf.load(path), {}
    offered = _names(compiled)
    for pattern, _, bounds in (text.partition("=") for text in wanted or _USUAL):
        pattern = pattern.strip()
        names = [name for name in offered if fnmatchcase(name, pattern)] if "*" in pattern else [pattern]
        if wanted and not names:
            raise Invalid(f"{path}: {quoted(pattern)} matches none of {listing(offered)}")
        for name in names:
            params[name] = (
                _given_bounds(compiled, path, name, bounds) if bounds else _usual_bounds(compiled, path, name)
            )
    if not params:
        raise Invalid(f"{path}: its moving bodies and its joints have no names; name those that are to be learned")
    return MuJoCo(path, params)


def input_places(compiled: mujoco.MjModel, headings: Sequence[str]) -> list[int]:
    """For each actuator, the column that has its name or number and a word such as "ctrl"."""
    spelled = {place: words(name_and_unit(heading)[0]) for place, heading in enumerate(headings)}
    found = {
        " ".join(word for word in each if word not in _CONTROL_WORDS): place
        for place, each in spelled.items()
        if _CONTROL_WORDS & set(each)
    }
    first, places = 0 if "0" in found else 1, []
    names = mjcf.names_of(compiled, "actuator")
    for index, name in enumerate(names if len(names) == compiled.nu else [""] * compiled.nu):  # one may have several
        number = str(first + index)
        spellings = [" ".join(words(name or number)), number, *([""] if compiled.nu == 1 else [])]
        if (place := next((found[each] for each in spellings if each in found), None)) is None:
            wanted = quoted(f"{name}.ctrl" if name else f"ctrl{number}")
            raise Invalid(f"it has no column {wanted}; name one of {listing(headings)} for each actuator with --inputs")
        places.append(place)
    return places


def output_places(compiled: mujoco.MjModel, headings: Sequence[str]) -> list[tuple[int, float] | None]:
    """For each of qpos and qvel, its column and that one's factor to SI units. It finds only hinges and slides."""
    joints = {
        joint.name or f"joint {joint.id}": (int(joint.qposadr[0]), compiled.nq + int(joint.dofadr[0]))
        for joint in map(compiled.joint, range(compiled.njnt))
        if joint.qpos0.size == 1
    }
    columns = [each for each in recognised(headings, list(joints)) if each.quantity in (POSITION, VELOCITY)]
    places: list[tuple[int, float] | None] = [None] * (compiled.nq + compiled.nv)
    for (quantity, joint), column in chosen(with_names(columns, list(joints)), False).items():
        places[joints[str(joint)][quantity]] = column.place, column.factor
    if not any(places):
        example = listing(f"{name}.{word}" for name in list(joints)[:1] for word in ("position", "velocity"))
        raise Invalid(f"it has no columns such as {example}; name one for each of qpos and qvel with --outputs")
    return places


def _names(compiled: mujoco.MjModel) -> list[str]:
    bodies = [body.name for body in map(compiled.body, range(compiled.nbody)) if body.weldid[0] and body.mass[0]]
    joints = [joint.name for joint in map(compiled.joint, range(compiled.njnt)) if joint.qpos0.size < 7]  # not free
    kinds = {
        "body": (bodies, ("mass", "inertia")),
        "joint": (joints, _PER_INERTIA),
        "actuator": (mjcf.names_of(compiled, "actuator"), ("gain",)),
        "geom": (mjcf.names_of(compiled, "geom"), ("friction",)),
    }
    return [f"{kind}.{name}.{key}" for kind, (names, keys) in kinds.items() for name in names if name for key in keys]


def _given_bounds(compiled: mujoco.MjModel, path: Path, name: str, text: str) -> dict:
    try:
        low, high = map(float, text.split(":"))
    except ValueError:
        low = high = math.nan
    if not -math.inf < low < high < math.inf:
        raise Invalid(f"--params needs NAME=MIN:MAX with MIN below MAX, not {quoted(f'{name}={text}')}")
    init = 0.0 if name == "delay" else mjcf.Place(compiled, name, path).get(compiled)
    return {"init": np.clip(init, low, high).tolist(), "min": low, "max": high}


def _usual_bounds(compiled: mujoco.MjModel, path: Path, name: str) -> dict:
    if name == "delay":
        return {"min": -_LONGEST_DELAY_S, "max": _LONGEST_DELAY_S, "unit": "s"}
    value = np.array(mjcf.Place(compiled, name, path).get(compiled))
    low, high = np.sort([value / _FACTOR, value * _FACTOR], axis=0)
    if name.startswith("joint."):  # files often leave these at 0
        joint, _, key = name.removeprefix("joint.").rpartition(".")
        low, high = np.zeros(()), np.maximum(high, _PER_INERTIA[key] * compiled.joint(joint).M0.max())
    if not (low < high).all():
        raise Invalid(f"{path}: {quoted(name)} is 0 there; give its bounds, as in --params {name}=0:1")
    return {"min": low.tolist(), "max": high.tolist()}
