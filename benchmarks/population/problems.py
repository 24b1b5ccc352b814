"""Seeded regression problems. Each is one draw of a motion, a pace, a noise and a change, and of one complication."""

from dataclasses import dataclass, field

import numpy as np
from scipy import signal

# Calls a second, and the least and most seconds of a run.
PACES = {0.2: (2000, 8000), 2: (400, 1500), 20: (100, 300), 100: (50, 150), 1000: (30, 50), 4000: (20, 30)}
MOTIONS = ("random", "swinging", "setpoints", "gliding", "strokes", "cells", "constant", "warming")
NOISES = ("none", "normal", "normal", "coloured", "heavy", "coarse", "spiky")
CHANGES = ("none", "none", "none", "slight", "large", "every", "recurring", "drift")
COMPLICATIONS = (
    *("none", "none", "channels", "filtered", "incomplete", "contacts"),
    *("closed loop", "change in a hold", "stiction", "wall clock", "bundled"),
)


@dataclass
class Problem:
    """Each element ranges from `low` to `low + span`."""

    traits: dict[str, object]
    rate_hz: float
    regressors: np.ndarray  # (calls, rows, elements)
    targets: np.ndarray  # (calls, rows)
    weights: np.ndarray  # (calls, rows)
    truth: np.ndarray  # (calls, elements)
    init: np.ndarray
    low: np.ndarray
    span: np.ndarray
    noise: np.ndarray  # each row's standard deviation, which only the peers are told
    arrivals: np.ndarray = field(default_factory=lambda: np.empty(0))  # seconds on the wall clock; none on steps


def _between(random: np.random.Generator, low: float, high: float) -> float:
    return low * (high / low) ** random.random()


def _legs(random: np.random.Generator, t: np.ndarray, seconds: float) -> tuple[np.ndarray, np.ndarray]:
    """Cuts the time into legs of about `seconds`. Returns each sample's leg, and how far through it the sample is."""
    ends = np.cumsum(random.uniform(0.5, 1.5, int(2 * t[-1] / seconds) + 3)) * seconds
    place = np.interp(t, np.r_[0, ends], np.arange(ends.size + 1))
    return place.astype(int), place % 1


def _motion(random: np.random.Generator, kind: str, t: np.ndarray, size: int, period: float) -> np.ndarray:
    """Columns of about unit size."""
    leg, through = _legs(random, t, period / 6 if kind == "cells" else period)
    levels = random.normal(size=(leg[-1] + 2, size))
    if kind == "random":
        return random.normal(size=(t.size, size))
    if kind == "setpoints":
        return levels[leg]
    if kind == "gliding":
        return levels[leg] + through[:, None] * (levels[leg + 1] - levels[leg])
    if kind == "cells":
        return np.eye(size)[levels.argmax(axis=1)[leg]]
    if kind == "constant":
        return np.ones((t.size, 1))
    if kind == "strokes":  # inertia, viscous friction, dry friction and weight, with a pause after each stroke
        reach, phase = (0.4 + np.abs(levels[leg, 0])) * (-1) ** leg, 2 * np.pi * np.minimum(through / 0.75, 1)
        speed = reach * np.sin(phase / 2) ** 2
        return np.column_stack([reach * np.sin(phase), speed, np.tanh(speed / 0.02), np.ones(t.size)])
    rates = 2 * np.pi / period * random.uniform(0.5, 3, (2, 1, size))
    swings = np.sin(rates * t[:, None] + random.uniform(0, 2 * np.pi, (2, 1, size))).sum(axis=0)
    if kind == "warming":  # an offset, and a temperature that is slow to differ from it
        swings[:, 0], swings[:, 1] = 1.0, 2 * t / (t + t[-1] / 3) + 0.2 * np.sin(10 * t / t[-1])
    return swings


