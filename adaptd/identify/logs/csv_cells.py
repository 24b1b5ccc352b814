"""Reads a CSV table that is not all plain numbers: one with empty cells, text, dates or decimal commas."""

import io
import re
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice

import numpy as np
import pandas

from adaptd.identify.logs.csv_layout import Layout, cells
from adaptd.protocol.errors import Invalid, quoted

_BATCH_LINES = 50_000
_MISSING = ("-", "none", "NONE", "Null", "NAN", "na")  # beside those that pandas knows, such as "", "NaN" and "#N/A"
_LOCAL_DATE = r"^\d{1,4}[./]\d{1,2}[./]\d{1,4},?\s+"


class CellReader:
    """`headings` name the columns in its errors. `above` are the file's lines before the first row of numbers."""

    def __init__(self, layout: Layout, headings: Sequence[str], above: Iterable[str]) -> None:
        self._layout, self._headings, self._above = layout, headings, set(above)

    def batches(
        self, lines: Iterable[tuple[int, str]], clock: dict[int, float], numbers: Sequence[int], texts: Sequence[int]
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """The times, the numbers and the texts of some lines at a time. `lines` come with their numbers."""
        rows = self._rows(lines)
        while batch := dict(islice(rows, _BATCH_LINES)):
            table = self._table(batch, [*clock, *numbers], texts)
            times = np.sum([self._seconds(table[place], unit) for place, unit in clock.items()], axis=0)
            found = np.array([self._numbers(table[place]) for place in numbers]).reshape(-1, times.size)
            yield times, found.T, table[list(texts)].to_numpy(str)

    def _rows(self, lines: Iterable[tuple[int, str]]) -> Iterator[tuple[int, str]]:
        """Checks the lines first, since pandas would silently pad a short one, whose cells may have shifted."""
        delimiter, headings = self._layout.delimiter, self._layout.headings
        least = max((place + 1 for place, heading in enumerate(headings) if heading), default=len(headings))
        fault = None
        for number, line in lines:
            if line in self._above or line.startswith("#") or not line.strip(f'{delimiter}" \t\n'):
                continue  # a comment, an empty row, or the header again where two files were joined
            if fault:  # only the last line may be faulty, since it may have been cut short
                raise fault
            if delimiter == " " or '"' in line or line.count(delimiter) + 1 != len(headings):
                row = cells(line, delimiter)
                if len(row) < least or any(row[len(headings) :]):
                    fault = Invalid(f"line {number}: it has {len(row)} fields, but the table has {least}")
                    continue
            if line.endswith("\n") or line[-1] not in "+-eE":  # otherwise the file ends within a number
                yield number, line

    def _table(self, lines: dict[int, str], numbers: Sequence[int], texts: Sequence[int]) -> pandas.DataFrame:
        """Its rows are indexed by their line's number, and its columns by their place."""
        try:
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
        except pandas.errors.ParserError as error:
            raise Invalid(f"it is damaged: {quoted(error)}") from None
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
        text = text.str.replace(r"^(\d+)(:[\d:.]+) ?([AP])M$", _in_24_hours, regex=True)
        if (is_duration := text.str.fullmatch(r"(\d+ days )?\d+:\d\d:[\d.]+")).any():
            elapsed = pandas.to_timedelta(text.where(is_duration), errors="coerce")
        else:
            moments = pandas.to_datetime(text, errors="coerce", format="ISO8601", utc=True)
            elapsed = moments - pandas.Timestamp(0, tz="UTC")
        return self._checked(column, elapsed.dt.total_seconds(), "a time such as 10:00:00.01 or 2025-01-31T10:00:00.01")

    def _checked(self, column: pandas.Series, parsed: pandas.Series, wanted: str) -> np.ndarray:
        faulty = column[parsed.isna() & column.notna()]
        if len(faulty := faulty[faulty.astype(str).str.strip() != ""]):
            place = f"line {faulty.index[0]}: {quoted(faulty.iloc[0])} in column {quoted(self._headings[column.name])}"
            raise Invalid(f"{place} is not {wanted}")
        return parsed.to_numpy(float, na_value=np.nan)


def _in_24_hours(time: re.Match[str]) -> str:
    hour, rest, half = time.groups()
    return f"{int(hour) % 12 + 12 * (half == 'P')}{rest}"
