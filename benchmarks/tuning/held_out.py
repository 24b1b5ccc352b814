"""Tasks that are run only to report. Earlier results on them showed what kinds of task the search was weak on."""

import math

import numpy as np
from numba import njit

from benchmarks.tuning.task import Task, environment, episode, measured, rotation


@njit(cache=True)
def levitator(gains, seed):
    """A PID loop holds a ball under a magnet. Too little gain drops it, and too much makes it hit the pole."""
    kp, ki, kd, cutoff = gains
    dt, gap, current = 2e-4, 0.01, 1.0
    speed = integral = slope = total = 0.0
    for step in range(5000):
        error = gap - (0.011 if step < 2500 else 0.0095)
        integral += error * dt
        slope += (speed - slope) * (1 - math.exp(-cutoff * dt))
        wanted = min(max(1 + kp * error + ki * integral + kd * slope, 0.0), 3.0)
        current += (wanted - current) * dt / 0.005
        speed += 9.81 * (1 - (current * 0.01 / gap) ** 2) * dt
        gap += speed * dt
        if not 0.004 < gap < 0.02:
            return math.inf
        total += (1e3 * abs(error) + 2 * (wanted - gap / 0.01) ** 2) * dt
    return total


@njit(cache=True)
def column(gains, seed):
    """Two PI loops and two decouplers on Wood and Berry's distillation column, with noisy analysers."""
    np.random.seed(seed)
    gain, lag = np.array([[12.8, -18.9], [6.6, -19.4]]), np.array([[16.7, 21.0], [10.9, 14.4]])
    delay, dt = np.array([[2, 6], [14, 6]]), 0.5
    inputs, parts, integral, total = np.zeros((420, 2)), np.zeros((2, 2)), np.zeros(2), 0.0
    for step in range(20, 420):
        error = np.array([1.0, 1.0 if step > 200 else 0.0]) - parts.sum(1)
        total += np.abs(error).sum() * dt
        error += np.random.normal(0, 0.05, 2)
        integral += error * dt
        top, bottom = gains[0] * error[0] + gains[1] * integral[0], -gains[2] * error[1] - gains[3] * integral[1]
        inputs[step, 0], inputs[step, 1] = top + gains[4] * bottom, bottom + gains[5] * top
        for i in range(2):
            for j in range(2):
                parts[i, j] += (gain[i, j] * inputs[step - delay[i, j], j] - parts[i, j]) * dt / lag[i, j]
    return total


@njit(cache=True)
def platoon(gains, seed):
    """Eight cars, each with three gains of its own, follow one that brakes. A collision costs 1,000."""
    dt, total = 0.05, 0.0
    gap, speed, push = np.zeros(9), np.zeros(9), np.zeros(9)
    for step in range(400):
        push[0] = -3.0 if 20 < step < 60 else 1.5 if 160 < step < 240 else 0.0
        for car in range(8, 0, -1):
            kp, kd, ahead = gains[car - 1], gains[7 + car], gains[15 + car]
            closing = speed[car - 1] - speed[car]
            wanted = kp * (gap[car] - 0.5 * speed[car]) + kd * closing + ahead * push[car - 1]
            push[car] += (min(max(wanted, -6.0), 3.0) - push[car]) * dt / (0.3 + 0.05 * car)
            gap[car] += closing * dt
            total += ((gap[car] - 0.5 * speed[car]) ** 2 + 0.1 * wanted**2) * dt
            if gap[car] < -12:
                return 1000.0
        speed += push * dt
    return total


@njit(cache=True)
def crane(gains, seed):
    """Four state-feedback gains move a swinging load of unknown length. The drive is 0.1 s late."""
    np.random.seed(seed)
    dt, length, late = 0.02, np.random.uniform(1.5, 2.5), np.zeros(5)
    place, speed, angle, swing, total = -2.0, 0.0, np.random.normal(0, 0.05), 0.0, 0.0
    for step in range(600):
        push = late[step % 5]
        late[step % 5] = -gains[0] * place - gains[1] * speed + gains[2] * angle + gains[3] * swing
        swing -= (9.81 * math.sin(angle) + push * math.cos(angle)) / length * dt
        speed += push * dt
        place, angle = place + speed * dt, angle + swing * dt
        total += (place**2 + 30 * angle**2 + 0.1 * push**2) * dt
        if abs(angle) > 1.5:
            return math.nan
    return total


