"""Frozen random features of a smooth state, whose weights change wholly and later return."""

from typing import NamedTuple

import numpy as np

RATE_HZ, SECONDS, NOISE = 50, 60, 0.1
CHANGE_S, RETURN_S = 20, 40
SETTLING_S = 5  # after the start and each change, which the error between the changes leaves out


class Problem(NamedTuple):
    seconds: np.ndarray
    features: np.ndarray
    truth: np.ndarray  # the targets without noise, whose RMS is 1
    targets: np.ndarray


def draw(features: int, outputs: int, seed: int) -> Problem:
    """The state has six dimensions, each a sum of three sines of 0.05 to 0.5 Hz, all sped up by 0.5 to 2."""
    random, seconds = np.random.default_rng(seed), np.arange(RATE_HZ * SECONDS) / RATE_HZ
    hertz = random.uniform(0.05, 0.5, (3, 6)) * 2 ** random.uniform(-1, 1)
    state = np.sqrt(2 / 3) * np.sin(2 * np.pi * (hertz * seconds[:, None, None] + random.random((3, 6)))).sum(axis=1)
    rows = np.tanh(state @ random.normal(0, 6**-0.5, (6, features)) + random.normal(0, 0.5, features))
    first, second = random.normal(0, prior_std(rows), (2, features, outputs))
    truth = np.where(((seconds >= CHANGE_S) & (seconds < RETURN_S))[:, None], rows @ second, rows @ first)
    return Problem(seconds, rows, truth, truth + random.normal(0, NOISE, truth.shape))


def prior_std(features: np.ndarray) -> float:
    """Of the true weights."""
    return float(np.square(features).sum(axis=1).mean() ** -0.5)


def errors(problem: Problem, predictions: np.ndarray) -> tuple[float, float]:
    """The RMS distance from the truth: over the whole run, and between the changes."""
    squares = np.square(predictions - problem.truth)
    return squares.mean() ** 0.5, squares[problem.seconds % CHANGE_S >= SETTLING_S].mean() ** 0.5
