"""adaptd and its peers. Each predicts every sample's targets before it learns from them."""

import copy

import numpy as np

from adaptd.optim import Optimizer
from benchmarks.layers.problems import CHANGE_S, NOISE, RATE_HZ, RETURN_S, Problem, errors, prior_std
from benchmarks.peers.layer_kalman import LayerKalman

PROCESS_NOISES = np.logspace(-4, -1, 7)  # for each sample, as shares of the weights' variance


def adaptd(problem: Problem, **settings) -> np.ndarray:
    """The daemon's defaults but for `disturbance_s`, and no bounds."""
    weights = np.zeros((problem.targets.shape[1], problem.features.shape[1]))
    settings = {"outputs": len(weights), "rate_hz": RATE_HZ, "screen": True, "disturbance_s": 0, **settings}
    layer, predictions = Optimizer(weights, "rls", **settings), np.empty_like(problem.targets)
    for index, (features, targets) in enumerate(zip(problem.features, problem.targets, strict=True)):
        predictions[index] = weights @ features
        layer.observe(features, targets)
    return predictions


def _filtered(problem: Problem, process_noise: float, is_told: bool) -> np.ndarray:
    variance, predictions = prior_std(problem.features) ** 2, np.empty_like(problem.targets)
    weights = np.zeros((problem.targets.shape[1], problem.features.shape[1]))
    kalman = LayerKalman(weights, variance, process_noise * variance, NOISE**2)
    fresh, first = copy.deepcopy(kalman), kalman
    for index, (features, targets) in enumerate(zip(problem.features, problem.targets, strict=True)):
        predictions[index] = kalman.weights @ features
        if is_told:
            kalman = {CHANGE_S * RATE_HZ: fresh, RETURN_S * RATE_HZ: first}.get(index, kalman)
        kalman.observe(features, targets)
    return predictions


def best_kalman(problem: Problem) -> np.ndarray:
    """It is told the noise and the weights' variance, and gets the process noise that proves best."""
    runs = (_filtered(problem, process_noise, False) for process_noise in PROCESS_NOISES)
    return min(runs, key=lambda predictions: errors(problem, predictions)[0])


def oracle(problem: Problem) -> np.ndarray:
    """The exact posterior mean, for a learner that is also told of each change. None can do better on average."""
    return _filtered(problem, 0.0, True)
