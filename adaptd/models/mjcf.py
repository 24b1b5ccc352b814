"""The numbers of a MuJoCo model that can be learned: where they lie in a compiled model, and in its file."""

import os
from pathlib import Path
from typing import Any

import mujoco
import numpy as np

from adaptd.protocol.errors import Invalid, listing, quoted

# For each kind of element and attribute, the array of MjModel that holds it.
_ARRAYS = {
    "body": {"mass": "body_mass", "inertia": "body_inertia"},
    "joint": {
        "damping": "dof_damping",
        "frictionloss": "dof_frictionloss",
        "armature": "dof_armature",
        "stiffness": "jnt_stiffness",
    },
    "actuator": {"gain": "actuator_gainprm"},
    "geom": {"friction": "geom_friction"},
}
_KP, _KV = 1, 2  # where in an actuator's biasprm a servo has the negative of its gain


def load(path: Path) -> mujoco.MjModel:
    try:
        model = mujoco.MjModel.from_xml_path(str(path))
    except ValueError as error:
        raise Invalid(f"{path}: {' '.join(str(error).split()) if path.is_file() else 'no such file'}") from None
    # The inputs that are under way would be lost at each of the many starts of a simulation.
    if np.any(getattr(model, "actuator_delay", 0.0)):
        raise Invalid(f'{path}: an actuator has a delay of its own; remove that, and learn the parameter "delay"')
    return model


def names_of(model: mujoco.MjModel, kind: str) -> list[str]:
    """Of each body, joint, actuator or geom; empty where it has none."""
    count = getattr(model, f"name_{'jnt' if kind == 'joint' else kind}adr").size
    return [getattr(model, kind)(index).name for index in range(count)]


class Place:
    """Where a name such as "body.shin.mass" points."""

    def __init__(self, model: mujoco.MjModel, name: str, path: Path) -> None:
        self._kind, _, rest = str(name).partition(".")
        self._element, _, self._attribute = rest.rpartition(".")
        if self._attribute not in _ARRAYS.get(self._kind, {}):
            known = [f"{kind}.NAME.{attribute}" for kind, attributes in _ARRAYS.items() for attribute in attributes]
            raise Invalid(f"{path}: cannot learn {quoted(name)}; the names are {listing(known)}")
        names = names_of(model, self._kind)
        if not self._element or self._element not in names:
            raise Invalid(f"{path}: no {self._kind} {quoted(self._element)}; it has {listing(filter(None, names))}")
        self._array, self._id = _ARRAYS[self._kind][self._attribute], names.index(self._element)
        self._index: Any = self._id
        self._servo_terms: list[int] = []
        if self._array.startswith("dof_"):
            self._index = np.flatnonzero(model.dof_jntid == self._id)  # a ball joint has one number for three
        elif self._kind in ("actuator", "geom"):
            self._index = (self._id, 0)
        if self._kind == "actuator":
            bias, gain = model.actuator_biasprm[self._id], model.actuator_gainprm[self._id, 0]
            self._servo_terms = [term for term in (_KP, _KV) if gain and bias[term] == -gain][:1]

    def get(self, model: mujoco.MjModel) -> float | list[float]:
        value = getattr(model, self._array)[self._index]
        return value.tolist() if self._attribute == "inertia" else float(np.ravel(value)[0])

    def set(self, model: mujoco.MjModel, value: Any) -> None:
        getattr(model, self._array)[self._index] = value
        for term in self._servo_terms:
            model.actuator_biasprm[self._id, term] = -value

    def copy(self, model: mujoco.MjModel, spec: mujoco.MjSpec) -> None:
        """From a compiled model to the description that a file is written from."""
        element = getattr(spec, self._kind)(self._element)
        if self._kind == "body":  # the mass may have come from its geoms, so all of <inertial> is spelled out
            body = model.body(self._id)
            element.explicitinertial, element.mass, element.fullinertia[0] = True, body.mass[0], np.nan
            element.ipos, element.iquat, element.inertia = body.ipos, body.iquat, body.inertia
            element.ialt.type = mujoco.mjtOrientation.mjORIENTATION_QUAT
        elif self._kind != "actuator":  # `rewritten` copies all of those
            _set_first(element, self._attribute, self.get(model))


def _set_first(element: Any, attribute: str, value: Any) -> None:
    """Some attributes are one number in one release of MuJoCo, and several in another."""
    if np.ndim(getattr(element, attribute)):
        getattr(element, attribute)[0] = value
    else:
        setattr(element, attribute, value)


def rewritten(source: Path, model: mujoco.MjModel, places: list[Place], folder: Path) -> str:
    """The text of the file `source` with `model`'s numbers at these places, for a file in `folder`."""
    spec = mujoco.MjSpec.from_file(str(source))
    spec.compile()  # which fuses static bodies, as in `model`
    if spec.compiler.inertiafromgeom == mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_TRUE:
        spec.compiler.inertiafromgeom = mujoco.mjtInertiaFromGeom.mjINERTIAFROMGEOM_AUTO
    # The compiler would derive `dampratio`'s and `springdamper`'s gains anew from the learned inertias.
    for actuator, gains, biases in zip(spec.actuators, model.actuator_gainprm, model.actuator_biasprm, strict=True):
        actuator.gainprm, actuator.biasprm = gains, biases
    for joint, stiffness, dof in zip(spec.joints, model.jnt_stiffness, model.jnt_dofadr, strict=True):
        if joint.springdamper.all():
            joint.springdamper = np.zeros(2)
            _set_first(joint, "stiffness", stiffness)
            _set_first(joint, "damping", model.dof_damping[dof])
    for place in places:
        place.copy(model, spec)
    if folder.resolve() != source.parent and (spec.meshes or spec.textures or spec.hfields):
        spec.meshdir, spec.texturedir = (os.path.join(source.parent, old) for old in (spec.meshdir, spec.texturedir))
    try:
        compiled = spec.compile()
    except ValueError as error:
        raise Invalid(f"{source}: MuJoCo refuses these values: {' '.join(str(error).split())}") from None
    if not all(np.allclose(place.get(compiled), place.get(model), rtol=1e-6, atol=0) for place in places):
        raise Invalid(f"{source}: a <compiler> setting, such as settotalmass, overrides these values; remove it")
    return spec.to_xml()
