"""The rows of `adaptd top`'s table of parameters."""

from collections.abc import Iterator
from typing import NamedTuple

from adaptd.client.telemetry import Message
from adaptd.display.values import subscript
from adaptd.monitor.tracks import SUMMARY, is_summarised, lines

_KEYS = ("value", "min", "max", "effective_lr", "std", "unidentified", "candidate")


class Row(NamedTuple):
    """One element of a parameter, or the median of many."""

    label: str
    name: str  # of the parameter
    param: Message
    line: int  # which of the parameter's `lines` this is
    value: float
    low: float
    high: float
    effective_lr: float
    std: float | None
    unidentified: float | None
    candidate: float | None


def rows(entry: Message) -> Iterator[Row]:
    for name, param in entry["params"].items():
        columns = [lines(param[key]) if key in param else None for key in _KEYS]
        if is_summarised(param):
            suffixes = {SUMMARY.index("median"): " (median)"}
        else:
            suffixes = {line: subscript(param["shape"], line) for line in range(len(lines(param["value"])))}
        for line, suffix in suffixes.items():
            yield Row._make([name + suffix, name, param, line, *(column and column[line] for column in columns)])
