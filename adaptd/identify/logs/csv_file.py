"""Reads the columns of a CSV file, which may be compressed with gzip."""

import csv
import gzip
import io
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas

from adaptd.identify.logs.csv_layout import cells, find_layout
from adaptd.identify.logs.headings import clocks, renamed
from adaptd.protocol.errors import Invalid, listing, quoted

_LAYOUT_LINES, _LONGEST_LINE, _BATCH_LINES = 200, 2**16, 50_000
_MISSING = ("-", "none", "NONE", "Null", "NAN", "na")  # beside those that pandas knows, such as "", "NaN" and "#N/A"
_SAVE_AS_UTF8 = "save it as CSV in UTF-8"
_DAY_S = 86_400.0
_LOCAL_DATE = r"^\d{1,4}[./]\d{1,2}[./]\d{1,4},?\s+"


class Columns(NamedTuple):
    times: np.ndarray  # (rows,) seconds
    numbers: np.ndarray  # (rows, columns), with NaN for an empty cell
    texts: np.ndarray  # (rows, columns)


class CsvFile:
    """`columns` is --columns. Its errors do not name the file."""

    def __init__(self, path: Path, columns: Sequence[str] = ()) -> None:
        self._path = path
        with self._lines() as lines:
            self._layout = find_layout(list(islice(lines, _LAYOUT_LINES)))
        self.headings = renamed(self._layout.headings, columns)
        if not any(self.headings):
            raise Invalid(f"no line names its {len(self.headings)} columns; name them in order with --columns")
        self._clocks = clocks(self.headings)
        if not self._clocks:
            problem = f"none of its columns {listing(filter(None, self.headings))} is named as a time"
            raise Invalid(f"{problem}; say which it is with --columns time=HEADING")

    def read(self, numbers: Sequence[int], texts: Sequence[int] = ()) -> Columns:
        """The time, and the columns at these places."""
        for clock in self._clocks:
            columns = self._read(clock, numbers, texts)
            if np.nan_to_num(columns.times).any():  # some drivers leave their stamps at 0
                break
        return columns

    def _read(self, clock: dict[int, float], numbers: Sequence[int], texts: Sequence[int]) -> Columns:
        batches = []
        with self._lines() as lines:
            rows = self._rows(lines)
            while batch := dict(islice(rows, _BATCH_LINES)):
                table = self._table(batch, [*clock, *numbers], texts)
                times = sum(self._seconds(table[place], unit) for place, unit in clock.items())
                found = np.column_stack([times, *(self._numbers(table[place]) for place in numbers)])
                batches.append((found, table[list(texts)].to_numpy(str)))
        if not batches:
            raise Invalid("it has no samples")
        found, words = map(np.concatenate, zip(*batches, strict=True))
        times = found[:, 0].copy()
        # A time of day starts again at midnight.
        times[1:] += _DAY_S * np.cumsum((times[:-1] < _DAY_S) & (np.diff(times) < -0.9 * _DAY_S))
        return Columns(times, found[:, 1:], words)

    @contextmanager
    def _lines(self) -> Iterator[Iterator[str]]:
        opener = gzip.open if self._path.suffix.lower() == ".gz" else open
        try:
            with opener(self._path, "rt", encoding="utf-8-sig") as file:
                yield _checked_lines(file)
        except UnicodeDecodeError as error:
            raise Invalid(
                f"it is not UTF-8 text, as byte {error.object[error.start]:#x} shows; {_SAVE_AS_UTF8}"
            ) from None
        except (csv.Error, pandas.errors.ParserError, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise Invalid(f"it is damaged: {quoted(error)}") from None

    def _rows(self, lines: Iterator[str]) -> Iterator[tuple[int, str]]:
        """The lines of the table, by number. pandas would silently pad a short one, whose cells may have shifted."""
        delimiter, headings = self._layout.delimiter, self._layout.headings
        least = max((place + 1 for place, heading in enumerate(headings) if heading), default=len(headings))
        above, fault = set(islice(lines, self._layout.skipped)), None
        for number, line in enumerate(lines, self._layout.skipped + 1):
            if line in above or line.startswith("#") or not line.strip(f'{delimiter}" \t\n'):
                continue  # among them the header again, where two files were joined
            if fault:  # a faulty line is forgiven only as the last, which may have been cut short
                raise fault
            if delimiter == " " or '"' in line or line.count(delimiter) + 1 != len(headings):
                row = cells(line, delimiter)
                if len(row) < least or any(row[len(headings) :]):
                    fault = Invalid(f"line {number}: it has {len(row)} fields, but the table has {least}")
                    continue
            if line.endswith("\n") or line[-1] not in "+-eE":
                yield number, line

    def _table(self, lines: dict[int, str], numbers: Sequence[int], texts: Sequence[int]) -> pandas.DataFrame:
        """Its rows are indexed by their line's number, and its columns by their place."""
        table = pandas.read_csv(
            io.StringIO("".join(lines.values())),
            sep=r"\s+" if self._layout.delimiter == " " else self._layout.delimiter,
            decimal=self._layout.decimal,
            header=None,
            usecols=sorted({*numbers, *texts}),
            dtype=dict.fromkeys(texts, str),
            na_values=_MISSING,
            skipinitialspace=True,
            low_memory=False,
        )
        if len(table) != len(lines):
            raise Invalid("a quotation mark in it is not closed on its line")
        return table.set_axis(np.fromiter(lines, int))

    def _numbers(self, column: pandas.Series) -> np.ndarray:
        if column.dtype.kind in "biuf":
            return column.to_numpy(float)
        text = column.astype("string").str.strip().str.replace("\N{MINUS SIGN}", "-")
        if self._layout.decimal == ",":  # a point is then a thousands mark or a mistake, and so becomes no number
            text = text.str.translate(str.maketrans(",.", ".,"))
        return self._checked(column, pandas.to_numeric(text, errors="coerce"), "a plain number")

    def _seconds(self, column: pandas.Series, unit: float) -> np.ndarray:
        if column.dtype.kind in "biuf" or not (text := column.astype("string").str.strip()).str.contains(":").any():
            return self._numbers(column) * unit
        # Only differences matter, so a date is dropped where its day and month could be either way round.
        text = text.str.replace(_LOCAL_DATE, "", regex=True).str.replace(",", ".")
        text = text.str.replace(r"^(?=\d+:\d\d\.\d+$)", "0:", regex=True)  # minutes and seconds
        if text.str.fullmatch(r"\d+:\d\d:[\d.]+").any():
            elapsed = pandas.to_timedelta(text.where(text.str.fullmatch(r"[\d:.]+")), errors="coerce")
        else:
            moments = pandas.to_datetime(text, errors="coerce", format="ISO8601", utc=True)
            elapsed = moments - pandas.Timestamp(0, tz="UTC")
        return self._checked(column, elapsed.dt.total_seconds(), "a time such as 10:00:00.01 or 2025-01-31T10:00:00.01")

    def _checked(self, column: pandas.Series, parsed: pandas.Series, wanted: str) -> np.ndarray:
        faulty = column[parsed.isna() & column.notna()]
        if len(faulty := faulty[faulty.astype(str).str.strip() != ""]):
            place = f"line {faulty.index[0]}: {quoted(faulty.iloc[0])} in column {quoted(self.headings[column.name])}"
            raise Invalid(f"{place} is not {wanted}")
        return parsed.to_numpy(float, na_value=np.nan)


def _checked_lines(file: TextIO) -> Iterator[str]:
    for number, line in enumerate(iter(lambda: file.readline(_LONGEST_LINE), ""), 1):
        if "\0" in line:
            raise Invalid(f"line {number} is not UTF-8 text; give a ROS bag, or {_SAVE_AS_UTF8}")
        if len(line) == _LONGEST_LINE:
            raise Invalid(f"line {number} is past the limit of {_LONGEST_LINE:,} characters")
        yield line