def _shares(random: np.random.Generator, kind: str, calls: int, size: int) -> np.ndarray:
    """The truth as shares of each range. A single change is over before the half of the run that is scored."""
    start, progress = random.uniform(0.15, 0.85, size), np.linspace(0, 1, calls)[:, None]
    inwards, one = np.where(start < 0.5, 1.0, -1.0), np.arange(size) == random.integers(size)
    after = progress > random.uniform(0.25, 0.4)
    moves = {
        "none": 0.0 * progress,
        "slight": 0.04 * one * after,
        "large": 0.4 * one * after,
        "every": random.uniform(0.1, 0.4, size) * after,
        "recurring": 0.35 * one * (progress * random.uniform(4, 10) % 2 > 1),
        "drift": random.uniform(0.05, 0.3, size) * progress,
    }
    return start + inwards * moves[kind]


def _errors(random: np.random.Generator, kind: str, clean: np.ndarray, std: float) -> np.ndarray:
    normal = random.normal(0, std, clean.shape)
    if kind == "coloured":
        pole = 1 - 1 / _between(random, 2, min(200, len(clean) / 100))
        return signal.lfilter([np.sqrt(1 - pole**2)], [1, -pole], normal, axis=0)
    if kind == "heavy":
        return normal / np.sqrt(random.chisquare(3, clean.shape))
    if kind == "coarse":
        return 2 * std * np.round((clean + 0.8 * normal) / (2 * std)) - clean
    if kind == "spiky":
        return normal + np.where(random.random(clean.shape) < 0.005, random.normal(0, 30, clean.shape), 0.0)
    return normal * (kind != "none")


def _smoothed(series: np.ndarray, samples: float) -> np.ndarray:
    sections = signal.butter(2, 2 / samples, output="sos")
    return signal.sosfilt(sections, series - series[0], axis=0) + series[0]


def _closed_loop(random: np.random.Generator, wanted: np.ndarray, truth: np.ndarray, gusts: np.ndarray) -> np.ndarray:
    """A first-order plant under feedback. Its columns, the last output and the command, both hold its noise."""
    gain, output, columns = random.uniform(0.2, 0.6), 0.0, np.empty((len(wanted), 2))
    for k, (goal, (pole, strength), gust) in enumerate(
        zip(wanted.tolist(), truth.tolist(), gusts.tolist(), strict=True)
    ):
        command = goal + gain * (goal - output)
        columns[k] = output, command
        output = pole * output + strength * command + gust
    return columns


