"""The statistics that `stays.py` judges by, for one channel.

A *window* sums a quarter of a second of rows. *Work* is the running average over the windows in which the machine
moved. Regressors have no known units, so "still" and "small" always mean compared with work.
"""

import math
from enum import IntEnum

from adaptd.native.jit import compiled, inlined
from adaptd.native.memory import Address, Floats, Record, record_view
from adaptd.optim.state.records import FLOAT, INTEGER, doubles, record

_WINDOW_S, _WINDOW_ROWS = 0.25, 4  # a window has at least both
_WORK_WINDOWS = 100  # work is averaged over this many
_USUAL_MEMORY = 16  # `next_usual` averages over this many
_LARGEST_RISE = 10.0  # a window that varies this many times more than work is a glitch, unless three in a row do
_SCATTER = 0.6  # a column is taken for noise about zero if |mean| is below this share of its mean magnitude
_FADED = 1e-4  # such a column is zeroed if its mean square is below this share of that at work

# An open window sums the differences from its first row, to keep precision. `close` makes them means and variances.
WINDOW = record(
    rows=INTEGER,
    seconds=FLOAT,
    first_target=FLOAT,
    first_prediction=FLOAT,
    weight=FLOAT,
    target=FLOAT,
    prediction=FLOAT,
    target_variance=FLOAT,
    prediction_variance=FLOAT,
    covariance=FLOAT,
    spread=FLOAT,  # the regressor's variance, with each column times its element's prior std
)
WORK = record(
    windows=INTEGER,
    large_windows=INTEGER,  # consecutive ones beyond _LARGEST_RISE
    variance=FLOAT,  # of the regressor, weighted as `spread` is
    weight=FLOAT,
    target=FLOAT,
    target_variance=FLOAT,
    error_power=FLOAT,  # the usual square of a window's mean error
    last_error_power=FLOAT,
)
window_at, work_at = record_view(WINDOW), record_view(WORK)


class Vector(IntEnum):
    """A channel's arrays, each with one number for each column of the regressor."""

    # Of the window.
    FIRST = 0
    MEAN = 1
    VARIANCE = 2
    MAGNITUDE = 3
    KEPT = 4  # 0 where the last window showed only noise, and otherwise 1
    # At work.
    WORK_MEAN = 5
    WORK_POWER = 6
    ONE_SIDED = 7  # below 0 where the column has only scattered about zero
    # Where the machine stands still.
    PLACE = 8  # the mean regressor of the present stay
    REST_PLACE = 9  # and of the last rest


@inlined
def vector(learner: Record, vectors: Address, which: Vector) -> Floats:
    return doubles(vectors + 8 * learner.size * which.value)


@inlined
def add_row(learner: Record, window: Record, vectors: Address, row: Record, seconds: float) -> bool:
    """Returns whether the window is full."""
    regressor, first = doubles(row.regressor), vector(learner, vectors, Vector.FIRST)
    sums, squares = vector(learner, vectors, Vector.MEAN), vector(learner, vectors, Vector.VARIANCE)
    magnitudes = vector(learner, vectors, Vector.MAGNITUDE)
    if not window.rows:
        for i in range(learner.size):
            first[i], sums[i], squares[i], magnitudes[i] = regressor[i], 0.0, 0.0, 0.0
        window.first_target, window.first_prediction = row.target, row.target - row.error
        window.seconds = window.weight = window.target = window.prediction = 0.0
        window.target_variance = window.prediction_variance = window.covariance = 0.0
    for i in range(learner.size):
        change = max(-1e100, min(regressor[i] - first[i], 1e100))
        sums[i], squares[i], magnitudes[i] = sums[i] + change, squares[i] + change**2, magnitudes[i] + abs(regressor[i])
    target, prediction = row.target - window.first_target, row.target - row.error - window.first_prediction
    window.rows, window.seconds, window.weight = window.rows + 1, window.seconds + seconds, window.weight + row.weight
    window.target, window.target_variance = window.target + target, window.target_variance + target**2
    window.prediction += prediction
    window.prediction_variance += prediction**2
    window.covariance += target * prediction
    return window.rows >= _WINDOW_ROWS and window.seconds >= 0.999 * _WINDOW_S


