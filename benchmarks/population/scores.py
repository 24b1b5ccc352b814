"""An error is the RMS of (value - truth) / range, over the elements and the second half of a run."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.population import learners
from benchmarks.population.problems import Problem

_MARKS = 50
_MATERIAL, _NEGLIGIBLE = 0.01, 0.001  # of the range


class Score(NamedTuple):
    """Of one problem, or the mean of several."""

    far_worse: float  # the error is material, and three times that of least squares
    log_ratio: float  # of the error over that of least squares
    log_kalman_ratio: float
    covered: float  # the share of the values that are within two std of the truth
    misled: float  # a quarter of the values are materially off, and by five std
    false_change: float  # a change was reported, and there was none


def score(problem: Problem, with_kalman: bool = True) -> Score:
    calls = len(problem.targets)
    marks = np.linspace(calls // 2, calls - 1, _MARKS).astype(int)

    def error(values: np.ndarray) -> float:
        return float(np.sqrt(np.mean(np.square((values - problem.truth[marks]) / problem.span))))

    learned = learners.adaptd(problem, marks)
    own, peer = error(learned.values), min(map(error, learners.least_squares(problem, marks)))
    kalman = np.nanmin([*map(error, learners.kalman(problem, marks))]) if with_kalman else np.nan
    off = np.abs(learned.values - problem.truth[marks])
    return Score(
        own > max(3 * peer, _MATERIAL),
        *(np.log((own + _NEGLIGIBLE) / (other + _NEGLIGIBLE)) for other in (peer, kalman)),
        np.mean(off <= 2 * learned.stds + 1e-6 * problem.span),
        np.mean((off > 5 * learned.stds) & (off > _MATERIAL * problem.span)) > 0.25,
        learned.changes > 0 and problem.traits["change"] == "none",
    )


def mean(scores: Sequence[Score]) -> Score:
    return Score(*np.mean(scores, axis=0))
