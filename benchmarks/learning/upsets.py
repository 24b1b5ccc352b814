"""A plant, what can happen to it, and the score of a learner's path through that."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


class Case(NamedTuple):
    regressors: np.ndarray  # (samples, rows, elements)
    targets: np.ndarray  # (samples, rows)
    truth: np.ndarray  # (samples, elements)
    scored: slice  # all after the first pass


class Pass(NamedTuple):
    regressors: np.ndarray
    targets: np.ndarray


Learn = Callable[["Plant", Case], np.ndarray]  # gives the values after each sample


@dataclass
class Plant:
    name: str
    rate_hz: float
    init: np.ndarray
    low: np.ndarray
    high: np.ndarray
    motion: Pass  # an error in the values is scored by the error that it would cause on this motion
    noise: np.ndarray  # each row's standard deviation, which only the Kalman filter is told
    cases: dict[str, Case]

    def scores(self, learn: Learn) -> dict[str, float]:
        """For each case, the RMS prediction error that the learned values would cause, in percent of the RMS target.

        Cases that are named "KIND at MOMENT" give one mean for their kind.
        """
        rows = self.motion.regressors.reshape(-1, self.init.size)
        weights = rows.T @ rows / np.sum(np.square(self.motion.targets))
        found = defaultdict(list)
        for name, case in self.cases.items():
            errors = (learn(self, case) - case.truth)[case.scored]
            score = 100 * np.sqrt(np.mean(np.sum((errors @ weights) * errors, axis=1)))
            found[name.partition(" at ")[0]].append(score if np.isfinite(score) else np.inf)
        return {kind: float(np.mean(scores)) for kind, scores in found.items()}


def played(true: np.ndarray, first: Pass, *later: Pass, change: np.ndarray | None = None) -> Case:
    """A case of these passes in a row. After the first, `change` is added to the true values, sample by sample."""
    regressors, targets = (np.concatenate(parts) for parts in zip(first, *later, strict=True))
    scored, truth = slice(len(first.targets), None), np.tile(true, (len(targets), 1))
    if change is not None:
        truth[scored] += change
        targets[scored] += np.einsum("srn,sn->sr", regressors[scored], change)
    return Case(regressors, targets, truth, scored)
