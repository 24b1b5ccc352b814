"""Tasks without noise on which the search was not run until it was settled. A change to it calls for new ones."""

import math

import numpy as np
from numba import njit

from benchmarks.tuning.task import Task, rotation


@njit(cache=True)
def suspension(gains, seed):
    """Four state-feedback gains of an active suspension, on a road with two ripples."""
    dt, total = 1e-3, 0.0
    body = wheel = body_speed = wheel_speed = force = 0.0
    for step in range(3000):
        road = 0.03 * math.sin(8 * step * dt) + 0.004 * math.sin(55 * step * dt)
        wanted = gains[0] * (wheel - body) - gains[1] * body_speed + gains[2] * wheel_speed + gains[3] * (road - wheel)
        force += (1e3 * wanted - force) * dt / 0.02
        strut = 16e3 * (wheel - body) + 1e3 * (wheel_speed - body_speed) + force
        body_speed += strut / 300 * dt
        wheel_speed += (19e4 * (road - wheel) - strut) / 40 * dt
        body, wheel = body + body_speed * dt, wheel + wheel_speed * dt
        total += ((strut / 300) ** 2 + 1e3 * (wheel - body) ** 2 + 3e4 * (road - wheel) ** 2) * dt
        if abs(wheel) > 1:
            return math.inf
    return total


@njit(cache=True)
def tanks(gains, seed):
    """Three tanks in a row, each with a PI loop on its own pump."""
    level, integral, total = np.full(3, 0.3), np.zeros(3), 0.0
    for step in range(600):
        inflow = 0.05 if step > 300 else 0.0
        for tank in range(3):
            error = 0.8 - 0.15 * tank - level[tank]
            integral[tank] += 0.1 * error
            pump = min(max(gains[tank] * error + gains[3 + tank] * integral[tank], 0.0), 0.6)
            outflow = (0.15 + 0.1 * tank) * math.sqrt(max(level[tank], 0.0))
            level[tank] += 0.1 * (pump + inflow - outflow)
            inflow, total = outflow, total + 0.1 * (abs(error) + 0.2 * pump**2)
    return total


def path(x, seed):
    """The bending of a path through eight free waypoints, and how near it comes to two obstacles."""
    line = np.linspace([0, 0], [9, 0], 10) + np.vstack([[0, 0], x.reshape(8, 2), [0, 0]])
    near = np.exp(-np.sum((line[:, None] - [[3, 0.3], [6.5, -0.4]]) ** 2, axis=2))
    return float(np.sum(np.diff(line, axis=0) ** 2) - 9 + np.sum(np.diff(line, 2, axis=0) ** 2) + 5 * near.sum())


def low_pass(taps, seed):
    """The error of a symmetric FIR filter's gain, in its pass band and its stop band."""
    frequencies = np.r_[np.linspace(0, 0.9, 40), np.linspace(1.1, math.pi, 80)]
    gain = np.cos(np.outer(frequencies, np.arange(taps.size))) @ taps
    return float(np.mean((gain - (frequencies < 1)) ** 4) ** 0.25)


def camel(x, seed):
    return (4 - 2.1 * x[0] ** 2 + x[0] ** 4 / 3) * x[0] ** 2 + x[0] * x[1] + 4 * (x[1] ** 2 - 1) * x[1] ** 2


def helix(x, seed):
    turns = math.atan2(x[1], x[0]) / (2 * math.pi)
    return 100 * ((x[2] - 10 * turns) ** 2 + (math.hypot(x[0], x[1]) - 1) ** 2) + x[2] ** 2


def zakharov(x, seed):
    slope = np.arange(1, x.size + 1) @ x / 2
    return float(x @ x + slope**2 + slope**4)


def soft_cone(x, seed):
    x = rotation(x.size, 11) @ (x - np.linspace(-2, 3, x.size)) * np.geomspace(1, 6, x.size)
    return float(np.sum(np.sqrt(1 + x**2) - 1))


TASKS = [
    Task("Active suspension", suspension, np.zeros(4), [-15, 0, -1, -30], [15, 8, 1, 30], 5.91),
    Task("Three tanks", tanks, np.repeat([0.3, 0.02], 3), 0, np.repeat([10, 1.5], 3), 0.995),
    Task("Path", path, np.zeros(16), -3, 3, 8.04),
    Task("Low-pass filter", low_pass, np.zeros(20), -1, 1, 0.0284, budget=1000),
    Task("Six-hump camel", camel, [2, 1], [-3, -2], [3, 2], -1.025),
    Task("Helical valley", helix, [-1, 0.5, 0], -5, 5, 1.8),
    Task("Zakharov", zakharov, np.linspace(-2, 1, 8), -5, 10, 0.01),
    Task("Soft cone", soft_cone, np.zeros(32), -5, 5, 0.087, budget=1000),
]
