"""What a state means, worked out in NumPy away from the engine."""

from typing import Any

import numpy as np

from adaptd.optim.learner import Learner
from adaptd.optim.rules import coefficients
from adaptd.optim.state import State


def moments(learner: Learner, state: State) -> dict[str, np.ndarray]:
    """The rule's moments by their usual names, flat and in units of `scale`."""
    return {name: state.arrays[row] for row, name in learner.rule.moments._asdict().items() if name}


def _variances(state: State) -> np.ndarray:
    """The diagonal of RLS's covariance, in units of `scale` and for noise of variance 1."""
    size = state.output.size
    return np.square(np.linalg.inv(state.arrays["factor"].reshape(size, size + 1)[:, :size])).sum(axis=1)


def effective_lr(learner: Learner, state: State, where: slice | np.ndarray = slice(None)) -> np.ndarray:
    """What multiplied `g` (or `m̂`) in each element's last step, in its own units. Flat.

    Before a parameter's first step it is `lr * scale²`. `where` picks elements, to sample a large set cheaply.
    """
    stepped = state.params["t"] > 0
    powers = {key: np.where(stepped, state.params[key], 0.0) for key in ("beta1_power", "beta2_power")}
    k: Any = coefficients(learner.record, state.progress["lr"], powers, np.float64)
    k = k._replace(debias2=learner.spread(np.atleast_1d(k.debias2), where))
    sampled = {name: moment[where] for name, moment in moments(learner, state).items()}
    gain: Any = learner.rule.gain(sampled, k) * (k.lr * state.progress["normaliser"])
    if "factor" in state.arrays:
        gain = gain * _variances(state)[where]
    if not stepped.all():
        gain = np.where(learner.spread(stepped, where), gain, k.lr)
    return gain * np.square(learner.setting("scale", where))


def standard_deviation(learner: Learner, state: State) -> np.ndarray | None:
    """Of each element of an `rls` set, taking the errors as independent. None for other rules."""
    if "factor" not in state.arrays:
        return None
    spare_rows = state.progress["residual_rows"] - state.output.size
    noise = state.progress["residual"] / spare_rows if spare_rows >= 1 else 1.0
    return np.sqrt(noise * _variances(state)) * learner.setting("scale")
