"""Seeded plants of other rates, sizes and noise than the recording, with upsets of the same kinds."""

from collections.abc import Callable

import numpy as np
from scipy import signal

from benchmarks.learning.upsets import Pass, Plant, played

Simulate = Callable[[float, bool], Pass]  # seconds, and whether it is parked


def _low_pass(series: np.ndarray, cutoff_hz: float, rate_hz: float) -> np.ndarray:
    return signal.sosfilt(signal.butter(2, cutoff_hz, fs=rate_hz, output="sos"), series - series[0], axis=0) + series[0]


def _upset(name: str, rate_hz: int, limits: list, true: list, simulate: Simulate, seconds: int, changed: int) -> Plant:
    """Element `changed` jumps by 30%, and the one after it drifts by -40%."""
    (init, low, high), truth, random = np.array(limits, float), np.array(true, float), np.random.default_rng(1)
    first, second = simulate(seconds, False), simulate(seconds, False)
    samples, size, unit = len(second.targets), np.sqrt(np.mean(np.square(first.targets))), np.eye(truth.size)

    def glitches(clean: Pass) -> Pass:
        return Pass(clean.regressors, np.where(random.random(clean.targets.shape) < 0.001, 60 * size, clean.targets))

    contact, misread = second.targets.copy(), second.regressors.copy()
    contact[samples // 6 :][: rate_hz // 2, 0] += 2 * size * np.hanning(rate_hz // 2)
    contact[samples // 2 :][: rate_hz // 2, -1] -= size
    misread[samples // 5] *= 1000
    step = np.outer(np.arange(samples) >= samples // 25, 0.3 * truth * unit[changed])
    drift = np.outer(np.linspace(0, 1, 5 * samples), -0.4 * truth * unit[changed + 1])
    cases = {
        "clean": played(truth, first, second),
        "glitches": played(truth, glitches(first), glitches(second)),
        "sensor": played(truth, first, Pass(misread, second.targets)),
        "contacts": played(truth, first, Pass(second.regressors, contact)),
        "parked": played(truth, first, simulate(10 * seconds, True), second),
        "change": played(truth, first, second, change=step),
        "drift": played(truth, first, *(simulate(seconds, False) for _ in range(5)), change=drift),
    }
    return Plant(name, rate_hz, init, low, high, first, np.std(first.targets - first.regressors @ truth, axis=0), cases)


def motor() -> Plant:
    """Voltage = resistance * current + inductance * its slope + flux * speed, behind a noisy current sensor."""
    rate_hz, true, random = 4000, [0.8, 0.012, 0.002], np.random.default_rng(2)

    def simulate(seconds: float, parked: bool) -> Pass:
        count = round(seconds * rate_hz)
        current = _low_pass(np.repeat(random.uniform(-6, 6, count // 80), 80), 60, rate_hz) * (not parked)
        speed = _low_pass(np.repeat(random.uniform(-300, 300, count // 2000), 2000), 2, rate_hz) * (not parked)
        voltage = np.column_stack([current, speed, np.gradient(current) * rate_hz]) @ true
        voltage += 0.15 * parked + 0.05 * random.standard_t(4, count)  # at rest, the inverter's dead time
        measured = current + random.normal(0, 0.02, count)
        columns = [measured, speed + random.normal(0, 0.5, count), np.gradient(measured) * rate_hz, voltage]
        columns = _low_pass(np.column_stack(columns), 300, rate_hz)
        return Pass(columns[:, None, :3], columns[:, 3:])

    limits = [[0.5, 0.02, 0.001], [0.1, 0.001, 1e-4], [3.0, 0.05, 0.01]]
    return _upset("A motor's winding: 4 kHz, 3 elements, heavy tails", rate_hz, limits, true, simulate, 10, 0)


def boat() -> Plant:
    """Surge, sway and yaw, each with an inertia, two drags and a steady wind, in waves."""
    rate_hz, random = 20, np.random.default_rng(3)
    true = np.array([[180, 40, 25, 8], [260, 90, 60, -12], [70, 20, 14, 2]]).ravel()

    def simulate(seconds: float, parked: bool) -> Pass:
        count = round(seconds * rate_hz)
        wanted = np.repeat(random.uniform(-1, 1, (count // 100, 3)) * [2.0, 0.6, 0.5], 100, axis=0) * (not parked)
        speed = _low_pass(wanted, 0.15, rate_hz)

        def regressors(speed: np.ndarray) -> np.ndarray:
            terms = np.stack([np.gradient(speed, axis=0) * rate_hz, speed, speed * abs(speed), speed * 0 + 1], axis=2)
            return (np.eye(3)[:, :, None] * terms[:, None]).reshape(count, 3, 12)

        waves = _low_pass(random.normal(size=(count + 100, 3)), 0.7, rate_hz)[100:] * [12, 20, 3]
        force = regressors(speed) @ true + waves + parked * np.array([30, 25, -6])  # at rest, the mooring lines
        measured = regressors(speed + random.normal(0, 0.002, speed.shape))
        return Pass(_low_pass(measured, 2, rate_hz), _low_pass(force, 2, rate_hz))

    limits = [np.tile(row, 3) for row in ([150, 50, 30, 0], [20, 0, 0, -50], [500, 200, 150, 50])]
    return _upset("A boat: 20 Hz, 12 elements in 3 rows, slow waves", rate_hz, limits, true, simulate, 300, 0)


def hoist() -> Plant:
    """A hoist under PID control, whose encoder's noise is fed back into the force. Rows come from what is measured."""
    rate_hz, true, random = 250, [42.0, 65.0, 12.0, 30.0, -8.0], np.random.default_rng(4)
    mass, viscous, coulomb, spring, offset = true

    def simulate(seconds: float, parked: bool) -> Pass:
        count, dt = round(seconds * rate_hz), 1 / rate_hz
        stops = np.repeat(random.uniform(-0.8, 0.8, count // 375 + 1), 375)[:count] * (not parked)
        path = _low_pass(_low_pass(stops - stops[0], 0.8, rate_hz), 0.8, rate_hz)
        position, velocity, integral, last, log = 0.0, 0.0, mass * 9.81 + offset + 9.0, 0.0, []
        for wanted, noise, gust in zip(path, random.normal(0, 2e-5, count), random.normal(0, 3, count), strict=True):
            measured = position + noise
            integral += 8000 * (wanted - measured) * dt
            force = 6000 * (wanted - measured) - 700 * (measured - last) / dt + integral
            log.append((measured, force))
            net = force + gust - mass * 9.81 - viscous * velocity - spring * position - offset
            slip = velocity + dt * net / mass  # dry friction takes from this, and may hold the load still
            next_velocity = np.sign(slip) * max(abs(slip) - dt * coulomb / mass, 0.0)
            position, velocity, last = position + dt * (velocity + next_velocity) / 2, next_velocity, measured
        measured, force = np.array(log).T
        speed, lift = np.gradient(measured, dt), np.diff(measured, 2, prepend=measured[0], append=measured[-1]) / dt**2
        applied = (force + np.roll(force, 1)) / 2
        columns = np.column_stack([lift + 9.81, speed, np.tanh(speed / 0.01), measured, applied])[2:-2]
        columns = _low_pass(np.pad(columns, ((40, 0), (0, 0)), "mean", stat_length=8), 8, rate_hz)[-count:]
        return Pass(columns[:, None, :4], columns[:, 4:] - offset)

    limits = [[30, 30, 5, 0], [5, 0, 0, -100], [120, 300, 50, 100]]
    return _upset("A hoist in closed loop: 250 Hz, 4 elements, stiction", rate_hz, limits, true[:4], simulate, 60, 0)


def hot_end() -> Plant:
    """Heater power = capacity * warming + losses to still air, to the fan and to the filament, from a coarse sensor."""
    rate_hz, true, random = 10, [9.0, 0.07, 0.05, 0.025], np.random.default_rng(5)

    def simulate(seconds: float, parked: bool) -> Pass:
        count = round(seconds * rate_hz)

        def steps(every_s: int, high: float) -> np.ndarray:
            held = np.repeat(random.uniform(0, high, count // (every_s * rate_hz) + 1), every_s * rate_hz)[:count]
            return held * (not parked)

        rise = 170 * (not parked) + _low_pass(steps(60, 50), 0.01, rate_hz)
        fan, flow = steps(20, 1), steps(3, 1)

        def regressors(rise: np.ndarray) -> np.ndarray:
            return np.column_stack([np.gradient(rise) * rate_hz, rise, rise * fan, rise * flow])

        draught = _low_pass(random.normal(size=count + 500), 0.1, rate_hz)[500:]
        power = (regressors(rise) @ true) * (1 + 0.1 * draught) + random.normal(0, 0.3, count) + 0.5 * parked
        measured = regressors(np.round(4 * (rise + random.normal(0, 0.1, count))) / 4)
        columns = _low_pass(np.column_stack([measured, power]), 0.1, rate_hz)
        return Pass(columns[:, None, :4], columns[:, 4:])

    limits = [[15, 0.1, 0.02, 0.01], [2, 0.01, 0, 0], [40, 0.5, 0.3, 0.1]]
    return _upset("A printer's hot end: 10 Hz, 4 elements, draughts", rate_hz, limits, true, simulate, 900, 1)


PLANTS = (motor, boat, hoist, hot_end)
