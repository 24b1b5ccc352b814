"""Reads joint states from a CSV file with named columns."""

import csv
import math
from array import array
from collections.abc import Sequence
from datetime import datetime, timezone
from itertools import islice
from pathlib import Path
from typing import TextIO

import numpy as np

from adaptd.identify.csv_columns import TIME, CsvColumn, chosen, recognised
from adaptd.identify.log import POSITION, JointLog
from adaptd.protocol.errors import Invalid, listing, quoted

_TITLE_LINES, _LONGEST_HEADER = 100, 2**16
_MISSING = {"", "na", "n/a", "#n/a", "null", "none", "-"}


def read_csv(path: Path, joints: Sequence[str], numbered: Sequence[str], is_scaled: bool) -> JointLog:
    """A number in a heading, as in "q1", counts through `numbered`. With `is_scaled`, currents are read as torques."""
    try:
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            line, delimiter, headings = _header(file, joints)
            columns = chosen(recognised(headings, joints), numbered, is_scaled)
            factors = [column.factor for column in columns.values()]
            table = _table(file, line, delimiter, headings, list(columns.values())) * factors
    except (Invalid, csv.Error) as error:
        raise Invalid(f"{path}: {error}") from None
    states = np.full((len(table), 3, len(joints)), np.nan)
    for (quantity, joint), numbers in zip(columns, table.T, strict=True):
        if joint is not None:
            states[:, quantity, joints.index(joint)] = numbers
    return JointLog(path, tuple(joints), table[:, list(columns).index((TIME, None))].copy(), states)


def _header(file: TextIO, joints: Sequence[str]) -> tuple[int, str, list[str]]:
    """Reads up to the first line that names a time and a position. Returns its number, delimiter and headings."""
    for line, text in enumerate(islice(iter(lambda: file.readline(_LONGEST_HEADER), ""), _TITLE_LINES), 1):
        if "\0" in text:
            raise Invalid("it is neither UTF-8 text nor a ROS 2 bag; save it as CSV in UTF-8")
        for delimiter in ",;\t| ":
            headings = next(csv.reader([text.lstrip("#% ").rstrip()], delimiter=delimiter, skipinitialspace=True), [])
            if {TIME, POSITION} <= {column.quantity for column in recognised(headings, joints)}:
                return line, delimiter, headings
    example = listing(["time", *(f"{joints[0]}.{word}" for word in ("position", "velocity", "effort"))])
    raise Invalid(f'no line names its columns; they need names such as {example}, or "t", "q1", "dq1" and "tau1"')


def _table(file: TextIO, header_line: int, delimiter: str, headings: list[str], columns: list[CsvColumn]) -> np.ndarray:
    reader, numbers = csv.reader(file, delimiter=delimiter, skipinitialspace=True), array("d")
    places, fault = [column.place for column in columns], None
    width = max(place for place, heading in enumerate(headings) if heading.strip()) + 1
    for cells in reader:
        if not any(map(str.strip, cells)) or cells[0].startswith("#") or cells[1:] == headings[1:]:
            continue
        if fault:  # a faulty line is forgiven only as the last, which may have been cut short
            raise fault
        try:
            if len(cells) < width or any(map(str.strip, cells[len(headings) :])):
                raise Invalid(f"it has {len(cells)} fields, but the header has {width}")
            try:
                numbers.extend([float(cells[place]) for place in places])
            except ValueError:
                numbers.extend([_number(cells[column.place], column, delimiter) for column in columns])
        except Invalid as error:
            fault = Invalid(f"line {header_line + reader.line_num}: {error}")
    if not numbers:
        raise fault or Invalid("it has no samples")
    return np.frombuffer(numbers).reshape(-1, len(columns))


def _number(cell: str, column: CsvColumn, delimiter: str) -> float:
    text = cell.strip().replace("\N{MINUS SIGN}", "-")
    try:
        if text.casefold() in _MISSING:
            return math.nan
        if column.quantity == TIME and ":" in text:
            moment = datetime.fromisoformat(text.replace("Z", "+00:00"))
            return moment.replace(tzinfo=moment.tzinfo or timezone.utc).timestamp() / column.factor
        return float(text if delimiter == "," else text.replace(",", "."))
    except ValueError:
        raise Invalid(f"{quoted(cell)} in column {quoted(column.heading)} is not a plain number") from None
