"""adaptd and its peers. Each gives a problem's values after the calls in `marks`."""

import itertools
from collections.abc import Iterator
from typing import NamedTuple

import numba
import numpy as np

from adaptd.native.memory import call, location
from adaptd.optim.learner import Learner
from adaptd.schema.sets import SetSpec
from benchmarks.population.problems import Problem

FORGETTING = (1.0, 0.999, 0.99)
PROCESS_NOISES = (0.0, 1e-10, 1e-8, 1e-6)  # variance for each call, in squared ranges


class Learned(NamedTuple):
    values: np.ndarray
    stds: np.ndarray
    changes: int


@numba.njit
def _submit_all(submit, learner, payloads, rows, stamps):
    for index in range(len(payloads)):
        call(submit, (learner, location(payloads[index]), rows, 1, np.nan, stamps[index]))


def settings_of(problem: Problem) -> dict:
    return {"rate_hz": problem.rate_hz, "optimizer": "rls", "clock": "wall" if problem.arrivals.size else "steps"}


def calls_of(problem: Problem) -> tuple[np.ndarray, int, np.ndarray]:
    """Each call's payload, the rows in one, and each call's time."""
    calls, rows = problem.targets.shape
    payloads = np.hstack([problem.regressors.reshape(calls, -1), problem.targets, problem.weights])
    stamps = (problem.arrivals * 1e9 if problem.arrivals.size else np.zeros(calls)).astype(np.int64)
    return np.ascontiguousarray(payloads), rows, stamps  # a call is passed by its address


def adaptd(problem: Problem, marks: np.ndarray) -> Learned:
    """The engine's own learner with its defaults, and only `init`, `min` and `max`."""
    limits = {"init": problem.init, "min": problem.low, "max": problem.low + problem.span}
    learner = Learner(SetSpec.check({**settings_of(problem), "params": {"x": limits}}))
    (payloads, rows, stamps), state = calls_of(problem), learner.state
    values, stds = [], []
    for start, stop in itertools.pairwise([0, *marks + 1]):
        _submit_all(int(learner.record["submit"]), learner.address, payloads[start:stop], rows, stamps[start:stop])
        values.append(state.output.copy())
        stds.append(learner.estimator.knowledge(learner, state).uncertainty.std)
    return Learned(np.array(values), np.array(stds), int(state.progress["changes"]))


def _standard_rows(problem: Problem) -> np.ndarray:
    """Slopes and target, in units of each range and each row's noise, about `init`."""
    rows = np.dstack([problem.regressors * problem.span, problem.targets - problem.regressors @ problem.init])
    return rows * (np.sqrt(problem.weights) / problem.noise)[:, :, None]


def _inside(problem: Problem, shares: np.ndarray) -> np.ndarray:
    return np.clip(problem.init + problem.span * shares, problem.low, problem.low + problem.span)


def least_squares(problem: Problem, marks: np.ndarray) -> Iterator[np.ndarray]:
    """For each of FORGETTING. It is told each row's noise, and has a faint pull towards `init`."""
    rows, size = _standard_rows(problem), problem.init.size
    for forgetting in FORGETTING:
        products, found = np.zeros((size + 1, size + 1)), []
        for start, stop in itertools.pairwise([0, *marks + 1]):
            kept = forgetting ** np.arange(stop - start)[::-1]
            new = (rows[start:stop] * np.sqrt(kept)[:, None, None]).reshape(-1, size + 1)
            products = forgetting ** (stop - start) * products + new.T @ new
            found.append(np.linalg.solve(products[:-1, :-1] + 1e-3 * np.eye(size), products[:-1, -1]))
        yield _inside(problem, np.array(found))


def kalman(problem: Problem, marks: np.ndarray) -> Iterator[np.ndarray]:
    """For each of PROCESS_NOISES, with and without its gate for rests. It is told each row's noise."""
    rows, patience = _standard_rows(problem), max(5, round(problem.rate_hz))
    for process_noise, gates_rests in itertools.product(PROCESS_NOISES, (False, True)):
        yield _inside(problem, _filtered(rows, process_noise, patience, gates_rests)[marks])


@numba.njit(fastmath=True)
def _filtered(rows, process_noise, patience, gates_rests):
    """A random walk of the values, with an engineer's remedies.

    It skips a row beyond 5 stds, and starts its covariance again once most rows have been skipped for `patience` calls.
    It can also skip the calls of a rest, in which the regressor varies by under 2% of what it has at most.
    """
    n = rows.shape[2] - 1
    x, covariance, gain, path = np.zeros(n), np.eye(n) / 16, np.empty(n), np.empty((len(rows), n))
    mean, variation, most, rejections = rows[0, 0, :n].copy(), 0.0, 0.0, 0.0
    for index in range(len(rows)):
        distance = 0.0
        for i in range(n):
            distance += (rows[index, 0, i] - mean[i]) ** 2
            mean[i] += 4 / patience * (rows[index, 0, i] - mean[i])
        variation += 4 / patience * (distance - variation)
        most = max(most, variation)
        rests, rejected = gates_rests and variation < 0.02 * most, False
        for i in range(0 if rests else n):
            covariance[i, i] += process_noise
        for row in rows[index, : 0 if rests else rows.shape[1]]:
            error, variance = row[n], 1.0
            for i in range(n):
                gain[i] = 0.0
                for j in range(n):
                    gain[i] += covariance[i, j] * row[j]
                error -= row[i] * x[i]
                variance += row[i] * gain[i]
            rejected |= error * error > 25 * variance
            for i in range(n if error * error <= 25 * variance else 0):
                x[i] += gain[i] * error / variance
                for j in range(n):
                    covariance[i, j] -= gain[i] * gain[j] / variance
        rejections = rejections + 1 if rejected else max(0.0, rejections - 0.25)
        if rejections >= patience:
            covariance, rejections = np.eye(n) / 16, 0.0
        path[index] = x
    return path
