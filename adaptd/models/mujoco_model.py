"""A machine that is described by a MuJoCo file."""

import copy
import math
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import mujoco
import numpy as np
from mujoco import rollout

from adaptd.client.transfer.whole_file import whole_file
from adaptd.models import mjcf
from adaptd.models.angles import Angles
from adaptd.models.simulated import Simulated
from adaptd.protocol.errors import Invalid, quoted

_DELAY = "delay"
# Fewer steps run on one thread. So does a tracker's usual window, which would otherwise take every core from the loop.
_THREADED_STEPS = 5000
_START_S = 1e3  # simulations start at this time, since MuJoCo shows a divergence by setting its clock back to 0
_FULL = mujoco.mjtState.mjSTATE_FULLPHYSICS


class MuJoCo(Simulated):
    """The inputs are `ctrl`, and the outputs are `qpos` and then `qvel`.

    path: an MJCF file
    params: a config's table, in which `init` defaults to the file's value. The names are `body.NAME.mass` and
        `.inertia`; `joint.NAME.damping`, `.frictionloss`, `.armature` and `.stiffness`; `actuator.NAME.gain`;
        `geom.NAME.friction`; and `delay`, the seconds by which `ctrl` acts late
    """

    def __init__(self, path: str | os.PathLike, params: Mapping[str, Any]) -> None:
        self.path, model = Path(path).resolve(), mjcf.load(Path(path))
        if not isinstance(params, Mapping) or not all(isinstance(param, Mapping) for param in params.values()):
            raise Invalid(f'params must give a table with "min" and "max" for each name, not {quoted(params)}')
        self._model, self._outputs = model, model.nq + model.nv
        self._places = {name: mjcf.Place(model, name, Path(path)) for name in params if name != _DELAY}
        inits = {_DELAY: 0.0, **{name: place.get(model) for name, place in self._places.items()}}
        self._blank = np.empty(mujoco.mj_stateSize(model, _FULL))  # the time, qpos, qvel, act, and what plugins keep
        mujoco.mj_getState(model, mujoco.MjData(model), self._blank, _FULL)
        self._blank[0], self._in_full = _START_S, slice(1, 1 + self._outputs + model.na)
        filled = {name: {"init": inits[name], **param} for name, param in params.items()}
        super().__init__(filled, self._blank[self._in_full].copy(), _DELAY if _DELAY in params else None)
        for name, field in self.layout.fields.items():
            if field.stop - field.start != np.size(inits[name]):
                raise Invalid(f"{path}: {quoted(name)} is {np.size(inits[name])} numbers, not of shape {field.shape}")
        offsets = {mujoco.mjtJoint.mjJNT_FREE.value: 3, mujoco.mjtJoint.mjJNT_BALL.value: 0}
        joints = zip(model.jnt_qposadr.tolist(), model.jnt_type.tolist(), strict=True)
        self._quaternions = [start + offsets[kind] for start, kind in joints if kind in offsets]
        self._variants: dict[bytes, mujoco.MjModel] = {}
        self._datas: list[mujoco.MjData] = []

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "_variants": {}, "_datas": []}

    def write(self, values: Any, path: str | os.PathLike) -> None:
        """Writes the model with these values as one MJCF file, in MuJoCo's own layout and without comments."""
        (model,) = self._with_values(self.flat(values)[None])
        text = mjcf.rewritten(self.path, model, list(self._places.values()), Path(path).parent)
        with whole_file(Path(path), force=True) as file:
            file.write(text.encode())

    def check_inputs(self, inputs: np.ndarray) -> None:
        if inputs.size != self._model.nu:
            raise Invalid(f"{self.path} needs {self._model.nu} inputs, one for each of ctrl, not {inputs.size}")

    def check(self, inputs: np.ndarray, outputs: np.ndarray) -> None:
        self.check_inputs(inputs)
        if outputs.size != self._outputs:
            raise Invalid(
                f"{self.path} needs {self._outputs} outputs, {self._model.nq} of qpos and then {self._model.nv} of "
                f"qvel, not {outputs.size}; give NaN for what is not measured"
            )

    def measure(self, inputs: np.ndarray, states: np.ndarray, values: np.ndarray) -> np.ndarray:
        return states[..., : self._outputs]

    def residuals(self, measured: np.ndarray, simulated: np.ndarray, angles: Angles | None = None) -> np.ndarray:
        measured = measured.copy()
        for start in self._quaternions:  # q and -q are the same rotation
            part = slice(start, start + 4)
            measured[np.sum(measured[:, part] * simulated[:, part], axis=1) < 0, part] *= -1
        return super().residuals(measured, simulated, angles)

    def advance(
        self,
        t: np.ndarray,
        inputs: np.ndarray,
        starts: np.ndarray,
        count: int,
        states: np.ndarray,
        values: np.ndarray,
        delays: np.ndarray,
    ) -> np.ndarray:
        """MuJoCo steps evenly, each step with the mean of the inputs over it. The stamps are interpolated."""
        groups, members, size = states.shape
        if not groups * count:
            return np.empty((groups, members, count, size))
        timestep = min(self._model.opt.timestep, float(np.median(np.diff(t))))
        places = (t[starts[:, None] + np.arange(1, count + 1)] - t[starts, None]) / timestep  # (groups, count)
        steps = max(1, math.ceil(places.max() - 1e-6))
        edges = t[starts, None] + timestep * np.minimum(np.arange(steps + 1), places[:, -1:])
        controls = _means(t, inputs, edges[:, None] - delays[:, None]).reshape(groups * members, steps, -1)
        first = np.tile(self._blank, (groups * members, 1))
        first[:, self._in_full] = states.reshape(-1, size)
        models = self._with_values(values)
        for model in models:
            model.opt.timestep = timestep
        later = self._roll_out(models * groups, first, controls)
        later[later[..., 0] < _START_S] = math.nan

        path = np.concatenate([first[:, None], later], axis=1)[..., self._in_full].reshape(groups, members, -1, size)
        before = np.clip(np.ceil(places - 1e-6).astype(int) - 1, 0, steps - 1)[:, None, :, None]
        earlier, after = np.take_along_axis(path, before, 2), np.take_along_axis(path, before + 1, 2)
        return earlier + (places[:, None, :, None] - before) * (after - earlier)

    def _roll_out(self, models: list[mujoco.MjModel], first: np.ndarray, controls: np.ndarray) -> np.ndarray:
        batch, steps, _ = controls.shape
        threads = min(len(os.sched_getaffinity(0)), batch) if batch * steps >= _THREADED_STEPS else 1
        later, sensors = np.empty((batch, steps, first.shape[1])), np.empty((batch, steps, self._model.nsensordata))
        with _no_warnings(), rollout.Rollout(nthread=threads if threads > 1 else 0) as pool:
            datas = self._scratch(threads)
            pool.rollout(models, datas, first, controls, skip_checks=True, nstep=steps, state=later, sensordata=sensors)
        return later

    def _scratch(self, count: int) -> list[mujoco.MjData]:
        self._datas += [mujoco.MjData(self._model) for _ in range(count - len(self._datas))]
        return self._datas[:count]

    def _with_values(self, values: np.ndarray) -> list[mujoco.MjModel]:
        """A compiled model for each row. Copies are kept and reused, since one with meshes is large."""
        keys = [row.tobytes() for row in values]
        spare = [key for key in self._variants if key not in keys]
        for key, row in zip(keys, values, strict=True):
            if key not in self._variants:
                model = self._variants.pop(spare.pop()) if spare else copy.copy(self._model)
                named = self.layout.split(row)
                for name, place in self._places.items():
                    place.set(model, named[name])
                mujoco.mj_setConst(model, *self._scratch(1))  # what the compiler derives from masses and armatures
                self._variants[key] = model
        return [self._variants[key] for key in keys]


def _means(t: np.ndarray, inputs: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """The means of the held inputs between neighbouring `edges`, which lie along the last axis."""
    areas = np.cumsum(np.vstack([np.zeros_like(inputs[:1]), inputs[:-1] * np.diff(t)[:, None]]), axis=0)
    held = np.maximum(np.searchsorted(t, edges, "right") - 1, 0)
    up_to = areas[held] + inputs[held] * (edges - t[held])[..., None]
    seconds = np.diff(edges)[..., None]
    # Within one sample's hold, its input is used as it is, free of the areas' rounding.
    is_one = (np.diff(held) == 0)[..., None] | (seconds < 1e-9)
    return np.where(is_one, inputs[held[..., :-1]], np.diff(up_to, axis=-2) / np.maximum(seconds, 1e-9))


@contextmanager
def _no_warnings() -> Iterator[None]:
    """MuJoCo would print each divergence, and add it to a log file in the working folder."""
    users_own = mujoco.get_mju_user_warning()
    mujoco.set_mju_user_warning(lambda _: None)
    try:
        yield
    finally:
        mujoco.set_mju_user_warning(users_own)
