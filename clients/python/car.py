"""Learns a simulated car's steering ratio, steering delay and tyre stiffness from its yaw rate alone.

    python clients/python/car.py

The model is the linear single-track one. The lateral speed is not measured.
"""

import numpy as np
from scipy.signal import lfilter

import adaptd
from adaptd.models import Dynamics

MASS, INERTIA, TO_FRONT, TO_REAR = 1500.0, 2500.0, 1.2, 1.5  # kg, kg·m², and metres from the centre of mass
RATE_HZ, GYRO_NOISE = 100, 0.002
TRUE = {"ratio": 15.3, "front": 80e3, "rear": 95e3, "delay": 0.08}


def change(x, u, p):
    (lateral, yaw_rate), (wheel, speed) = x, u
    front = p["front"] * (wheel / p["ratio"] - (lateral + TO_FRONT * yaw_rate) / speed)
    rear = p["rear"] * (TO_REAR * yaw_rate - lateral) / speed
    return (front + rear) / MASS - speed * yaw_rate, (TO_FRONT * front - TO_REAR * rear) / INERTIA


PARAMS = {
    "ratio": {"init": 13.0, "min": 10.0, "max": 20.0},
    "front": {"init": 60e3, "min": 30e3, "max": 150e3, "unit": "N/rad"},
    "rear": {"init": 120e3, "min": 30e3, "max": 150e3, "unit": "N/rad"},
    "delay": {"init": 0.0, "min": 0.0, "max": 0.3, "unit": "s"},
}
CAR = Dynamics(change, PARAMS, state=[0.0, 0.0], output=lambda x, u, p: x[1], delay="delay")


def drive(seed=0, seconds=120, rate_hz=RATE_HZ):
    """Stamps, the steering wheel's angle and the speed, and the gyro, on a winding road with gusts of side wind."""
    random, t = np.random.default_rng(seed), np.arange(seconds * rate_hz) / rate_hz
    speed = 17 + 9 * np.sin(t / 7 + random.uniform(0, 6))
    wheel = sum(0.15 * np.sin(2 * np.pi * hz * t + random.uniform(0, 6)) for hz in (0.07, 0.23, 0.51, 0.9, 1.4))
    kept = 1 - 1 / rate_hz  # a gust lasts about a second
    gusts = lfilter([0.02 * np.sqrt(1 - kept**2)], [1, -kept], random.normal(size=t.size))  # m/s²
    x, yaw_rates, late, h = np.zeros(2), np.empty(t.size), round(TRUE["delay"] * rate_hz), 1 / rate_hz
    for k in range(t.size):
        yaw_rates[k], u = x[1], (wheel[max(k - late, 0)], speed[k])
        x = x + h * np.add(change(x + h / 2 * np.array(change(x, u, TRUE)), u, TRUE), [gusts[k], 0])
    return t, np.column_stack([wheel, speed]), random.normal(yaw_rates, GYRO_NOISE)[:, None]


def main():
    with adaptd.Daemon() as daemon, adaptd.connect(daemon.endpoint) as client:
        tracker = client.track("car", CAR, clock="steps", rate_hz=RATE_HZ)  # on a machine: no settings
        for t, inputs, yaw_rate in zip(*drive(), strict=True):
            tracker.add(t, inputs, yaw_rate)
        for name, value in tracker.flush().items():
            print(f"{name}: {value:.5g}, and truly {TRUE[name]:.5g}")


if __name__ == "__main__":
    main()
