"""Small plots that fit in a line of text."""

import math
from collections.abc import Sequence

_BARS = "▁▂▃▄▅▆▇█"


def sparkline(series: Sequence[float | None], width: int, log: bool = False, least_span: float = 0.0) -> str:
    """The newest points, scaled to their range, or to `least_span` if that is more, so that noise stays flat."""
    points = [point if point is not None and math.isfinite(point) else None for point in list(series)[-width:]]
    if log and all(point is None or point > 0 for point in points):
        points, least_span = [None if point is None else math.log10(point) for point in points], 0.3
    drawn = [point for point in points if point is not None]
    if not drawn:
        return ""
    low, span = min(drawn), max(max(drawn) - min(drawn), least_span) or 1.0
    return "".join(" " if point is None else _BARS[round((point - low) / span * 7)] for point in points).rjust(width)


def gauge(value: float, low: float, high: float, width: int) -> str:
    """Where a value lies between its bounds."""
    if not 0 < high - low < math.inf:
        return ""
    place = round(min(max((value - low) / (high - low), 0), 1) * (width - 1))
    return "─" * place + "●" + "─" * (width - 1 - place)
