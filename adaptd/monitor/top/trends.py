"""What `adaptd top` remembers of the stream, and how it draws that in a line of text."""

import math
from collections import deque
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

POINTS = 60
_POINT_SECONDS = 0.5
_OWN_ROWS = 8  # a parameter with more elements gets one row, for their median
_CHEAP_ELEMENTS = 2000  # in all sets together: up to here, trends are kept for the sets not shown too
_BARS = "▁▂▃▄▅▆▇█"


class Row(NamedTuple):
    """One element of a parameter, or the median of many."""

    label: str
    value: float
    low: float
    high: float
    rate: float
    std: float | None
    unidentified: float | None
    candidate: float | None
    param: dict[str, Any]
    is_element: bool

    @property
    def key(self) -> tuple[str, str | None]:
        """Numbers in another unit do not continue a trend."""
        return self.label, self.param["unit"]


def _median(numbers: Any) -> float:
    return numbers["median"] if isinstance(numbers, dict) else sorted(numbers)[(len(numbers) - 1) // 2]


def rows(entry: dict[str, Any]) -> Iterator[Row]:
    for name, param in entry["params"].items():
        columns = [
            param.get(key) for key in ("value", "min", "max", "effective_lr", "std", "unidentified", "candidate")
        ]
        if not param["shape"]:
            yield Row._make([name, *columns, param, False])
        elif isinstance(param["value"], list) and len(param["value"]) <= _OWN_ROWS:
            for i in range(len(param["value"])):
                yield Row._make([f"{name}[{i}]", *(column and column[i] for column in columns), param, True])
        else:
            yield Row._make([f"{name} (median)", *(column and _median(column) for column in columns), param, False])


class SetTrends:
    def __init__(self) -> None:
        self.noted_at = -math.inf
        self.loss: deque[float | None] = deque(maxlen=POINTS)
        self.rows: dict[object, deque[tuple[float, float]]] = {}  # value and effective rate


class Trends:
    def __init__(self) -> None:
        self.sets: dict[str, SetTrends] = {}
        self.events: deque[dict[str, Any]] = deque(maxlen=3)
        self._run = None

    def note(self, message: dict[str, Any], known: dict[str, Any], shown: str | None) -> None:
        """`known` holds the newest entry of every set."""
        if message["run"] != self._run:
            self._run, self.sets = message["run"], {}
        for event in message["events"]:
            repeats = self.events and all(self.events[-1][key] == event[key] for key in ("set", "action"))
            self.events.append({**event, "count": self.events.pop()["count"] + 1 if repeats else 1})
        self.sets = {name: self.sets.get(name) or SetTrends() for name in known}
        cheap = sum(entry["size"] for entry in known.values()) <= _CHEAP_ELEMENTS
        now = message["daemon"]["uptime"]
        for name, entry in message["sets"].items():
            if (trends := self.sets.get(name)) and now - trends.noted_at > 0.9 * _POINT_SECONDS:
                trends.noted_at = now
                trends.loss.append(entry["loss"])
                earlier, trends.rows = trends.rows, {}
                for row in rows(entry) if cheap or name == shown else ():
                    trends.rows[row.key] = earlier.get(row.key) or deque(maxlen=POINTS)
                    trends.rows[row.key].append((row.value, row.rate))


def sparkline(series: Sequence[float | None], width: int, log: bool = False, least_span: float = 0.0) -> str:
    """The newest points, from their lowest to their highest. `least_span` keeps a tremor from filling it."""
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
