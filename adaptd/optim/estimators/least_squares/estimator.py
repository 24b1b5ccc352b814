"""`rls` as the pipeline sees it, and its uncertainty as users see it. This part is NumPy, away from the engine."""

import numpy as np

from adaptd.optim.check.rows import channel_count
from adaptd.optim.envelope.declared import Declared, Where
from adaptd.optim.estimators.interface import Estimator, Knowledge
from adaptd.optim.estimators.least_squares import (
    appraisal,
    blocks,
    bounded,
    intake,
    posterior,
    restarts,
    solution,
    step_size,
    systems,
    triangular,
)
from adaptd.optim.estimators.least_squares.state import FIT, parts, scratch
from adaptd.optim.state.parts import Arrays, Stage, unpacked
from adaptd.schema.sets import SetSpec
from adaptd.schema.uncertainty import Uncertainty

_FROM_PRIOR = 0.25  # an element is unidentified while priors, its own or others', decide this share of its variance
_LEAST_EIGENVALUE = 1e-12  # of a correlation matrix; below it lies rounding
_LEAST_STD = 1e-12  # of the prior's
_KERNELS = {
    "absorb": intake.ABSORB,
    "notify": restarts.NOTIFY,
    "appraise": appraisal.APPRAISE,
    "take_step": solution.STEP,
    "prediction_variance": solution.PREDICTION_VARIANCE,
    "reflect": triangular.REFLECT,
    "merge": systems.MERGE,
    "loosen": systems.LOOSEN,
    "search": bounded.SEARCH,
    "find_posterior": posterior.FIND_POSTERIOR,
    "close_block": blocks.CLOSE_BLOCK,
    "refit": step_size.REFIT,
}


class LeastSquares(Estimator):
    absorbs_rows = has_knowledge = appraises = True

    def __init__(self, forgetting: float | None) -> None:
        self.forgetting, self.notices_changes = forgetting, forgetting is None

    def stage(self, spec: SetSpec) -> Stage:
        n, targets, channels = spec.features, spec.targets, channel_count(spec)
        is_std_declared = any(param.std is not None for param in spec.params.values())
        settings = {
            "needs_rows": True,
            "is_drift_declared": all(param.drift is not None for param in spec.params.values()),
            "forgetting": self.forgetting or 0.0,
            "longest_block_s": spec.disturbance_s / 4,
            "learns_prior": spec.is_layer and spec.screen and self.notices_changes and not is_std_declared,
            "block_rows": max(n // 3, n * n // 128) * targets,  # a block's n³ work must not outweigh that of its rows
        }
        own_parts = parts(n, targets, channels, self.notices_changes, spec.is_layer)
        return Stage(FIT, {**_KERNELS, **settings}, own_parts, scratch(n, targets, channels))

    def knowledge(self, learner: Declared, state: Arrays) -> Knowledge:
        if learner.spec.is_layer:  # its weights serve only together, so none is missed for being unidentified
            std = state.arrays["stds"]
            return Knowledge(Uncertainty(std.copy()), np.zeros(std.size, bool))
        solution, prior_std = state.arrays["solution"], learner.priors["std"] * learner.slopes(state.arrays["solution"])
        system = unpacked(state.arrays["information"], solution.size)
        root = np.linalg.inv(system[:, :-1] * prior_std)  # of the covariance, in units of each prior's std
        std = np.linalg.norm(root, axis=1)
        correlation = np.clip((root / std[:, None]) @ (root / std[:, None]).T, -1, 1)
        unidentified = np.square(correlation) @ np.square(std) > _FROM_PRIOR
        # Rows that pull a value past its bound disagree with it.
        free = state.arrays["base"] + prior_std * (root @ system[:, -1])
        beyond = free - np.clip(free, learner.priors["low"], learner.priors["high"])
        doubt = np.hypot(np.sqrt(state.arrays["doubts"]), beyond)
        return Knowledge(Uncertainty(std * prior_std, correlation).widened(doubt), unidentified)

    def best_fit(self, learner: Declared, state: Arrays) -> np.ndarray:
        """A frozen element's `solution` is where it was stopped, so its fit comes from the triangular system."""
        solution, frozen, priors = state.arrays["solution"], state.arrays["frozen"] != 0, learner.priors
        if not frozen.any():
            return solution
        if learner.spec.is_layer:
            free = state.arrays["base"] + state.arrays["unbounded"]
        else:
            system = unpacked(state.arrays["information"], solution.size)
            free = state.arrays["base"] + np.linalg.solve(system[:, :-1], system[:, -1])
        return np.where(frozen, np.clip(free, priors["low"], priors["high"]), solution)

    def effective_lr(self, learner: Declared, state: Arrays, where: Where = slice(None)) -> np.ndarray:
        variance = np.square(self.knowledge(learner, state).uncertainty.std[where])
        return state.progress["lr"] * (state.record("fit_state")["rate_factor"] or 1.0) * variance

    def packed(self, learner: Declared, values: np.ndarray, known: np.ndarray, uncertainty: Uncertainty) -> np.ndarray:
        """An equation for each element, about `values` and in the units of `std`; zeros for those not `known`."""
        n = learner.spec.features
        if learner.spec.is_layer:  # a feature is known as well as the least sure of its weights
            std = np.full(learner.spec.layout.size, np.nan)
            std[known] = uncertainty.std
            std = std.reshape(-1, n).max(axis=0)
            known = np.flatnonzero(~np.isnan(std))
            uncertainty = Uncertainty(std[known])
        priors, values = learner.priors[known], values[known].astype(float)
        slopes = np.where(priors["log"], values, 1.0)
        std = np.clip(uncertainty.std / slopes, _LEAST_STD * priors["std"], priors["std"] / _LEAST_STD)
        triangle = np.eye(known.size)
        if uncertainty.correlation is not None:
            eigenvalues, vectors = np.linalg.eigh(uncertainty.correlation)
            triangle = np.asarray(np.linalg.qr((vectors / np.sqrt(np.maximum(eigenvalues, _LEAST_EIGENVALUE))).T, "r"))
        equations = np.zeros((n, n + 1))
        equations[np.ix_(known, known)] = triangle / std
        return equations
