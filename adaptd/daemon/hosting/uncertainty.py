"""The uncertainty that goes with a set's values into a snapshot, a save or a file."""

import numpy as np

from adaptd.optim.learner import Learner
from adaptd.optim.state.parts import Arrays
from adaptd.schema.uncertainty import Uncertainty


def uncertainty_of(values: np.ndarray, learner: Learner, state: Arrays) -> Uncertainty | None:
    """The estimator's uncertainty, with each value's squared distance from the best fit added to its variance.

    The estimator is sure only of that fit. Published values differ from it on a ramp, in shadow and after a freeze.
    """
    knowledge = learner.estimator.knowledge(learner, state)
    if not knowledge:
        return None
    is_log = learner.spread(learner.params["log"]).astype(bool)
    best, values = learner.estimator.best_fit(learner, state).astype(learner.dtype).astype(float), values.astype(float)
    distance = np.abs(best - values)
    # A `log` element's std is taken relative to its value, so it must cover the ratio too.
    distance[is_log] = np.maximum(distance[is_log], values[is_log] * np.abs(np.log(best[is_log] / values[is_log])))
    return knowledge.uncertainty.widened(distance)