@compiled
def close(learner: Record, window: Record, vectors: Address, stds: Floats) -> None:
    rows, window.spread = window.rows, 0.0
    means, variances = vector(learner, vectors, Vector.MEAN), vector(learner, vectors, Vector.VARIANCE)
    magnitudes = vector(learner, vectors, Vector.MAGNITUDE)
    for i in range(learner.size):
        variances[i] = max(0.0, variances[i] / rows - (means[i] / rows) ** 2)
        means[i], magnitudes[i] = vector(learner, vectors, Vector.FIRST)[i] + means[i] / rows, magnitudes[i] / rows
        window.spread = min(window.spread + variances[i] * stds[i] ** 2, 1e200)
        is_faint = means[i] ** 2 + variances[i] < _FADED * vector(learner, vectors, Vector.WORK_POWER)[i]
        vector(learner, vectors, Vector.KEPT)[i] = not (is_faint and abs(means[i]) < _SCATTER * magnitudes[i])
    target, prediction = window.target / rows, window.prediction / rows
    window.target_variance = max(0.0, window.target_variance / rows - target**2)
    window.prediction_variance = max(0.0, window.prediction_variance / rows - prediction**2)
    window.covariance = window.covariance / rows - target * prediction
    window.target, window.prediction = target + window.first_target, prediction + window.first_prediction
    window.weight /= rows


@compiled
def correlation(window: Record) -> float:
    """The correlation of the target with the prediction; 0 if the target's std is under a third of the other's."""
    if not 9.0 * window.target_variance > window.prediction_variance > 0.0:
        return 0.0
    return window.covariance / math.sqrt(window.target_variance) / math.sqrt(window.prediction_variance)


@compiled
def note_work(learner: Record, work: Record, window: Record, vectors: Address, stds: Floats) -> None:
    """Adds a closed window, in which the machine moved, to the averages of work."""
    # The last window of a motion may hold the first rows of a stop, so an error counts only if the next is as large.
    error_power = (window.target - window.prediction) ** 2
    work.error_power = next_usual(work.error_power, min(error_power, work.last_error_power), work.windows)
    work.last_error_power = error_power

    means, variances = vector(learner, vectors, Vector.MEAN), vector(learner, vectors, Vector.VARIANCE)
    work_means, variance = vector(learner, vectors, Vector.WORK_MEAN), window.spread
    for i in range(learner.size if work.windows else 0):
        variance += ((means[i] - work_means[i]) * stds[i]) ** 2
    is_large = variance > _LARGEST_RISE * work.variance > 0.0
    work.large_windows = work.large_windows + 1 if is_large else 0
    if 0 < work.large_windows <= 2:
        return
    work.windows = 2 if is_large else work.windows + 1  # the earlier windows were not work after all
    share = 1.0 / min(work.windows, _WORK_WINDOWS)
    powers, one_sided = vector(learner, vectors, Vector.WORK_POWER), vector(learner, vectors, Vector.ONE_SIDED)
    for i in range(learner.size):
        if vector(learner, vectors, Vector.KEPT)[i]:
            work_means[i] += share * (means[i] - work_means[i])
            powers[i] += share * (min(means[i] ** 2 + variances[i], 1e200) - powers[i])
            sidedness = abs(means[i]) - _SCATTER * vector(learner, vectors, Vector.MAGNITUDE)[i]
            one_sided[i] += share * (sidedness - one_sided[i])
    work.variance += share * (min(variance, 1e200) - work.variance)
    work.weight += share * (window.weight - work.weight)
    work.target += share * (window.target - work.target)
    work.target_variance += share * (window.target_variance + (window.target - work.target) ** 2 - work.target_variance)


@compiled
def next_usual(level: float, power: float, count: int) -> float:
    """Updates a typical `level` with the `count`th mean square. It rises slowly and falls fast, to ignore pushes."""
    if count <= 2 or not level:
        return power
    if power < level / 64:
        return level / 4 if level > 1e-250 else 0.0
    return level + (min(power, 4 * level) - level) / min(count, _USUAL_MEMORY)
