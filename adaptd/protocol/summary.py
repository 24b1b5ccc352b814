"""What stands for an array that is too long to list."""

import numpy as np


def summary(part: np.ndarray) -> dict[str, float]:
    """The lower of two middle elements serves as the median, since the mean of -inf and inf is NaN."""
    middle = (part.size - 1) // 2
    return {"min": float(part.min()), "median": float(np.partition(part, middle)[middle]), "max": float(part.max())}
