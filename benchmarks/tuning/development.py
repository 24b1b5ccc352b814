"""The tasks on which the search was developed."""

import math

import numpy as np
from numba import njit

from benchmarks.tuning.task import Task, environment, episode, measured, rotation
from clients.python import arm_rollout

GRAVITY = 9.81


@njit(cache=True)
def servo(gains, seed):
    """A motor drives a load through a spring, 4 ms late. High gains make it ring, and then diverge."""
    kp, ki, kd, cutoff, feedforward = gains
    dt, late = 1e-3, np.zeros(4)
    motor = load = motor_speed = load_speed = integral = speed = total = 0.0
    for step in range(1500):
        wanted, wanted_speed = 0.5 - 0.5 * math.cos(8 * step * dt), 4 * math.sin(8 * step * dt)
        integral += (wanted - motor) * dt
        speed += (motor_speed - speed) * (1 - math.exp(-cutoff * dt))
        torque = late[step % 4]
        late[step % 4] = kp * (wanted - motor) + ki * integral + kd * (wanted_speed - speed)
        late[step % 4] += feedforward * 32 * math.cos(8 * step * dt)
        spring = 300 * (motor - load) + 0.05 * (motor_speed - load_speed)
        motor_speed += (torque - spring - 0.1 * motor_speed) / 0.02 * dt
        load_speed += (spring - (2.0 if step > 700 else 0.0)) / 0.05 * dt
        motor, load = motor + motor_speed * dt, load + load_speed * dt
        total += (1e4 * (wanted - load) ** 2 + 0.1 * torque**2) * dt
        if abs(load) > 50:
            return 1e6
    return total


@njit(cache=True)
def heater(gains, seed):
    """A PID loop on a slow process with dead time and a noisy sensor. A runaway gives NaN."""
    np.random.seed(seed)
    kp, ki, kd = gains
    dt, late, draught = 0.05, np.zeros(16), np.random.normal(0.5, 0.1)
    inner = outer = integral = smooth = total = 0.0
    for step in range(800):
        measured = outer + np.random.normal(0, 0.02)
        slope = (measured - smooth) / 0.2
        smooth, integral = smooth + slope * dt, integral + (1 - measured) * dt
        power = late[step % 16]
        late[step % 16] = kp * (1 - measured) + ki * integral - kd * slope
        inner += (power - (draught if step > 400 else 0.0) - inner) / 4 * dt
        outer += (inner - outer) * dt
        total += abs(1 - outer) * dt
        if abs(outer) > 3:
            return math.nan
    return total


@njit(cache=True)
def quadrotor(gains, seed):
    """Twelve state-feedback gains bring a planar quadrotor, whose rotors lag and saturate, back from two offsets."""
    dt, hover, total = 0.01, GRAVITY / 2, 0.0
    for x, z, tilt, vx, vz, spin in ((1.0, -0.5, 0.2, 0.0, 0.0, 0.0), (-0.5, 1.0, 0.0, 0.5, 0.0, -1.0)):
        left = right = hover
        for _ in range(250):
            state = np.array([x, z, tilt, vx, vz, spin])
            left += (min(max(hover + np.sum(gains[:6] * state), 0.0), 2 * hover) - left) * dt / 0.03
            right += (min(max(hover + np.sum(gains[6:] * state), 0.0), 2 * hover) - right) * dt / 0.03
            vx -= (left + right) * math.sin(tilt) * dt
            vz += ((left + right) * math.cos(tilt) - GRAVITY) * dt
            spin += (right - left) * 10 * dt
            x, z, tilt = x + vx * dt, z + vz * dt, tilt + spin * dt
            total += (x * x + z * z + 0.1 * tilt * tilt + 0.01 * ((left - hover) ** 2 + (right - hover) ** 2)) * dt
    return total


@njit(cache=True)
def cascade(gains, seed):
    """Settling time plus overshoot of a position loop around a speed loop: a cost with steps and corners."""
    position_gain, speed_gain, integral_gain, limit = gains
    dt, late = 1e-3, np.zeros(3)
    position = speed = current = integral = settled = peak = 0.0
    for step in range(2000):
        error = min(max(position_gain * (1 - position), -limit), limit) - speed
        integral += error * dt
        current += (late[step % 3] - current) * dt / 0.004
        late[step % 3] = min(max(speed_gain * error + integral_gain * integral, -10.0), 10.0)
        speed += (current - 0.5 - 0.2 * speed) / 0.05 * dt
        position += speed * dt
        peak = max(peak, position - 1)
        if abs(position - 1) > 0.01:
            settled = step * dt
    return settled + 2 * peak + abs(position - 1)


