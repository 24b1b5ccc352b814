"""Data without the infinities and NaNs that strict JSON cannot hold."""

import math
from typing import Any

import numpy as np


def finite(value: Any, keep_keys: bool = False) -> Any:
    """Infinity and NaN become None, and arrays become lists. A dict loses its None items, unless `keep_keys`."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := finite(item, keep_keys)) is not None or keep_keys}
    if isinstance(value, list | tuple):
        return [finite(item, keep_keys) for item in value]
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else finite(value.tolist())
    return value
