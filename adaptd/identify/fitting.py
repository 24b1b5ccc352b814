"""Numerics that the arm's fit and the simulated models' fit share."""

import numpy as np

_FEWEST_BLOCKS = 4


def long_run_variance(series: np.ndarray) -> np.ndarray:
    """The variance to assume for each term of an autocorrelated series, so that the terms can count as independent.

    This is the method of batch means, at the block length that gives the largest result.
    """
    largest, length = np.mean(series**2, axis=0), 1
    while len(series) >= 2 * _FEWEST_BLOCKS:
        series, length = series[:-1:2] + series[1::2], 2 * length
        largest = np.maximum(largest, np.mean(series**2, axis=0) / length)
    return largest


def bounded_step(curvature: np.ndarray, pull: np.ndarray, down: np.ndarray, up: np.ndarray) -> np.ndarray:
    """Minimises `step' curvature step / 2 - pull' step` for `down <= step <= up`, by the active-set method.

    A step of 0 must be within the bounds. SciPy's `lsq_linear` takes longer to import than a whole fit takes.
    """
    step = np.zeros(pull.size)
    free = ~((down >= 0) & (pull <= 0) | (up <= 0) & (pull >= 0))
    for _ in range(4 * pull.size):  # only rounding could make it cycle
        move = np.zeros(pull.size)
        move[free] = np.linalg.solve(curvature[free][:, free], (pull - curvature @ step)[free])
        bounds = np.where(move > 0, up, down)
        shares = np.divide(bounds - step, move, out=np.full(pull.size, np.inf), where=move != 0)
        step += min(shares.min(), 1.0) * move
        if shares[first := shares.argmin()] < 1:
            step[first], free[first] = bounds[first], False
            continue
        slope = (pull - curvature @ step) / np.sqrt(np.diag(curvature))
        inward = np.abs(slope) * (~free & np.where(slope > 0, step < up, step > down))
        if not inward.max() > 1e-9:
            break
        free[inward.argmax()] = True
    return step