@njit(cache=True)
def network(weights, seed):
    """A network with six hidden units steers a car along a line, from random starts and in gusts."""
    np.random.seed(seed)
    hidden, output, total = weights[:24].reshape(6, 4), weights[24:], 0.0
    offset, heading, turning, wheel = np.random.normal(0, 1.0), np.random.normal(0, 0.3), 0.0, 0.0
    for _ in range(150):
        wanted = np.sum(output * np.tanh((hidden * np.array([offset, heading, turning, wheel])).sum(1)))
        wheel += (math.tanh(wanted) - wheel) * 0.3
        turning += (2 * wheel - turning) * 0.2 + np.random.normal(0, 0.05)
        heading += turning * 0.05
        offset += 3 * math.sin(heading) * 0.05
        total += (min(offset**2, 25.0) + 0.3 * wheel**2) * 0.05
    return total + 1


@njit(cache=True)
def lift(torques, seed):
    """Thirty torques, each held for 0.1 s, should bring a pendulum to rest at one radian."""
    angle = speed = total = 0.0
    for step in range(300):
        speed += (torques[step // 10] - 4 * math.sin(angle) - 0.3 * speed) * 0.01
        angle += speed * 0.01
        total += (10 * (angle - 1) ** 2 + speed**2 + 0.05 * torques[step // 10] ** 2) * 0.01
    return total


def servo_pid(gains, seed):
    return servo(np.r_[gains, 600, 0.07], seed)


def servo_pd(gains, seed):
    return servo(np.r_[gains[0], 100, gains[1], 600, 0.0], seed)


def arm(x, seed):
    """The example's thirteen gains, over 0.3 s and on one seed."""
    named = {"kp": x[:3], "ki": x[3:6], "kd": x[6:9], "payload_kg": x[9], "friction": x[10:]}
    return arm_rollout.cost(named, seed=0, steps=300)


def regulator(inputs, states, noisy):
    """Full state feedback on a barely stable linear plant. An unstable loop gives infinity."""
    random = np.random.default_rng(states)
    plant, drive = 0.97 * rotation(states, 1), 0.3 * random.normal(size=(states, inputs))

    def cost(gains, seed):
        gains = gains.reshape(inputs, states)
        loop, weight = plant - drive @ gains, np.eye(states) + gains.T @ gains
        if np.abs(np.linalg.eigvals(loop)).max() >= 1:
            return math.inf
        for _ in range(10):  # each pass doubles the horizon
            weight, loop = weight + loop.T @ weight @ loop, loop @ loop
        starts = np.random.default_rng(seed).normal(size=(states, 8)) / 8**0.5 if noisy else np.eye(states)
        return float(np.trace(starts.T @ weight @ starts))

    return cost


def ellipsoid(size, condition):
    axes = rotation(size, size) * np.sqrt(condition ** np.linspace(0, 1, size))[:, None]
    best = np.random.default_rng(size).uniform(-3, 3, size)
    return lambda x, seed: float(np.sum((axes @ (x - best)) ** 2))


def rosenbrock(x, seed):
    return float(np.sum(100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2))


def ackley(x, seed):
    x = x - np.linspace(-7, 9, x.size)
    return 20 + math.e - 20 * math.exp(-0.2 * np.sqrt(np.mean(x**2))) - math.exp(np.mean(np.cos(2 * np.pi * x)))


def rastrigin(x, seed):
    x = rotation(x.size, 2) @ (x - np.linspace(-2, 2.5, x.size))
    return float(np.sum(x**2 + 10 - 10 * np.cos(2 * np.pi * x)))


def branin(x, seed):
    valley = x[1] - 5.1 * (x[0] / (2 * math.pi)) ** 2 + 5 * x[0] / math.pi - 6
    return valley**2 + 10 * (1 - 1 / (8 * math.pi)) * math.cos(x[0]) + 10


def himmelblau(x, seed):
    return (x[0] ** 2 + x[1] - 11) ** 2 + (x[0] + x[1] ** 2 - 7) ** 2


def powell(x, seed):
    a, b, c, d = x.reshape(4, -1)
    return float(np.sum((a + 10 * b) ** 2 + 5 * (c - d) ** 2 + (b - 2 * c) ** 4 + 10 * (a - d) ** 4))


def broyden(x, seed):
    return float(np.sum(((3 - 2 * x) * x - np.r_[0, x[:-1]] - 2 * np.r_[x[1:], 0] + 1) ** 2))


def classifier(size):
    """The logistic loss of a linear classifier on correlated features."""
    random = np.random.default_rng(size)
    features = random.normal(size=(300, size)) * np.geomspace(0.3, 3, size) @ rotation(size, 3)
    labels = np.sign(features @ random.normal(size=size) + random.logistic(size=300))
    return lambda x, seed: float(np.mean(np.logaddexp(0, -labels * (features @ x))) + 1e-3 * x @ x)


def decays(x, seed):
    """The squared error of two exponentials, whose sizes and rates span decades."""
    time = np.geomspace(1e-3, 10, 30)
    wanted = 30 * np.exp(-80 * time) + 2 * np.exp(-0.7 * time)
    return float(np.mean((x[0] * np.exp(-x[1] * time) + x[2] * np.exp(-x[3] * time) - wanted) ** 2))


def cart_pole(weights, seed):
    return 500 + episode(environment("CartPole-v1"), lambda seen: int(weights @ seen > 0), seed)


def pendulum(weights, seed):
    """One linear law near the top, and another that swings it up."""

    def policy(seen):
        cos, sin, speed = seen.tolist()
        if cos > weights[0]:
            return [-10 * weights[1] * sin - 3 * weights[2] * speed]
        return [weights[3] * speed + weights[4] * sin + weights[5] * speed * cos]

    return episode(environment("Pendulum-v1"), policy, seed)


def mountain_car(weights, seed):
    """Every episode that misses the flag costs the same."""

    def policy(seen):
        return int(np.argmax(weights.reshape(3, 3) @ [seen[0] + 0.5, 15 * seen[1], 1.0]))

    return episode(environment("MountainCar-v0"), policy, seed)


_HOVERING = [-0.5, -1.0, 4.0, -0.5, -1.0, 1.0, 0.5, -1.0, -4.0, 0.5, -1.0, -1.0]
_ARM = np.repeat([[100, 0, 5, 0, 0.5], [1000, 2000, 60, 5, 4]], [3, 3, 3, 1, 3], axis=1)

TASKS = [
    Task("Flexible servo", servo, [10, 10, 0.5, 200, 0], [0, 0, 0, 20, 0], [900, 900, 40, 1000, 0.3], 1.74),
    Task("Heater PID", heater, [0.5, 0.1, 0.2], 0, [20, 8, 15], 3.34, noisy=True),
    Task("Cascade, settling time", cascade, [3, 0.5, 1, 5], [0, 0, 0, 1], [100, 20, 90, 30], 0.155),
    Task("Steering network", network, np.random.default_rng(0).normal(0, 0.3, 30), -3, 3, 4.0, noisy=True),
    Task("Quadrotor", quadrotor, _HOVERING, -20, 20, 1.03),
    Task("MuJoCo arm", arm, _ARM[0], 0, _ARM[1], 3.2),
    Task("State feedback", regulator(5, 10, False), np.zeros(50), -2, 2, 32.1, budget=1000),
    Task("State feedback, random starts", regulator(3, 6, True), np.zeros(18), -2, 2, 20.4, noisy=True),
    Task("CartPole", cart_pole, np.zeros(4), -1, 1, 25, noisy=True),
    Task("Pendulum", pendulum, [0.5, 0.2, 0.2, 0, 0, 0], -1, 1, 220, noisy=True),
    Task("MountainCar", mountain_car, np.zeros(9), -1, 1, 130, noisy=True),
    Task("Rotated ellipsoid", ellipsoid(5, 1e4), np.zeros(5), -5, 5, 4.5),
    Task("Noisy ellipsoid", measured(ellipsoid(20, 10), 5.0), np.zeros(20), -5, 5, 8.7, noisy=True),
    Task("Rosenbrock", rosenbrock, np.full(6, -1.0), -3, 3, 2.0),
    Task("Ackley", ackley, np.zeros(6), -20, 20, 2.0),
    Task("Rastrigin", rastrigin, np.full(3, 3.0), -5, 5, 3.0),
    Task("Two decays", decays, [1, 10, 1, 0.1], 1e-3, 1e3, 0.01),
    Task("Wide ellipsoid", ellipsoid(20, 1e3), np.zeros(20), -5, 5, 24.0, budget=1000),
    Task("Noisy bowl", measured(ellipsoid(3, 30), 3.0), np.full(3, 4.0), -5, 5, 0.5, noisy=True),
    Task("Flexible servo, PD", servo_pd, [20, 1.0], 0, [900, 40], 4.35),
    Task("Flexible servo, PID", servo_pid, [40, 40, 1.5], 0, [900, 900, 40], 2.18),
    Task("Heater PID, one seed", lambda x, seed: heater(x, 0), [1.0, 0.2, 0.5], 0, [6, 2, 6], 3.64),
    Task("Small state feedback", regulator(1, 4, False), np.zeros(4), -2, 2, 33.1),
    Task("Steering, one seed", lambda x, seed: network(x, 3), np.random.default_rng(1).normal(0, 0.3, 30), -3, 3, 4.03),
    Task("Pendulum's torques", lift, np.zeros(30), -15, 15, 6.35, budget=1000),
    Task("Classifier", classifier(36), np.zeros(36), -5, 5, 0.149, budget=1000),
    Task("Branin", branin, [2.5, 7.5], [-5, 0], [10, 15], 0.44),
    Task("Himmelblau", himmelblau, [0, 0], -6, 6, 0.17),
    Task("Powell's quartic", powell, np.repeat([3, -1, 0, 1], 2), -4, 5, 0.43),
    Task("Broyden's tridiagonal", broyden, np.full(24, -1.0), -3, 2, 0.035, budget=1000),
]
