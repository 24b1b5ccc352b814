"""A three-joint MuJoCo arm and a path for it to follow.

arm = Arm(payload_kg=1.5)
for _ in range(4000):
    want = arm.target
    feedback = kp * (want.position - arm.position) + kd * (want.velocity - arm.velocity)
    arm.step(want.torque + want.regressor @ [payload_kg, *friction] + feedback)
"""

from functools import cache
from importlib.resources import files
from typing import NamedTuple

import mujoco
import numpy as np
from numpy.typing import ArrayLike, NDArray

Array = NDArray[np.float64]

JOINTS = ("base", "shoulder", "elbow")
RATE_HZ = 1000
LAP_STEPS = 4 * RATE_HZ  # the path repeats after this many
FRICTION = (0.5, 0.5, 0.5)  # viscous, N·m·s/rad, as the arm left the factory

# Each joint swings at its own frequency, so that one parameter's effect cannot pass for another's.
_CENTRE = np.array([0.0, 0.6, -1.0])
_SWING = np.array([0.8, 0.4, 0.5])
_CYCLES_PER_LAP = np.array([2, 3, 4])


class Setpoint(NamedTuple):
    """One step of the path. Following it exactly takes `torque + regressor @ [payload_kg, *friction]`."""

    position: Array  # (3,) rad
    velocity: Array  # (3,) rad/s
    acceleration: Array  # (3,) rad/s²
    torque: Array  # (3,) N·m, for an empty gripper and no friction
    regressor: Array  # (3, 4) N·m more for each kg of payload, and for each unit of each joint's friction


class Arm:
    """Starts on the path, at the path's own velocity. Motors saturate at 150 N·m."""

    def __init__(
        self,
        payload_kg: float = 0.0,
        friction: ArrayLike = FRICTION,
        dry_friction: ArrayLike = 0.0,
        start_step: int = 0,
    ) -> None:
        """`dry_friction` is Coulomb friction in N·m, which `Setpoint.regressor` leaves out."""
        self.model = _model(payload_kg)
        self.model.dof_frictionloss[:] = dry_friction
        self.data = mujoco.MjData(self.model)
        self.steps = start_step
        self.parked = False  # holds the setpoint still; the path is at rest at the start and the middle of a lap
        self.position: Array = self.data.qpos  # live views, in rad and rad/s
        self.velocity: Array = self.data.qvel
        self.position[:], self.velocity[:] = self.target.position, self.target.velocity
        self.payload_kg = payload_kg
        self.set_friction(friction)

    @property
    def target(self) -> Setpoint:
        """Where the arm should be now."""
        return _parked_at(self.steps % LAP_STEPS) if self.parked else path()[self.steps % LAP_STEPS]

    @property
    def friction(self) -> Array:
        return self.model.dof_damping.copy()

    def set_friction(self, friction: ArrayLike) -> None:
        self.model.dof_damping[:] = friction

    def set_payload(self, payload_kg: float) -> None:
        _add_mass(self.model, payload_kg - self.payload_kg)
        self.payload_kg = payload_kg

    def step(self, torque: ArrayLike, push: ArrayLike = 0.0) -> None:
        """Applies `torque` for one millisecond, while something outside adds `push` (N·m) to the joints."""
        self.data.ctrl[:], self.data.qfrc_applied[:] = torque, push
        mujoco.mj_step(self.model, self.data)
        self.steps += not self.parked


@cache
def path() -> tuple[Setpoint, ...]:
    """One lap, worked out ahead so that a control loop only looks it up."""
    frequency = 2 * np.pi * _CYCLES_PER_LAP * RATE_HZ / LAP_STEPS
    phase = np.outer(np.arange(LAP_STEPS) / RATE_HZ, frequency)
    position = _CENTRE - _SWING * np.cos(phase)
    # Differences as MuJoCo's integrator takes them, so that a controller with the true values stays on the path.
    velocity = (position - np.roll(position, 1, axis=0)) * RATE_HZ
    next_velocity = np.roll(velocity, -1, axis=0)
    acceleration = (next_velocity - velocity) * RATE_HZ
    empty, one_kg = (_inverse_dynamics(_model(kg), position, velocity, acceleration) for kg in (0.0, 1.0))
    regressor = np.dstack([one_kg - empty, next_velocity[:, :, None] * np.eye(len(JOINTS))])
    columns = position, velocity, acceleration, empty, regressor
    for column in columns:
        column.flags.writeable = False
    return tuple(map(Setpoint, *columns))


@cache
def _parked_at(step: int) -> Setpoint:
    position, still = path()[step].position, np.zeros(len(JOINTS))
    empty, one_kg = (_inverse_dynamics(_model(kg), position[None], still[None], still[None])[0] for kg in (0.0, 1.0))
    return Setpoint(position, still, still, empty, np.column_stack([one_kg - empty, np.diag(still)]))


def _model(payload_kg: float) -> mujoco.MjModel:
    model = mujoco.MjModel.from_xml_string(files(__package__).joinpath("arm.xml").read_text())
    _add_mass(model, payload_kg)
    return model


def _add_mass(model: mujoco.MjModel, kg: float) -> None:
    model.body("gripper").mass += kg
    mujoco.mj_setConst(model, mujoco.MjData(model))  # it overwrites the state that it is given


def _inverse_dynamics(model: mujoco.MjModel, position: Array, velocity: Array, acceleration: Array) -> Array:
    data, torque = mujoco.MjData(model), np.empty_like(position)
    for step in range(len(position)):
        data.qpos, data.qvel, data.qacc = position[step], velocity[step], acceleration[step]
        mujoco.mj_inverse(model, data)
        torque[step] = data.qfrc_inverse
    return torque
