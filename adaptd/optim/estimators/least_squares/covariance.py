"""Between a least-squares system and the uncertainty that users see, in NumPy and away from the engine."""

from typing import TYPE_CHECKING

import numpy as np

from adaptd.optim.estimators.interface import Estimator, Knowledge, Where
from adaptd.optim.state.parts import Arrays
from adaptd.schema.uncertainty import Uncertainty

if TYPE_CHECKING:
    from adaptd.optim.learner import Learner

_FROM_PRIOR = 0.25  # an element is unidentified while priors, its own or others', decide this share of its variance
_LEAST_EIGENVALUE = 1e-12  # of a correlation matrix; below it lies rounding
_LEAST_STD = 1e-12  # of the prior's


class LeastSquares(Estimator):
    absorbs_rows = has_knowledge = True

    def knowledge(self, learner: "Learner", state: Arrays) -> Knowledge:
        root = _covariance_root(learner, state)
        std = np.linalg.norm(root, axis=1)
        correlation = np.clip((root / std[:, None]) @ (root / std[:, None]).T, -1, 1)
        np.fill_diagonal(correlation, 1.0)
        unidentified = np.square(correlation) @ np.square(std) > _FROM_PRIOR
        declared = std * learner.priors["std"] * learner.slopes(state.arrays["solution"])
        return Knowledge(Uncertainty(declared, correlation), unidentified)

    def best_fit(self, learner: "Learner", state: Arrays) -> np.ndarray:
        """A frozen element's `solution` is where it was stopped, so its fit comes from the triangular system."""
        solution, frozen, priors = state.arrays["solution"], state.arrays["frozen"] != 0, learner.priors
        if not frozen.any():
            return solution
        system = state.arrays["factor"].reshape(solution.size, -1)
        free = np.linalg.solve(system[:, :-1], system[:, -1])
        with np.errstate(over="ignore"):
            free = np.where(priors["log"], np.exp(free), free)
        return np.where(frozen, np.clip(free, priors["low"], priors["high"]), solution)

    def effective_lr(self, learner: "Learner", state: Arrays, where: Where = slice(None)) -> np.ndarray:
        variance = np.square(self.knowledge(learner, state).uncertainty.std[where])
        return state.progress["lr"] * (state.record("fit_state")["rate_factor"] or 1.0) * variance

    def packed(self, learner: "Learner", values: np.ndarray, known: np.ndarray, uncertainty: Uncertainty) -> np.ndarray:
        """A triangular system, with rows of zeros for the other elements."""
        priors, values = learner.priors[known], values[known].astype(float)
        slopes = np.where(priors["log"], values, 1.0)
        std = np.clip(uncertainty.std / slopes, _LEAST_STD * priors["std"], priors["std"] / _LEAST_STD)
        triangle = np.eye(known.size)
        if uncertainty.correlation is not None:
            eigenvalues, vectors = np.linalg.eigh(uncertainty.correlation)
            triangle = np.asarray(np.linalg.qr((vectors / np.sqrt(np.maximum(eigenvalues, _LEAST_EIGENVALUE))).T, "r"))
        triangle = triangle / std
        system = np.zeros((learner.spec.layout.size, learner.spec.layout.size + 1))
        system[np.ix_(known, known)] = triangle
        system[known, -1] = triangle @ np.where(priors["log"], np.log(slopes), values)
        return system


def _covariance_root(learner: "Learner", state: Arrays) -> np.ndarray:
    """In units of each element's prior std."""
    size = learner.spec.layout.size
    return np.linalg.inv(state.arrays["factor"].reshape(size, size + 1)[:, :size] * learner.priors["std"])
