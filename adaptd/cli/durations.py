"""Durations as people type them."""

import re

from adaptd.protocol.errors import Invalid, quoted

_SECONDS = {"": 1, "ms": 1e-3, "s": 1, "m": 60, "min": 60, "h": 3600, "d": 86400}


def seconds(text: str) -> float:
    match = re.fullmatch(r"\s*(\d+\.?\d*|\.\d+)\s*([a-z]*)\s*", text)
    if not match or match[2] not in _SECONDS:
        raise Invalid(f"{quoted(text)} is not a duration such as 30s, 5m or 1.5h")
    return float(match[1]) * _SECONDS[match[2]]


def trial_seconds(text: str | None) -> float | None:
    return None if text is None else seconds(text)
