"""Fits the MuJoCo arm's model to a short recording, and hands the robot the values together with their uncertainty.

python clients/python/fit_arm.py
"""

import subprocess
import sys
import tempfile
from functools import cache
from pathlib import Path

import numpy as np

import adaptd
from adaptd.client.transfer import import_values
from adaptd.sim.arm import Arm

CONFIG = Path(__file__).parents[2] / "configs" / "arm_fit.toml"
PAYLOAD_KG, FRICTION = 2.0, (1.5, 2.5, 0.8)  # the truth, which only the "real" arm is told
ANGLE_NOISE, TORQUE_NOISE = 2e-3, 1.0  # rad, N·m
KP, KD = 400.0, 30.0


def feedback(arm):
    return KP * (arm.target.position - arm.position) + KD * (arm.target.velocity - arm.velocity)


def angles(payload_kg, friction):
    """Half a second of the arm's path, a row for each millisecond."""
    arm, rows = Arm(payload_kg, friction), []
    for _ in range(500):
        arm.step(arm.target.torque + feedback(arm))
        rows.append(arm.position.copy())
    return np.array(rows)


@cache
def recording():
    return np.random.default_rng(0).normal(angles(PAYLOAD_KG, FRICTION), ANGLE_NOISE)


def residuals(p):
    """The rollout for `adaptd tune`."""
    return angles(p["payload_kg"], p["friction"]) - recording()


def show(when, learner):
    params = learner.status()["params"].values()
    values, stds = (np.hstack([param[key] for param in params]) for key in ("value", "std"))
    print(f"{when:<17}", "  ".join(f"{value:.3f} ± {std:.3f}" for value, std in zip(values, stds, strict=True)))


def main():
    with (
        tempfile.TemporaryDirectory() as out,
        adaptd.Daemon(CONFIG) as daemon,
        adaptd.connect(daemon.endpoint) as client,
    ):
        tune = ["adaptd", "tune", CONFIG, "arm", f"{__file__}:residuals", "--own", "--out", out]
        subprocess.run([sys.executable, "-m", *tune], check=True)

        learner = client.open("arm")
        print(f"\n{'truth':<17}", "  ".join(f"{value:<13.3f}" for value in (PAYLOAD_KG, *FRICTION)))
        show("before", learner)
        import_values(client, "arm", f"{out}/best.json")  # as "adaptd import arm best.json" would
        show("imported", learner)

        arm, random, p = Arm(PAYLOAD_KG, FRICTION), np.random.default_rng(1), learner.latest()
        for step in range(1, 4001):
            want = arm.target
            extra = want.regressor @ p.values + feedback(arm)
            arm.step(want.torque + extra)
            p = learner.fit(want.regressor, random.normal(extra, TORQUE_NOISE))
            if step in (10, 4000):
                show(f"{step} samples on", learner)


if __name__ == "__main__":
    main()
