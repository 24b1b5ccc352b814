"""Which estimator a set's settings name."""

from adaptd.optim.estimators.gradient.estimator import GradientEstimator
from adaptd.optim.estimators.gradient.rules import RULES
from adaptd.optim.estimators.interface import Estimator
from adaptd.optim.estimators.least_squares.estimator import LeastSquares
from adaptd.schema.optimizers import RLS, OptimizerSpec


def estimator_for(optimizer: OptimizerSpec) -> Estimator:
    if isinstance(optimizer, RLS):
        return LeastSquares(optimizer.forgetting)
    return GradientEstimator(RULES[optimizer.name])
