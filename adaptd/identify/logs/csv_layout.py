"""Finds the table in a CSV file: its delimiter, its headings, and the line where its numbers start."""

import csv
import re
from itertools import chain, repeat
from statistics import median_high
from typing import NamedTuple

from adaptd.identify.logs.headings import SECONDS
from adaptd.protocol.errors import Invalid

_DELIMITERS = "\t;|, "  # a tie goes to the earlier one, since a comma may also be a decimal mark
_TRIED_LINES = 40  # with each delimiter
_NUMBER = re.compile(r"[-+−]?(\d+([.,]\d+)?|\d+\.|\.\d+)([eE][-+]?\d+)?")
_CLOCK = re.compile(r".*\d:\d\d.*|hh:mm.*", re.IGNORECASE)


class Layout(NamedTuple):
    delimiter: str
    decimal: str
    headings: list[str]  # one for each column, empty where the file has none; a row of units is added in brackets
    skipped: int  # the lines above the first row of numbers


def cells(line: str, delimiter: str) -> list[str]:
    line = line.strip() if delimiter == " " else line
    return [cell.strip() for cell in next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])]


def find_layout(lines: list[str]) -> Layout:
    """From the file's first lines."""
    tried = lines[:: 1 + len(lines) // _TRIED_LINES]
    delimiter = max(_DELIMITERS, key=lambda each: sum(_count_numbers(cells(line, each)) for line in tried))
    rows = [cells(line.lstrip("# ") if delimiter != " " else line.lstrip("#% "), delimiter) for line in lines]
    numeric = [place for place, row in enumerate(rows) if _count_numbers(row) and not lines[place].startswith("#")]
    if not numeric:
        raise Invalid("it has no samples: no line near its start is a row of numbers")
    width = median_high(len(rows[place]) for place in numeric)
    first = next(place for place in numeric if len(rows[place]) >= width and _is_data(rows[place], rows[numeric[-1]]))

    labels = [place for place in range(first) if _count_filled(rows[place]) and not _count_numbers(rows[place])]
    units = rows[labels[-1]] if len(labels) > 1 and _are_units(rows[labels[-1]], rows[labels[-2]]) else []
    # A title has few cells, and a row of headings has many.
    least = max(2, _count_filled(rows[first]) / 2)
    named = [place for place in labels[: -1 if units else None] if _count_filled(rows[place]) >= least]
    headings = list(map(_with_unit, rows[named[-1]], chain(units, repeat("")))) if named else [""] * width
    skipped = (labels[-1] if units else named[-1]) + 1 if named else first
    numbers = "".join(cell for row in rows[first:] for cell in row if _NUMBER.fullmatch(cell))
    decimal = "," if delimiter != "," and numbers.count(",") > numbers.count(".") else "."
    return Layout(delimiter, decimal, headings, skipped)


def _with_unit(name: str, unit: str) -> str:
    unit = unit.strip("()[]-")
    return f"{name} ({unit})" if unit and not _CLOCK.fullmatch(unit) else name


def _count_numbers(row: list[str]) -> int:
    """0 for a lone cell, which is what a wrong delimiter gives."""
    return sum(bool(_NUMBER.fullmatch(cell)) for cell in row) if len(row) > 1 else 0


def _count_filled(row: list[str]) -> int:
    return sum(map(bool, row))


def _is_data(row: list[str], sample: list[str]) -> bool:
    """False for a line such as "Rate,500", which a spreadsheet may pad to full width, but which starts with a word."""
    return not row[0][:1].isalpha() or sample[0][:1].isalpha()


def _are_units(row: list[str], above: list[str]) -> bool:
    has_time = any(cell.strip("()[]").casefold() in SECONDS or _CLOCK.fullmatch(cell.strip("()[]")) for cell in row)
    repeats = len(set(filter(None, row))) <= _count_filled(row) / 2  # as headings never do
    return (has_time or repeats) and _count_filled(above) >= max(2, _count_filled(row))
