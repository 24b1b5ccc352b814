"""Learns a quadrotor's thrust curve and motor lag from its accelerometer. The four motors' speeds are not measured.

    python clients/python/quadrotor.py log10.csv.gz

The log is of a Crazyflie, from Jonas Eschmann's github.com/arplaboratory/data-driven-system-identification (MIT),
decoded to the columns t, acc_x, acc_y, acc_z, gyro_x, gyro_y, gyro_z and m1 to m4.
"""

import sys

import numpy as np

import adaptd
from adaptd.models import Dynamics

NEWTONS_PER_G = 0.027 * 9.18  # the mass, and g as the log's author has it
FLIGHT_S = (35, 65)


def change(speeds, commands, p):
    return (commands - speeds) / p["lag"]


def thrust(speeds, commands, p):
    return np.sum(p["k"][0] + p["k"][1] * speeds + p["k"][2] * speeds**2)


PARAMS = {"k": {"init": [0.0, 0.0, 0.15], "min": -0.3, "max": 0.3}, "lag": {"init": 0.03, "min": 0.005, "max": 0.3}}
QUADROTOR = Dynamics(change, PARAMS, state=[0.5] * 4, output=thrust)


def load(path):
    """Stamps, commands from 0 to 1, and thrust, in flight. On the ground the accelerometer does not show thrust."""
    log = np.loadtxt(path, delimiter=",", skiprows=1)
    log = log[(log[:, 0] >= FLIGHT_S[0]) & (log[:, 0] <= FLIGHT_S[1])]
    return log[:, 0], log[:, 7:11] / 65536, NEWTONS_PER_G * log[:, 3:4]


def main(path):
    with adaptd.Daemon() as daemon, adaptd.connect(daemon.endpoint) as client:
        tracker = client.track("quadrotor", QUADROTOR, clock="steps", rate_hz=1000)  # on a machine: no settings
        for t, commands, newtons in zip(*load(path), strict=True):
            tracker.add(t, commands, newtons)
        print(tracker.flush())


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
