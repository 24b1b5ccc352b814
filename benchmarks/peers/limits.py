"""The rate limit and the bounds, for the peers that work on NumPy arrays."""

import numpy as np

from benchmarks.peers.settings import BOUND, MAX_MOVE


def move_within_limits(values: np.ndarray, move: np.ndarray) -> None:
    """Changes both arrays. On short ones, `minimum` and `maximum` are quicker than `clip`."""
    values += np.minimum(np.maximum(move, -MAX_MOVE, out=move), MAX_MOVE, out=move)
    np.minimum(np.maximum(values, -BOUND, out=values), BOUND, out=values)
