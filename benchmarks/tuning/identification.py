"""Nine parameters of the MuJoCo arm, fitted to a noisy trajectory by `adaptd tune` and by `mujoco.sysid`."""

from contextlib import redirect_stdout

import mujoco
import numpy as np

from adaptd.sim.arm import Arm
from adaptd.tuning.options import Options
from adaptd.tuning.results import checked_result
from adaptd.tuning.search.search import Search
from benchmarks.tuning.task import Task

# Each joint's viscous friction, dry friction and rotor inertia.
START, LOW, HIGH = np.repeat([[0.5, 0.3, 0.1], [0.05, 0.02, 0.01], [4.0, 1.5, 0.6]], 3, axis=1)
NOISE = 1e-4  # rad


def trajectory(x):
    """The joints' angles over two seconds, under soft gains."""
    arm, angles = Arm(1.0, x[:3], x[3:6]), []
    arm.model.dof_armature[:] = x[6:]
    mujoco.mj_setConst(arm.model, mujoco.MjData(arm.model))
    for _ in range(2000):
        want = arm.target
        arm.step(want.torque + 60 * (want.position - arm.position) + 4 * (want.velocity - arm.velocity))
        angles.append(arm.position.copy())
    return np.array(angles[::5])


def with_adaptd(residuals):
    space = Task("", None, START, LOW, HIGH, 0).space
    search = Search(space, Options())
    while not search.is_finished and len(search.record) < 400:
        step = search.propose()
        search.learn(step, [checked_result(residuals(space.values(point)), space.layout) for point in step.points])
    return space.values(search.best.point)


def with_sysid(residuals):
    from mujoco import sysid

    def batch(x, _):
        columns = [residuals(column).ravel() for column in x.reshape(len(START), -1).T]
        return [np.column_stack(columns) if x.ndim == 2 else columns[0]], None, None

    params = sysid.ParameterDict()
    params.add(sysid.Parameter("x", START, LOW, HIGH))
    with redirect_stdout(None):
        return sysid.optimize(params, batch, verbose=False)[0].as_vector()


def run(method, seed):
    """The simulations, and the worst relative error."""
    random, simulations = np.random.default_rng(seed), []
    truth = random.uniform(0.15, 0.8, START.size) * HIGH
    measured = trajectory(truth) + random.normal(0, NOISE, (400, 3))

    def residuals(x):
        simulations.append(x)
        return trajectory(x) - measured

    error = np.abs(method(residuals) / truth - 1).max()
    return len(simulations), error
