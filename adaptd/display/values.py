"""Numbers, arrays and times as text."""

import time
from collections.abc import Sequence
from typing import Any

import numpy as np

NOT_MEASURED = "–"
_MOST_ELEMENTS = 6


def number(value: float | None, digits: int = 3) -> str:
    return NOT_MEASURED if value is None else f"{value:.{digits}g}"


def short(value: Any) -> str:
    """A number, the start of an array, or the min, median and max that the daemon gives for a large parameter."""
    if isinstance(value, dict):
        return f"{short(value['min'])} .. {short(value['max'])} (median {short(value['median'])})"
    flat = np.ravel(value)
    if np.ndim(value) == 0:
        return number(flat[0], 6)
    rest = f" ... {flat.size:,} in all" if flat.size > _MOST_ELEMENTS else ""
    return f"[{' '.join(number(each, 4) for each in flat[:_MOST_ELEMENTS])}{rest}]"


def per_second(rate: float) -> str:
    return f"{rate / 1000:.0f}k" if rate >= 1e5 else f"{rate:.0f}" if rate >= 10 or not rate else f"{rate:.1f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return NOT_MEASURED
    unit, size = ("s", 1.0) if seconds >= 2 else ("ms", 1e-3) if seconds >= 2e-3 else ("µs", 1e-6)
    return f"{seconds / size:.0f} {unit}"


def local_time(unix_seconds: float, with_date: bool = True) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S" if with_date else "%H:%M:%S", time.localtime(unix_seconds))


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def subscript(shape: Sequence[int], offset: int) -> str:
    """What follows a parameter's name to name one element, as `freeze` takes it: "[1]" or "[0, 2]"; "" for a scalar."""
    return str([int(index) for index in np.unravel_index(offset, shape)]) if shape else ""
