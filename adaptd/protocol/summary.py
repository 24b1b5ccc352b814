"""What stands for an array that is too long to list."""

from functools import lru_cache

import numpy as np

SAMPLE_SIZE = 2**14


@lru_cache(64)
def sample_of(size: int) -> np.ndarray:
    """The sorted indices of a fixed sample. It is random, since a stride could fall on one column of a matrix."""
    return (
        np.arange(size) if size <= SAMPLE_SIZE else np.sort(np.random.default_rng(0).integers(size, size=SAMPLE_SIZE))
    )


def summary(part: np.ndarray) -> dict[str, float]:
    """The least and the greatest element, and the median of a sample.

    The lower of two middle elements serves as the median, since the mean of -inf and inf is NaN.
    """
    sample = part if part.size <= SAMPLE_SIZE else part[sample_of(part.size)]
    middle = (sample.size - 1) // 2
    return {"min": float(part.min()), "median": float(np.partition(sample, middle)[middle]), "max": float(part.max())}
