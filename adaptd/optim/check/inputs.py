"""The check: it measures an input before anything changes, and finds what must be refused."""

import math
from typing import NamedTuple

import numpy as np

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Floats, Real, Record, location, plus_product, pointer
from adaptd.native.thread_pool import PIECE, RESULT_BYTES, in_pieces
from adaptd.optim.envelope.limits import envelope_at, scale_of
from adaptd.optim.state.records import doubles, param_at, pause, tally_at
from adaptd.protocol.frames import Reason

_LARGEST_SQUARES = 1e150  # least squares adds these up without end, and multiplies them
_ROWS_A_PAUSE = 256


class Observation(NamedTuple):
    """Samples of `targets ≈ x @ regressor`. The payload holds all regressors, then all targets, then any weights.

    Only a layer has several targets for each regressor.
    """

    payload: Address
    rows: int
    weighted: int


@inlined
def sample_of(learner: Record, observation: Observation, index: int, real: Real) -> tuple[Floats, Floats, float]:
    """Its regressor, targets and weight."""
    payload, rows, weighted = observation
    regressor = pointer(payload + index * learner.features * learner.itemsize, real)
    rest = payload + rows * learner.features * learner.itemsize
    targets = pointer(rest + index * learner.targets * learner.itemsize, real)
    return regressor, targets, np.float64(pointer(rest, real)[rows * learner.targets + index]) if weighted else 1.0


@inlined
def _squared_errors(learner: Record, regressor: Floats, targets: Floats, values: Address, real: Real) -> float:
    """The mean over a sample's targets."""
    squares = 0.0
    for target in range(learner.targets):
        own = pointer(values + target * learner.features * learner.itemsize, real)
        squares += (dot(regressor, own, learner.features) - targets[target]) ** 2
    return squares / learner.targets


@inlined
def dot(first: Floats, second: Floats, count: int) -> float:
    total = 0.0
    for i in range(count):
        total = plus_product(total, np.float64(first[i]), np.float64(second[i]))
    return total


@inlined
def norm_limit(learner: Record) -> float:
    """On a scaled gradient, whose square must stay finite."""
    return 1e150 if learner.itemsize == 8 else 1e15


@compiled
def check_rows(learner: Record, observation: Observation, real: Real) -> tuple[Reason, float]:
    """Returns the mean weighted squared error at the estimate. A row of weight 0 is not even read."""
    squares = power = 0.0
    for index in range(observation.rows):
        regressor, targets, weight = sample_of(learner, observation, index, real)
        if weight < 0.0:
            return Reason.NEGATIVE_WEIGHT, 0.0
        if weight != 0.0:
            squares += weight * _squared_errors(learner, regressor, targets, learner.estimate, real)
            if learner.is_layer:
                power += weight * sum_squares(regressor, 0, learner.features)
            else:
                power += weight * measure(learner, regressor, 0, real)[0]
        if (index + 1) % _ROWS_A_PAUSE == 0:
            pause(learner)
    limit = norm_limit(learner) ** 2
    gradient_bound = 4.0 * squares * power / observation.rows**2
    if squares <= min(limit, _LARGEST_SQUARES) and power <= min(limit, _LARGEST_SQUARES) and gradient_bound <= limit:
        return Reason.ACCEPTED, squares / observation.rows
    for index in range(observation.rows):
        regressor, targets, weight = sample_of(learner, observation, index, real)
        is_finite = all_finite(regressor, learner.features) and all_finite(targets, learner.targets)
        if weight != 0.0 and not (is_finite and math.isfinite(weight)):
            return Reason.NON_FINITE, 0.0
    return Reason.TOO_LARGE, 0.0


@compiled
def output_loss(learner: Record, observation: Observation, real: Real) -> float:
    """As `check_rows` gives for the estimate, of rows that it has accepted."""
    squares = 0.0
    for index in range(observation.rows):
        regressor, targets, weight = sample_of(learner, observation, index, real)
        if weight != 0.0:
            squares += weight * _squared_errors(learner, regressor, targets, learner.output, real)
        if (index + 1) % _ROWS_A_PAUSE == 0:
            pause(learner)
    return (squares if squares < _LARGEST_SQUARES else _LARGEST_SQUARES) / observation.rows


@compiled
def all_finite(values: Floats, count: int) -> bool:
    finite = True
    for i in range(count):
        finite &= math.isfinite(values[i])
    return finite


@inlined
def sum_squares(vector: Floats, start: int, stop: int) -> float:
    squares = 0.0
    for i in range(start, stop):
        squares = plus_product(squares, vector[i], vector[i])
    return squares


@compiled
def measure(learner: Record, vector: Floats, square_norms: Address, real: Real) -> tuple[float, float]:
    """The scaled vector's squared norm: in all, and over the parameters that are not frozen.

    Each parameter's unscaled squared norm goes to `square_norms`, unless that is 0.
    """
    envelope, estimate = envelope_at(learner.envelope), pointer(learner.estimate, real)
    everything = learning = 0.0
    for index in range(learner.param_count):
        param = param_at(learner.params, index)
        squares = scaled = 0.0
        if envelope.uniform and not param.log:
            if param.stop - param.start <= PIECE:
                squares = sum_squares(vector, param.start, param.stop)
            else:
                pool, kernel, results = learner.thread_pool, learner.sum_squares, learner.piece_results
                for piece in range(in_pieces(pool, kernel, location(vector), results, param.start, param.stop)):
                    squares += doubles(results + piece * RESULT_BYTES)[0]
            scaled = squares * param.scale * param.scale
        elif param.log:
            squares = sum_squares(vector, param.start, param.stop)
            for i in range(param.start, param.stop):
                scaled += (vector[i] * scale_of(learner, param, i) * estimate[i]) ** 2
        else:
            for i in range(param.start, param.stop):
                g = np.float64(vector[i])
                in_units = g * pointer(envelope.scale, real)[i]
                squares, scaled = plus_product(squares, g, g), plus_product(scaled, in_units, in_units)
        if square_norms:
            doubles(square_norms)[index] = squares
        everything += scaled
        if not tally_at(learner.tallies, index).frozen:
            learning += scaled
    return everything, learning
