"""Machines that never change, each with a model that lacks some of its effects, as every real machine's model does.

No values are true then. The score is the simulation's RMS error with the final values, over that of batch least squares
on the same log. A seed draws the machine, the size of what the model lacks, the motion and the noise.
"""

import math

import numpy as np
from scipy.optimize import least_squares
from scipy.signal import lfilter

from adaptd.models import DiffDrive, Dynamics
from benchmarks.tracking.plants import PLANTS
from benchmarks.tracking.problems import Problem
from clients.python import heater, quadrotor

_WHEELED = DiffDrive(radius=0.05, track=0.3)
_SPRING, _LAG = PLANTS["hidden speed"], PLANTS["delayed"]


def _drain(x, u, p):
    between = p["upper"] * math.sqrt(max(x[0], 0.0))
    return p["pump"] * u[0] - between, between - p["lower"] * math.sqrt(max(x[1], 0.0))


_TANKS = Dynamics(
    _drain, {name: {"init": 0.02, "min": 0.002, "max": 0.06} for name in ("pump", "upper", "lower")}, [0.2, 0.2]
)


def _slow(random, samples, correlation, columns=1):
    """Noise of unit variance that is correlated over that many samples."""
    kept = math.exp(-1 / correlation)
    return lfilter([math.sqrt(1 - kept**2)], [1, -kept], random.normal(size=(samples, columns)), axis=0)


def _integrated(change, state, t):
    """By the midpoint rule. `change` takes the state and the sample's index."""
    states = [np.array(state, float)]
    for k, h in enumerate(np.diff(t)):
        states.append(states[-1] + h * np.array(change(states[-1] + h / 2 * np.array(change(states[-1], k)), k)))
    return np.array(states)


def _problem(model, t, inputs, outputs, state, nominal) -> Problem:
    def errors(values):
        return (model.simulate(t, inputs, values, state).outputs - outputs).ravel()

    start = np.clip(nominal, model.low + 1e-6 * model.spans, model.high - 1e-6 * model.spans)
    batch = least_squares(errors, start, bounds=(model.low, model.high), x_scale=model.spans, ftol=1e-4).fun

    def scores(values):
        return {"error over batch least squares'": np.linalg.norm(errors(values[-1])) / np.linalg.norm(batch)}

    return Problem(model, t, inputs, outputs, scores)


def heaters(seed):
    """They also radiate, and the room's temperature wanders."""
    random, t = np.random.default_rng(seed), np.arange(900.0)
    true = np.array([0.35, 0.2, 0.5, 0.2, 17.0]) * 2 ** random.uniform(-0.5, 0.5, 5)
    power = np.repeat(random.uniform(0, 100, (9, 2)), 100, axis=0) * (t[:, None] > 9)
    radiation, room = random.uniform(0.002, 0.01), random.uniform(0.5, 2) * _slow(random, t.size, 200)
    p = heater.HEATERS.layout.split(true)

    def change(x, k):
        return heater.change(x, power[k], p) + np.r_[p["loss"] * (room[k] - radiation * x[:2] ** 2) / 100, 0, 0]

    measured = random.normal(_integrated(change, np.zeros(4), t)[:, 2:], 0.1)
    return _problem(heater.HEATERS, t, power, measured, np.zeros(4), true)


def wheels(seed):
    """They slip on an uneven floor, the encoders count whole ticks, and the tracked marker is off the axle."""
    random, t = np.random.default_rng(seed), np.arange(2000) / 20
    true = np.r_[0.05 * random.uniform(0.98, 1.02, 2), 0.3 * random.uniform(0.95, 1.05), 0.0]
    speeds = 3 + 2 * lfilter([0.1], [1, -0.9], _slow(random, t.size, 60, 2), axis=0)
    slip = 1 + random.uniform(0.001, 0.005) * _slow(random, t.size, 20, 2)
    rolled, angles = (np.cumsum(each, axis=0) / 20 for each in (speeds * slip, speeds))
    poses = _WHEELED.simulate(t, rolled, true).outputs
    marker = complex(*random.normal(0, 0.002, 2)) * (np.exp(1j * poses[:, 2]) - 1)
    poses = random.normal(poses + np.column_stack([marker.real, marker.imag, 0 * t]), [3e-4, 3e-4, 2e-3])
    return _problem(_WHEELED, t, np.round(angles * 400) / 400, poses, np.zeros(3), true)


