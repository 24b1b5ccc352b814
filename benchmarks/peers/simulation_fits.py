"""Offline fits of a simulation by SciPy's `least_squares` and by `mujoco.sysid`, each in many settings.

A peer is a list of calls that return flat values, and its first call has the library's defaults. Each is given the true
first state, which adaptd has to find.
"""

import contextlib
import io
import itertools
from functools import partial

import mujoco
import numpy as np
from mujoco import rollout
from scipy import linalg, optimize, signal

TOLERANCES = (1e-8, 1e-3, 1e-2, 1e-1)


def scipy_fits(model, simulate, outputs):
    """`simulate` takes flat values."""

    def fitted(method, x_scale, ftol):
        bounds = (model.low, model.high) if method != "lm" else (-np.inf, np.inf)
        options = {"bounds": bounds, "method": method, "x_scale": x_scale, "ftol": ftol}
        return optimize.least_squares(lambda values: (simulate(values) - outputs).ravel(), model.init, **options).x

    settings = itertools.product(("trf", "dogbox", "lm"), (1.0, "jac"), TOLERANCES)
    return [partial(fitted, *each) for each in settings]


def heaters_by_hand(t, power):
    """Exact for even stamps: the linear system's modes, each through a recursive filter."""
    interval = np.mean(np.diff(t))

    def simulate(values):
        *gains, loss, coupling, lag = values
        system = np.zeros((6, 6))
        system[:2, :2] = np.array([[-loss - coupling, coupling], [coupling, -loss - coupling]]) / 100
        system[2:4, :4], system[:2, 4:] = np.hstack([np.eye(2), -np.eye(2)]) / lag, np.diag(gains) / 100
        step = linalg.expm(system * interval)
        poles, modes = np.linalg.eig(step[:4, :4])
        drives = np.linalg.solve(modes, step[:4, 4:]) @ power.T
        return (modes[2:] @ [signal.lfilter([0, 1], [1, -p], u) for p, u in zip(poles, drives, strict=True)]).real.T

    return simulate


def quadrotor_by_hand(t, commands):
    interval = np.mean(np.diff(t))

    def simulate(values):
        kept = np.exp(-interval / values[3])
        speeds = signal.lfilter([0, 1 - kept], [1, -kept], (commands - commands[0]).T).T + commands[0]
        return (values[0] + (values[1] + values[2] * speeds) * speeds).sum(axis=1, keepdims=True)

    return simulate


def wheels_by_hand(t, angles, start):
    def simulate(values):
        left, right = (values[i] * np.diff(np.interp(t - values[3], t, angles[:, i]), prepend=0) for i in (0, 1))
        turns = (right - left) / values[2]
        headings = start[2] + turns.cumsum()
        path = start[0] + 1j * start[1] + np.cumsum((left + right) / 2 * np.exp(1j * (headings - turns / 2)))
        return np.column_stack([path.real, path.imag, headings])

    return simulate


def leg_by_hand(file, controls):
    model = mujoco.MjModel.from_xml_path(str(file))
    data, rest = mujoco.MjData(model), np.zeros(5)

    def simulate(values):
        model.body_mass[1:], model.dof_damping, model.dof_frictionloss, model.dof_armature = values[:8].reshape(4, 2)
        model.actuator_gainprm[1, 0] = values[8]
        mujoco.mj_setConst(model, data)
        return np.vstack([rest, rollout.rollout(model, data, rest, controls[:-1])[0][0]])[:, 1:]

    return simulate


def sysid_fits(model, file, t, controls, outputs):
    from mujoco import sysid

    spec = mujoco.MjSpec.from_file(str(file))
    compiled = spec.compile()
    for body in map(compiled.body, range(1, compiled.nbody)):  # so that a mass changes alone, as it does for adaptd
        own = spec.body(body.name)
        own.explicitinertial, own.mass, own.inertia = True, body.mass[0], body.inertia
        own.ipos, own.iquat = body.ipos, body.iquat
    for kind, joint in itertools.product(("JOINTPOS", "JOINTVEL"), spec.joints):
        sensor = {"type": getattr(mujoco.mjtSensor, f"mjSENS_{kind}"), "objtype": mujoco.mjtObj.mjOBJ_JOINT}
        spec.add_sensor(name=kind + joint.name, objname=joint.name, **sensor)
    compiled = spec.compile()

    def modify(spec, param):
        kind, name, key = param.name.replace(".gain", ".gainprm").split(".")
        if np.ndim(getattr(element := getattr(spec, kind)(name), key)):
            getattr(element, key)[0] = param.value[0]
        else:
            setattr(element, key, param.value[0])

    params = sysid.ParameterDict()
    for name, *numbers in zip(model.params, model.init, model.low, model.high, strict=True):
        params.add(sysid.Parameter(name, *numbers, modifier=modify))
    rest = sysid.create_initial_state(compiled, np.zeros(compiled.nq))
    # A rollout stamps each step's sensors with the time after that step.
    measured = sysid.TimeSeries.from_names(t[1:], outputs[:-1], compiled)
    sequences = sysid.ModelSequences("leg", spec, "swing", rest, sysid.TimeSeries(t, controls), measured)
    residual = sysid.build_residual_fn(models_sequences=[sequences])

    def fitted(optimizer, **options):
        with contextlib.redirect_stdout(io.StringIO()):  # verbose=False does not reach the optimizer
            return sysid.optimize(params, residual, optimizer, verbose=False, **options)[1].x

    fits = [partial(fitted, "mujoco", xtol=each, x_scale=scale) for each in TOLERANCES for scale in (None, "jac")]
    return fits + [partial(fitted, "scipy_parallel_fd", ftol=each, x_scale="jac") for each in TOLERANCES[1:]]
