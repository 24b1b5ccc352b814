"""The rollouts of `benchmarks.tuning`. Each is deterministic, which suits the peers: they cannot pair seeds."""

import math
import time

import numpy as np

GRAVITY, DT = 9.81, 0.01
BUSY_SECONDS = 0.05

# Horizontal and vertical position, tilt, and the rates of the three; for the left rotor and the right.
QUADROTOR = {
    "left": {"init": [-0.5, -1.0, 4.0, -0.5, -1.0, 1.0], "min": -20.0, "max": 20.0, "scale": 40.0},
    "right": {"init": [0.5, -1.0, -4.0, 0.5, -1.0, -1.0], "min": -20.0, "max": 20.0, "scale": 40.0},
}


def arm(p):
    """The example's thirteen gains, over 0.3 s."""
    from clients.python.arm_rollout import cost

    return cost(p, seed=0, steps=300)


def quadrotor(p):
    """Twelve state-feedback gains bring a planar quadrotor, whose rotors lag and saturate, back from two offsets."""
    gains = np.array([p["left"], p["right"]])
    return sum(_flight(gains, start) for start in ([1.0, -0.5, 0.2, 0, 0, 0], [-0.5, 1.0, 0.0, 0.5, 0, -1.0]))


def _flight(gains, start):
    mass, inertia, arm_length, lag = 1.0, 0.02, 0.2, 0.03
    hover, total = mass * GRAVITY / 2, 0.0
    x, z, tilt, vx, vz, spin = start
    left = right = hover
    for _ in range(250):
        wanted_left, wanted_right = (gains @ (x, z, tilt, vx, vz, spin)).tolist()
        left += (min(max(hover + wanted_left, 0.0), 2 * hover) - left) * DT / lag
        right += (min(max(hover + wanted_right, 0.0), 2 * hover) - right) * DT / lag
        vx -= (left + right) * math.sin(tilt) / mass * DT
        vz += ((left + right) * math.cos(tilt) / mass - GRAVITY) * DT
        spin += (right - left) * arm_length / inertia * DT
        x, z, tilt = x + vx * DT, z + vz * DT, tilt + spin * DT
        total += (x * x + z * z + 0.1 * tilt * tilt + 0.01 * ((left - hover) ** 2 + (right - hover) ** 2)) * DT
    return total


def busy(p):
    """Keeps a core busy for 50 ms."""
    end = time.perf_counter() + BUSY_SECONDS
    while time.perf_counter() < end:
        pass
    return float(np.sum((p["kd"] - 30.0) ** 2))