@njit(cache=True)
def learned_feedforward(table, seed):
    """Forty knots of feedforward force for a stage with drag and cogging, under soft feedback."""
    dt, place, speed, total = 0.005, 0.0, 0.0, 0.0
    for step in range(390):
        knot, share = step // 10, step % 10 / 10
        wanted = 0.5 - 0.5 * math.cos(math.pi * step * dt)
        force = (1 - share) * table[knot] + share * table[knot + 1] + 60 * (wanted - place) - 6 * speed
        speed += (force - 2 * speed * abs(speed) - 1.5 * math.sin(25 * place)) * dt
        place += speed * dt
        total += (1e3 * (wanted - place) ** 2 + 0.01 * force**2) * dt
    return total


def acrobot(weights, seed):
    def policy(seen):
        return 2 * int(weights @ seen > 0)

    return episode(environment("Acrobot-v1"), policy, seed)


def continuous_car(weights, seed):
    """Standing still costs nothing, and so looks good until the flag has been reached once."""

    def policy(seen):
        return [math.tanh(weights @ [seen[0] + 0.5, 15 * seen[1], 1.0])]

    return episode(environment("MountainCarContinuous-v0"), policy, seed)


def beale(x, seed):
    return float(sum((c - x[0] + x[0] * x[1] ** k) ** 2 for k, c in enumerate((1.5, 2.25, 2.625), 1)))


def different_powers(x, seed):
    x = rotation(x.size, 7) @ (x - np.linspace(-2, 2, x.size))
    return float(np.sqrt(np.sum(np.abs(x) ** np.linspace(2, 6, x.size))))


def levy(x, seed):
    w = 1 + (x - np.linspace(-3, 4, x.size)) / 4
    middle = np.sum((w[:-1] - 1) ** 2 * (1 + 10 * np.sin(np.pi * w[:-1] + 1) ** 2))
    return float(np.sin(np.pi * w[0]) ** 2 + middle + (w[-1] - 1) ** 2 * (1 + np.sin(2 * np.pi * w[-1]) ** 2))


def cone(x, seed):
    return float(np.abs(rotation(x.size, 9) @ (x - np.linspace(3, -2, x.size))).sum())


TASKS = [
    Task("Magnetic levitator", levitator, [300, 300, 8, 1500], [0, 0, 0, 100], [5000, 20000, 100, 5000], 0.168),
    Task("Distillation column", column, [0.1, 0.01, 0.03, 0.003, 0, 0], 0, [3, 0.5, 1, 0.2, 2, 1], 25.0, noisy=True),
    Task("Platoon", platoon, np.repeat([0.5, 1.5, 0.0], 8), 0, np.repeat([8.0, 8.0, 2.0], 8), 13.5, budget=600),
    Task("Crane", crane, [0.2, 0.8, 0, 0], [0, 0, -40, -15], [15, 20, 40, 15], 6.24, noisy=True),
    Task("Feedforward table", learned_feedforward, np.zeros(40), -30, 30, 0.483, budget=1000),
    Task("Acrobot", acrobot, np.zeros(6), -1, 1, 100, noisy=True, budget=200),
    Task("MountainCarContinuous", continuous_car, np.zeros(3), -5, 5, -90, noisy=True, budget=200),
    Task("Beale", beale, [-1, -1], -4.5, 4.5, 0.039),
    Task("Different powers", different_powers, np.full(10, 3.0), -5, 5, 0.105),
    Task("Levy", levy, np.full(5, -7.0), -10, 10, 0.71),
    Task("Noisy cone", measured(cone, 0.5), np.zeros(12), -5, 5, 1.6, noisy=True),
]
