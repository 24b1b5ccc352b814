"""Learns two coupled heaters, whose own temperatures are hidden behind their sensors' lag.

    python clients/python/heater.py data.txt

The log is of APMonitor's Temperature Control Lab, from github.com/APMonitor/arduino (Apache-2.0).
"""

import sys

import numpy as np

import adaptd
from adaptd.models import Dynamics


def change(x, power, p):
    heater, sensor = x[:2], x[2:]
    heating = p["gain"] * power - p["loss"] * heater + p["coupling"] * (heater[::-1] - heater)
    return np.concatenate((heating / 100, (heater - sensor) / p["lag"]))


PARAMS = {
    "gain": {"init": [0.5, 0.5], "min": 0.0, "max": 2.0},
    "loss": {"init": 1.0, "min": 0.0, "max": 3.0},
    "coupling": {"init": 0.5, "min": 0.0, "max": 2.0},
    "lag": {"init": 10.0, "min": 1.0, "max": 60.0},
}
HEATERS = Dynamics(change, PARAMS, state=[0.0] * 4, output=lambda x, power, p: x[2:])


def load(path):
    """Stamps, the heaters' power in %, and the temperatures above the room's."""
    log = np.loadtxt(path, delimiter=",", skiprows=1)
    return log[:, 0], log[:, 1:3], log[:, 3:5] - log[:5, 3:5].mean(axis=0)


def main(path):
    with adaptd.Daemon() as daemon, adaptd.connect(daemon.endpoint) as client:
        tracker = client.track("heaters", HEATERS, clock="steps", rate_hz=1)  # on a machine: no settings
        for t, power, temperatures in zip(*load(path), strict=True):
            tracker.add(t, power, temperatures)
        print(tracker.flush())


if __name__ == "__main__":
    main(*sys.argv[1:]) if len(sys.argv) == 2 else sys.exit(__doc__)
