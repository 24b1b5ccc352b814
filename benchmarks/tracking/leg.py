"""A two-link MuJoCo leg that swings under PD control at 500 Hz, with nine unknowns and a shin whose mass steps."""

from pathlib import Path

import mujoco
import numpy as np

from adaptd.models import MuJoCo

FILE = Path(__file__).with_name("leg.xml")
RATE_HZ, SECONDS, STEP_AT_S, STEP_KG = 500, 30, 20, 0.4
NOISE = np.array([1e-3, 1e-3, 2e-2, 2e-2])  # rad and rad/s

PARAMS = {
    "body.thigh.mass": {"min": 0.5, "max": 4.0},
    "body.shin.mass": {"min": 0.2, "max": 3.0},
    **{f"joint.{joint}.damping": {"min": 0.0, "max": 1.0} for joint in ("hip", "knee")},
    **{f"joint.{joint}.frictionloss": {"min": 0.0, "max": 1.0} for joint in ("hip", "knee")},
    **{f"joint.{joint}.armature": {"min": 0.0, "max": 0.1} for joint in ("hip", "knee")},
    "actuator.knee.gain": {"min": 0.5, "max": 1.5},
}
LEG = MuJoCo(FILE, PARAMS)


def swing(seed, seconds=SECONDS):
    """Stamps, ctrl, noisy qpos and qvel, and the true values at each stamp, which are up to 40% from the file's."""
    random, t = np.random.default_rng(seed), np.arange(seconds * RATE_HZ) / RATE_HZ
    true = np.tile(LEG.init * random.uniform(0.6, 1.4, LEG.init.size), (t.size, 1))
    true[t >= STEP_AT_S, 1] += STEP_KG
    hz, phases = np.array([[0.23, 0.71, 1.7], [0.31, 0.93, 2.1]]), random.uniform(0, 6, (2, 3))
    planned = (np.sin(2 * np.pi * hz * t[:, None, None] + phases) * [0.6, 0.3, 0.15]).sum(axis=2)
    model = mujoco.MjModel.from_xml_path(str(FILE))
    data, inputs, outputs = mujoco.MjData(model), np.empty((t.size, 2)), random.normal(0, NOISE, (t.size, 4))
    for k, values in enumerate(true):
        if k == 0 or values[1] != true[k - 1, 1]:
            model.body_mass[1:], model.dof_damping, model.dof_frictionloss, model.dof_armature = values[:8].reshape(
                4, 2
            )
            model.actuator_gainprm[1, 0] = values[8]
            mujoco.mj_setConst(model, mujoco.MjData(model))
        outputs[k] += [*data.qpos, *data.qvel]
        data.ctrl = inputs[k] = [30, 15] * (planned[k] - outputs[k, :2]) - [1.5, 0.5] * outputs[k, 2:]
        mujoco.mj_step(model, data)
    return t, inputs, outputs, true
