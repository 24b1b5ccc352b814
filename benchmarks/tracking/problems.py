"""The five machines that have targets. A learner gets a problem, and returns its values after each sample."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from adaptd.models import DiffDrive
from adaptd.models.simulated import Simulated
from benchmarks.tracking import leg
from clients.python import car, heater, quadrotor

_RADIANS_A_TICK = 2 * np.pi / (43.7 * 64)


@dataclass
class Problem:
    model: Simulated
    t: np.ndarray
    inputs: np.ndarray
    outputs: np.ndarray
    scores: Callable[[np.ndarray], dict[str, float]]  # the first is what the Kalman filter is tuned for
    # Only the Kalman filter is told these. Its search scales them.
    sensor_noise: tuple[float, ...] = ()
    process_noise: tuple[float, ...] = ()  # per √s
    changing: tuple[int, ...] | None = None  # the elements that may wander; by default all

    def without_first(self, samples: int) -> "Problem":
        return replace(self, t=self.t[samples:], inputs=self.inputs[samples:], outputs=self.outputs[samples:])


def wheeled_robot(data: Path) -> Problem:
    """R. Sousa, M. Petry, A. Moreira and P. Costa, github.com/sousarbarb/optiodom (MIT)."""
    log = np.loadtxt(data / "optiodom/diff_free_020120212354_run-01.csv", delimiter=",")
    model = DiffDrive(radius=0.042, track=0.2)
    t, angles, poses = log[:, 0], np.cumsum(log[:, [5, 4]], axis=0) * _RADIANS_A_TICK, log[:, 1:4]

    def scores(values):
        reckoned = model.simulate(t, angles, [*values[-1, :3], 0.0], poses[0]).outputs  # with no delay, as published
        return {"dead reckoning's largest error (mm)": 1e3 * np.hypot(*(reckoned - poses)[:, :2].T).max()}

    return Problem(model, t, angles, poses, scores, (3e-4, 3e-4, 2e-3), (1e-3, 1e-3, 6e-3))


def heaters(data: Path) -> Problem:
    t, power, temperatures = heater.load(data / "tclab/data.txt")

    def scores(values):
        errors = heater.HEATERS.simulate(t, power, values[-1]).outputs - temperatures
        return {"simulation's RMS error (K)": np.sqrt(np.mean(errors**2))}

    return Problem(heater.HEATERS, t, power, temperatures, scores, (0.1, 0.1), (0.1, 0.1, 0.0, 0.0))


def crazyflie(data: Path) -> Problem:
    t, commands, thrust = quadrotor.load(data / "crazyflie/log10.csv.gz")

    def scores(values):
        errors = quadrotor.QUADROTOR.simulate(t, commands, values[-1], commands[0]).outputs - thrust
        return {
            "thrust error (%)": 100 * np.linalg.norm(errors) / np.linalg.norm(thrust),
            "lag (ms)": 1e3 * values[-1, 3],
        }

    return Problem(quadrotor.QUADROTOR, t, commands, thrust, scores, (0.01,), (1e-3,) * 4)


def mujoco_leg(seed: int) -> Problem:
    t, controls, states, true = leg.swing(seed)

    def scores(values):
        errors, stepped = 100 * np.abs(values / true - 1), t >= leg.STEP_AT_S
        return {
            "worst element's mean error from 10 s on (%)": errors[t >= 10].max(axis=1).mean(),
            "worst element just before the step (%)": errors[~stepped][-1].max(),
            "worst element at the end (%)": errors[-1].max(),
            "until the mass stays within 3% (s)": t[errors[:, 1] > 3].max() - leg.STEP_AT_S,
            "until all stay within 3% (s)": t[errors.max(axis=1) > 3].max() - leg.STEP_AT_S,
        }

    return Problem(leg.LEG, t, controls, states, scores, tuple(leg.NOISE), (0.0, 0.0, 1e-2, 1e-2), changing=(1,))


def steered_car(seed: int) -> Problem:
    def scores(values):
        ratio, _, _, delay = 100 * np.abs(values[-1] / car.CAR.flat(car.TRUE) - 1)
        return {"the worse of the two (%)": max(ratio, delay), "ratio's error (%)": ratio, "delay's error (%)": delay}

    return Problem(car.CAR, *car.drive(seed), scores, (car.GYRO_NOISE,), (1e-2, 1e-4))


RECORDED = {"optiodom": wheeled_robot, "tclab": heaters, "crazyflie": crazyflie}
SIMULATED = {"leg": mujoco_leg, "car": steered_car}
