"""The script that one would write to identify an arm from a CSV log. It prints its torque error in percent."""

import sys

import numpy as np
import pinocchio
from scipy import signal

CUTOFF_HZ, KEPT_HZ = 5.0, 50.0


def main(urdf: str, log: str) -> None:
    model = pinocchio.buildModelFromUrdf(urdf)
    data, table = model.createData(), np.loadtxt(log, delimiter=",", skiprows=1)
    rate_hz = 1 / np.median(np.diff(table[:, 0]))
    filtered = signal.sosfiltfilt(signal.butter(4, CUTOFF_HZ, fs=rate_hz, output="sos"), table[:, 1:], axis=0)
    q, dq, torque = np.split(filtered, 3, axis=1)
    kept = slice(None, None, max(round(rate_hz / KEPT_HZ), 1))
    q, dq, ddq, torque = q[kept], dq[kept], np.gradient(dq, table[:, 0], axis=0)[kept], torque[kept]
    bodies = [pinocchio.computeJointTorqueRegressor(model, data, *at).copy() for at in zip(q, dq, ddq, strict=True)]
    terms = [term[:, :, None] * np.eye(model.nv) for term in (ddq, dq, np.sign(dq), np.ones_like(dq))]
    regressor = np.concatenate([bodies, *terms], axis=2).reshape(torque.size, -1)
    values = np.linalg.lstsq(regressor, torque.ravel(), rcond=1e-8)[0]
    print(100 * np.linalg.norm(regressor @ values - torque.ravel()) / np.linalg.norm(torque))


if __name__ == "__main__":
    main(*sys.argv[1:])
