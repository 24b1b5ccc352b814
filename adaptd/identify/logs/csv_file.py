"""Reads the columns of a CSV file, which may be compressed with gzip."""

import csv
import gzip
import zlib
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np

from adaptd.identify.logs.csv_layout import find_layout
from adaptd.identify.logs.headings import clocks, renamed
from adaptd.protocol.errors import Invalid, listing, quoted

_LAYOUT_LINES, _LONGEST_LINE, _BATCH_LINES = 200, 2**16, 5000
_SAVE_AS_UTF8 = "save it as CSV in UTF-8"
_DAY_S = 86_400.0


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
        batches = list(self._batches(clock, numbers, texts))
        if not batches:
            raise Invalid("it has no samples")
        times, found, words = map(np.concatenate, zip(*batches, strict=True))
        # A time of day starts again at midnight.
        times[1:] += _DAY_S * np.cumsum((times[:-1] < _DAY_S) & (np.diff(times) < -0.9 * _DAY_S))
        return Columns(times, found, words)

    def _batches(
        self, clock: dict[int, float], numbers: Sequence[int], texts: Sequence[int]
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """NumPy reads for as long as the table is plain, since pandas takes longer to import than most logs to read."""
        with self._lines() as lines:
            above, done = list(islice(lines, self._layout.skipped)), self._layout.skipped
            while batch := list(islice(lines, _BATCH_LINES)):
                if texts or (table := self._plain_table(batch)) is None:
                    from adaptd.identify.logs.csv_cells import CellReader

                    reader = CellReader(self._layout, self.headings, above)
                    yield from reader.batches(enumerate(chain(batch, lines), done + 1), clock, numbers, texts)
                    return
                times = np.sum([table[:, place] * unit for place, unit in clock.items()], axis=0)
                yield times, table[:, list(numbers)], np.empty((times.size, 0), str)
                done += len(batch)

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
        except (csv.Error, gzip.BadGzipFile, zlib.error, EOFError) as error:
            raise Invalid(f"it is damaged: {quoted(error)}") from None

    def _plain_table(self, lines: list[str]) -> np.ndarray | None:
        """None unless each line has a plain number in every column."""
        delimiter = None if self._layout.delimiter == " " else self._layout.delimiter
        if self._layout.decimal != "." or not lines[0].strip():
            return None
        try:
            table = np.loadtxt(lines, delimiter=delimiter, comments=None, ndmin=2)
        except ValueError:
            return None
        return table if table.shape[1] == len(self.headings) else None


def _checked_lines(file: TextIO) -> Iterator[str]:
    lines = iter(partial(file.readline, _LONGEST_LINE), "")
    for number, line in enumerate(lines, 1):
        if "\0" in line:
            if number > 1 and line.endswith("\0") and not any(rest.strip("\0") for rest in lines):
                return  # a power cut leaves zeros in place of what was not yet on disk
            raise Invalid(f"line {number} is not UTF-8 text; give a ROS bag, or {_SAVE_AS_UTF8}")
        if len(line) == _LONGEST_LINE:
            raise Invalid(f"line {number} is past the limit of {_LONGEST_LINE:,} characters")
        yield line