def rotors(seed):
    """They speed up faster than they slow down, and the air that they move through adds a force."""
    random, t = np.random.default_rng(seed), np.arange(6000) / 250
    true = np.array([0.02, -0.01, 0.12, 0.07]) * 2 ** random.uniform(-0.3, 0.3, 4)
    commands = np.clip(0.6 + 0.2 * _slow(random, t.size, 80) + 0.05 * _slow(random, t.size, 10, 4), 0, 1)
    uneven = random.uniform(0.1, 0.3)
    speeds = _integrated(lambda x, k: ((d := commands[k] - x) + uneven * abs(d)) / true[3], commands[0], t)
    thrust = np.polyval(true[2::-1], speeds).sum(axis=1, keepdims=True)
    thrust += random.uniform(0.003, 0.012) * _slow(random, t.size, 150)
    return _problem(quadrotor.QUADROTOR, t, commands, random.normal(thrust, 0.001), commands[0], true)


def spring(seed):
    """It stiffens as it stretches, and has dry friction."""
    random, t = np.random.default_rng(seed), np.arange(3000) / 100
    mass, damping, stiffness = true = _SPRING.model.init * 2 ** random.uniform(-1, 1, 3)
    force, cubic, dry = _slow(random, t.size, 50), random.uniform(3, 20), random.uniform(0.02, 0.1)

    def change(x, k):
        held = stiffness * x[0] * (1 + cubic * x[0] ** 2) + damping * x[1] + dry * math.tanh(x[1] / 0.02)
        return x[1], (force[k, 0] - held) / mass

    measured = random.normal(_integrated(change, [0, 0], t)[:, :1], 3e-4)
    return _problem(_SPRING.model, t, force, measured, np.zeros(2), true)


def lag(seed):
    """It has a second lag, a curved gain, and a load that wanders."""
    random, t = np.random.default_rng(seed), np.arange(2000) / 20
    gain, seconds = _LAG.model.init[:2] * 2 ** random.uniform(-1, 1, 2)
    u, second, curve = _slow(random, t.size, 40), random.uniform(0.1, 0.25), random.uniform(-0.1, 0.1)
    driven = (u + curve * u**2 + random.uniform(0.03, 0.15) * _slow(random, t.size, 200))[:, 0]
    states = _integrated(lambda x, k: ((gain * x[1] - x[0]) / seconds, (driven[k] - x[1]) / second), [0, 0], t)
    return _problem(_LAG.model, t, u, random.normal(states[:, :1], 0.005), np.zeros(1), [gain, seconds, second])


def tanks(seed):
    """Their outflow is not quite the square root of the level, and the pump has a dead band."""
    random, t = np.random.default_rng(seed), np.arange(1500.0)
    pump, upper, lower = true = np.array([0.011, 0.016, 0.012]) * 2 ** random.uniform(-0.3, 0.3, 3)
    u, power, dead = np.repeat(random.uniform(0.2, 1, (25, 1)), 60, axis=0), *random.uniform([0.42, 0], [0.58, 0.08])

    def change(x, k):
        return pump * (u[k, 0] - dead) - upper * x[0] ** power, upper * x[0] ** power - lower * x[1] ** power

    return _problem(_TANKS, t, u, random.normal(_integrated(change, [0.3, 0.2], t), 0.002), [0.3, 0.2], true)


MISFITS = {machine.__name__: machine for machine in (heaters, wheels, rotors, spring, lag, tanks)}
