"""Three machines that the tracker was not developed on. Each gives a model, stamps, inputs, outputs and the truth."""

import math
import tempfile
from pathlib import Path

import mujoco
import numpy as np
from scipy.integrate import odeint

from adaptd.models import Dynamics, MuJoCo


def _integrated(change, true, state, t, inputs):
    states = [np.array(state, float)]
    for k in range(len(t) - 1):
        states.append(odeint(lambda x, _, u=inputs[k]: change(x, u, true), states[-1], t[k : k + 2], rtol=1e-8)[1])
    return np.array(states)


def tanks():
    """A pump fills one tank, which drains into another. Only the lower level is measured, with a fifth lost."""

    def change(x, u, p):
        between, out = p["upper"] * math.sqrt(max(x[0], 0.0)), p["lower"] * math.sqrt(max(x[1], 0.0))
        return p["pump"] * u[0] - between, between - out

    random, true = np.random.default_rng(1), {"pump": 0.011, "upper": 0.016, "lower": 0.012}
    t, pump = np.cumsum(random.uniform(0.7, 1.3, 2400)), np.repeat(random.uniform(0.2, 1.0, 40), 60)[:, None]
    level = random.normal(_integrated(change, true, [0.3, 0.2], t, pump)[:, 1:], 0.003)
    level[random.random(len(t)) < 0.2] = math.nan
    params = {name: {"init": 0.02, "min": 0.002, "max": 0.06} for name in true}
    return Dynamics(change, params, [0.1, 0.1], lambda x, u, p: x[1]), t, pump, level, true


def battery():
    """A cell's voltage under pulses of current, at 5 Hz in steps of 1 mV. Its charge and polarisation are hidden."""

    def change(x, u, p):
        return -u[0] / (3600 * p["capacity"]), (p["slow_ohms"] * u[0] - x[1]) / p["lag"]

    def volts(x, u, p):
        return 3.4 + 0.5 * x[0] + 0.3 * x[0] ** 3 - 0.4 * math.exp(-12 * x[0]) - p["ohms"] * u[0] - x[1]

    random, true = np.random.default_rng(2), {"capacity": 2.3, "ohms": 0.042, "slow_ohms": 0.018, "lag": 35.0}
    t, amperes = np.arange(12_000) / 5, np.repeat(random.choice([-2.0, 0.0, 2.0, 4.0, 7.0], 120), 100)[:, None]
    states = _integrated(change, true, [0.93, 0.0], t, amperes)
    voltage = np.round(random.normal([[volts(x, u, true)] for x, u in zip(states, amperes, strict=True)], 0.001), 3)
    params = {
        "capacity": {"init": 3.0, "min": 1.0, "max": 4.0},
        "ohms": {"init": 0.02, "min": 0.005, "max": 0.2},
        "slow_ohms": {"init": 0.04, "min": 0.001, "max": 0.2},
        "lag": {"init": 15.0, "min": 2.0, "max": 200.0},
    }
    return Dynamics(change, params, [0.5, 0.0], volts), t, amperes, voltage, true


_CART_POLE = """<mujoco><option timestep="0.0025"/><worldbody>
  <body name="cart"><joint name="rail" type="slide" axis="1 0 0" damping="2"/><geom size=".05" mass="1" contype="0"/>
    <body name="pole"><joint name="pivot" axis="0 1 0" damping="0.005"/>
      <geom type="capsule" fromto="0 0 0 0 0 .6" size=".01" mass=".3" contype="0"/>
    </body>
  </body>
</worldbody><actuator><motor name="belt" joint="rail"/></actuator></mujoco>"""


def cart_pole():
    """A MuJoCo pole that is balanced at 200 Hz from two encoders, with commands that act 10 ms late."""
    true = {"body.cart.mass": 1.35, "joint.rail.damping": 3.1, "actuator.belt.gain": 0.85, "delay": 0.01}
    plant = mujoco.MjModel.from_xml_string(_CART_POLE)
    plant.body_mass[1], plant.dof_damping[0], plant.actuator_gainprm[0, 0], _ = true.values()
    data, t, resolution = mujoco.MjData(plant), np.arange(6000) / 200, np.array([5e-5, 2 * np.pi / 8192])
    mujoco.mj_setConst(plant, data)
    forces, outputs = np.zeros((len(t), 1)), np.full((len(t), 4), math.nan)
    for k, now in enumerate(t):
        q = outputs[k, :2] = np.round(data.qpos / resolution) * resolution
        speed, wish = (q - outputs[max(k - 2, 0), :2]) * 100, 0.15 * np.sign(np.sin(0.9 * now)) + 0.1 * np.sin(4 * now)
        forces[k] = np.dot([10, 70], q - [wish, 0]) + np.dot([16, 13], speed)
        data.ctrl = forces[max(k - 2, 0)]
        mujoco.mj_step(plant, data, 2)
    bounds = {
        "body.cart.mass": (0.3, 3),
        "joint.rail.damping": (0, 10),
        "actuator.belt.gain": (0.3, 2),
        "delay": (0, 0.05),
    }
    with tempfile.TemporaryDirectory() as folder:
        (path := Path(folder, "cart_pole.xml")).write_text(_CART_POLE)
        model = MuJoCo(path, {name: {"min": low, "max": high} for name, (low, high) in bounds.items()})
    return model, t, forces, outputs, true


MACHINES = (tanks, battery, cart_pole)
