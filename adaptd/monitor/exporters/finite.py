"""Telemetry without what JSON cannot hold and plots cannot draw."""

import math
from typing import Any


def finite(value: Any) -> Any:
    """Infinity and NaN become None. A map leaves such keys out; a list keeps the place."""
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if isinstance(value, dict):
        return {key: kept for key, item in value.items() if (kept := finite(item)) is not None}
    return [finite(item) for item in value] if isinstance(value, list) else value
