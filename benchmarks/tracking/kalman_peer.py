"""The usual alternative: an extended Kalman filter on the state and the values together, tuned in hindsight."""

import math
from functools import cache
from typing import NamedTuple

import numpy as np

from adaptd.client.tracking.model import ModelFailed, Samples
from adaptd.models.simulated import delayed
from benchmarks.tracking.problems import Problem

_MARGIN = 64  # samples on either side that a delay may reach


class Tuning(NamedTuple):
    """Each is the power of ten of a factor on a standard deviation."""

    sensors: float = 0.0
    process: float = 0.0
    drift: float = -5.0  # on each element's range, per √s
    prior: float = 0.0  # on a quarter of each element's range


def extended_kalman(problem: Problem, tuning: Tuning) -> np.ndarray:
    """It uses the same simulator and slopes as the tracker, and keeps the values within their bounds."""
    model, t, n = problem.model, problem.t - problem.t[0], problem.model.state.size
    inputs, outputs = np.ascontiguousarray(problem.inputs), problem.outputs
    model.check(inputs[0], outputs[0])
    wanders = np.isin(np.arange(model.init.size), problem.changing) if problem.changing else 1.0
    R = np.diag(np.multiply(problem.sensor_noise, 10**tuning.sensors) ** 2)
    Q = (
        np.diag(np.r_[np.multiply(problem.process_noise, 10**tuning.process), wanders * model.spans * 10**tuning.drift])
        ** 2
    )
    z = np.r_[model.first_state(Samples(t, inputs, outputs)), model.init]
    P = np.diag(np.r_[np.full(n, 0.1), model.spans / 4 * 10**tuning.prior] ** 2)
    F, history = np.eye(z.size), np.full((len(t), model.init.size), math.nan)
    for k in range(len(t)):
        near = slice(max(0, k - _MARGIN), k + _MARGIN)
        members = model.members(z[n:], np.abs(z[:n]), t[near])
        if k:
            start, states = np.array([k - 1 - near.start]), (z[:n] + members.offsets)[None]
            ends = model.advance(t[near], inputs[near], start, 1, states, members.values, members.delays)[:, :, 0]
            z[:n], F[:n] = ends[0, 0], members.slopes(ends)[0, :, :-1]
            P = F @ P @ F.T + Q * (t[k] - t[k - 1])
        acting = delayed(t[near], inputs[near], t[k : k + 1], members.delays)
        predicted = model.measure(acting, (z[:n] + members.offsets)[None], members.values)
        H = members.slopes(predicted)[0, :, :-1]
        K = np.linalg.solve(H @ P @ H.T + R, H @ P).T
        kept = np.eye(z.size) - K @ H
        z, P = z + K @ (outputs[k] - predicted[0, 0]), kept @ P @ kept.T + K @ R @ K.T
        if not np.isfinite(z).all():
            raise ModelFailed("the filter diverged")
        history[k] = z[n:] = np.clip(z[n:], model.low, model.high)
    return history


def tuned(problem: Problem) -> Tuning:
    """Searches one setting at a time for the best first score, in ever smaller steps."""

    @cache
    def score(tuning: Tuning) -> float:
        try:
            with np.errstate(all="ignore"):
                return np.nan_to_num(
                    next(iter(problem.scores(extended_kalman(problem, tuning)).values())), nan=math.inf
                )
        except (ModelFailed, np.linalg.LinAlgError):
            return math.inf

    best = Tuning()
    for step in (2.0, 1.0, 0.5):
        for name in Tuning._fields:
            for move in (step, -step):
                while score(tried := best._replace(**{name: getattr(best, name) + move})) < 0.995 * score(best):
                    best = tried
    return best
