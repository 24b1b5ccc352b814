"""Measures progress through a log by motion and not by time, so that no part cut from it is all standstill."""

import numpy as np

_BLOCKS = 200  # motion is measured between the means of blocks, or a sensor's noise would count as motion
LEARNED_SHARE = 0.8  # of the motion; the remainder is held out, to check the result


def reached_at(signals: np.ndarray, shares: np.ndarray | float) -> np.ndarray:
    """The samples by which these shares of all motion have passed. `signals` is (samples, ·), with NaN for missing."""
    edges = np.unique(np.linspace(0, len(signals), _BLOCKS + 1).astype(int))
    present = np.isfinite(signals)
    counts = np.add.reduceat(present, edges[:-1], dtype=float)
    means = np.add.reduceat(np.where(present, signals, 0.0), edges[:-1]) / np.where(counts > 0, counts, np.nan)
    travel = np.nansum(np.abs(np.diff(means, axis=0, prepend=means[:1])), axis=1) + 1e-12
    return np.interp(np.multiply(shares, travel.sum()), np.append(0.0, travel.cumsum()), edges).astype(int)
