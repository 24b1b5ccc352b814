"""Rows of `target ≈ regressor @ x`, as a loss and its gradient at the current estimate."""

import math
from typing import NamedTuple

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Floats, Real, Record, pointer, summed
from adaptd.optim.envelope import setting
from adaptd.optim.records import Family, param_at, param_state_at
from adaptd.protocol.frames import Reason

_LARGEST_SQUARES = 1e150  # RLS adds these up without end, and multiplies them


class Row(NamedTuple):
    regressor: Floats
    error: float  # prediction minus target
    weight: float


@compiled
def row_at(learner: Record, payload: Address, rows: int, weighted: int, index: int, real: Real) -> Row:
    """The payload holds all regressors, then all targets, then any weights."""
    regressor = pointer(payload + index * learner.size * learner.itemsize, real)
    rest, estimate = pointer(payload + rows * learner.size * learner.itemsize, real), pointer(learner.estimate, real)
    prediction = 0.0
    for i in range(learner.size):
        prediction = summed(prediction, np.float64(regressor[i]) * estimate[i])
    return Row(regressor, prediction - rest[index], np.float64(rest[rows + index]) if weighted else 1.0)


@compiled
def form_gradient(learner: Record, payload: Address, rows: int, weighted: int, real: Real) -> tuple[Reason, float]:
    """Returns the mean weighted squared error, and leaves its gradient in `learner.formed`."""
    gradient = pointer(learner.formed, real)
    squares = power = learning_power = 0.0
    negative = False
    for i in range(learner.size):
        gradient[i] = 0.0
    for index in range(rows):
        row = row_at(learner, payload, rows, weighted, index, real)
        negative |= row.weight < 0.0
        squares += row.weight * row.error * row.error
        slope = real(2.0 * row.weight * row.error / rows)
        for i in range(learner.size):
            gradient[i] += slope * row.regressor[i]
        if learner.family != Family.GRADIENT.value:
            everything, learning = _scaled_power(learner, row.regressor, real)
            power += row.weight * everything
            learning_power += row.weight * learning
    if negative:
        return Reason.NEGATIVE_WEIGHT, 0.0
    limit = min(learner.norm_limit * learner.norm_limit, _LARGEST_SQUARES)
    if not (squares <= limit and power <= limit):
        return why_too_large(payload, rows * (learner.size + 1 + weighted), real), 0.0
    learner.power = learning_power
    return Reason.ACCEPTED, squares / rows


@compiled
def _scaled_power(learner: Record, regressor: Floats, real: Real) -> tuple[float, float]:
    """The scaled regressor's squared norm: in all, and over the parameters that are not frozen."""
    everything = learning = 0.0
    for index in range(learner.param_count):
        param, squares = param_at(learner.params, index), 0.0
        for i in range(param.start, param.stop):
            scaled = regressor[i] * setting(learner, learner.scale, param.scale, i, real)
            squares = summed(squares, scaled * scaled)
        everything += squares
        if not param_state_at(learner.param_states, index).frozen:
            learning += squares
    return everything, learning


@compiled
def why_too_large(address: Address, count: int, real: Real) -> Reason:
    values = pointer(address, real)
    for i in range(count):
        if not math.isfinite(values[i]):
            return Reason.NON_FINITE
    return Reason.TOO_LARGE