def draw(seed: int) -> Problem:
    random = np.random.default_rng([seed, 1])
    rate_hz = float(random.choice(list(PACES)))
    motion, noise, change, complication = (
        str(random.choice(each)) for each in (MOTIONS, NOISES, CHANGES, COMPLICATIONS)
    )
    if complication in ("contacts", "filtered", "wall clock", "bundled"):
        rate_hz = max(rate_hz, 100.0)
    if complication in ("stiction", "change in a hold", "incomplete", "closed loop"):
        motion = str(random.choice(["swinging", "gliding"] + ["strokes"] * (complication != "closed loop")))
    if complication == "change in a hold":
        change = "large"
    calls = int(rate_hz * random.uniform(*PACES[rate_hz]))
    t, rows = np.arange(calls) / rate_hz, int(random.integers(2, 7)) if complication == "channels" else 1
    size = min(int(random.choice([1, 2, 3, 4, 6, 10, 20, 40])), max(4, calls // 80), 40 if calls < 30_000 else 12)
    size = max(size, {"cells": 4, "warming": 2}.get(motion, 1))
    size = 2 if complication == "closed loop" else {"strokes": 4, "constant": 1}.get(motion, size)
    longest = t[-1] / max(20, 3 * size)
    period = _between(random, min(max(16 / rate_hz, 0.2), longest), longest)
    columns = np.stack([_motion(random, motion, t, size, period) for _ in range(rows)], axis=1)

    span = np.exp(random.uniform(-2, 2, 1 if motion == "cells" else size)) * np.ones(size)
    low = span * random.choice([-0.5, 0.0, 0.2])
    shares = _shares(random, change, calls, size)
    hold = slice(int(0.55 * calls), int(0.85 * calls))
    if complication == "change in a hold":  # only the element whose column is largest there can show a change
        hold = slice(int(0.3 * calls), None)
        columns[:, :, -1] += 2.0 * (motion != "strokes")
        columns[hold] = np.eye(size)[-1] * columns[: hold.start, 0, -1].mean()
        shares = shares[0] + np.outer(t > 0.42 * t[-1], np.eye(size)[-1] * 0.4 * np.sign(0.5 - shares[0, -1]))
    elif complication == "stiction":
        columns[hold] = np.eye(size)[-1] if motion == "strokes" else columns[hold.start]
    regressors = columns * np.exp(random.uniform(-1, 1, size) * (motion != "cells")) / span
    level = _between(random, 0.003, 1.0)
    if complication == "closed loop":
        low, span, level = np.array([0.0, 0.1]), np.array([0.95, 1.0]), min(level, 0.3)
    truth = low + span * shares
    effect = np.sqrt(np.mean(np.sum((regressors * span / 4) ** 2, axis=2)))  # of a quarter of each range
    stds = level * effect * np.r_[1.0, np.exp(random.uniform(-2, 4, rows - 1))]
    targets = np.einsum("crn,cn->cr", regressors, truth)
    errors = np.column_stack([_errors(random, noise, targets[:, row], stds[row]) for row in range(rows)])
    weights = (np.arange(calls)[:, None] % np.r_[1, random.choice([1, 1, 5, 20], rows - 1)] == 0).astype(float)

    if complication == "closed loop":  # a coloured gust would be fed back into the columns, and bias any least squares
        noise, errors = "normal", random.normal(0, level / 4, (calls, 1))
        regressors, stds = _closed_loop(random, columns[:, 0, 0], truth, errors[:, 0])[:, None], np.array([level / 4])
        targets = np.einsum("crn,cn->cr", regressors, truth)
    elif complication == "incomplete":  # a term that the model lacks; the truth is then the best fit there is
        lacking = effect * _between(random, 0.03, 0.3) * np.tanh(3 * columns[:, :, 0]) * np.abs(columns[:, :, -1])
        targets, truth = targets + lacking, truth + np.linalg.lstsq(regressors[:, 0], lacking[:, 0], rcond=None)[0]
    elif complication == "contacts":
        for start in random.integers(calls // 10, calls, 4):
            errors[start : start + int(rate_hz * random.uniform(0.1, 0.9))] += effect * random.normal(0, 4)
    elif complication == "stiction":
        errors[hold] += effect * random.choice([-0.5, 0.5])
        regressors[hold] += 0.01 * regressors.std(axis=0) * random.normal(size=regressors[hold].shape)
    targets = targets + errors
    if complication == "filtered":
        samples = _between(random, 5, max(6, min(100, period * rate_hz / 4)))
        regressors, targets = _smoothed(regressors, samples), _smoothed(targets, samples)

    far = np.where(shares[0] < 0.5, 1.0, 0.0)
    starts = {"near": np.clip(shares[0] + random.normal(0, 0.02, size), 0, 1), "middle": np.full(size, 0.5), "far": far}
    start = str(random.choice(list(starts)))
    traits = {"pace": rate_hz, "motion": motion, "noise": noise, "change": change, "start": start}
    traits |= {"complication": complication, "size": size}
    init, truth = low + span * starts[start], np.clip(truth, low, low + span)
    problem = Problem(traits, rate_hz, regressors, targets, weights, truth, init, low, span, stds)
    if complication == "wall clock":  # late by a little, and now and then in a burst
        stalls = np.where(random.random(calls) < 0.002, random.uniform(0, 0.08, calls), 0.0)
        problem.arrivals = np.maximum.accumulate(t + stalls + random.exponential(0.2 / rate_hz, calls))
    return _bundled(problem, 10) if complication == "bundled" else problem


def _bundled(problem: Problem, count: int) -> Problem:
    """The same rows, `count` to a call."""
    calls = len(problem.targets) // count

    def joined(array: np.ndarray) -> np.ndarray:
        return array[: calls * count].reshape(calls, count, *array.shape[2:])

    rows = map(joined, (problem.regressors, problem.targets, problem.weights))
    truth, noise = problem.truth[count - 1 :: count], np.repeat(problem.noise, count)
    return Problem(
        problem.traits, problem.rate_hz / count, *rows, truth, problem.init, problem.low, problem.span, noise
    )
