"""Reads a model's inputs and outputs from a CSV file or a bag."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from adaptd.identify.logs.bag_paths import is_bag
from adaptd.identify.logs.csv_file import CsvFile
from adaptd.identify.logs.headings import name_and_unit, place_of
from adaptd.identify.options import IdentifyOptions
from adaptd.protocol.errors import Invalid, listing, quoted


class Signals(NamedTuple):
    """NaN is what a row does not have."""

    times: np.ndarray
    inputs: np.ndarray
    outputs: np.ndarray
    names: list[str]  # of the outputs; empty for one that is not in the log
    units: list[str]


def read_signals(options: IdentifyOptions, path: Path, mjcf_path: Path | None) -> Signals:
    """With the names in an MJCF file, a CSV file's headings can stand in for --inputs and --outputs."""
    if "" in options.inputs:
        raise Invalid("--inputs has an empty name; every input must be in the log")
    if is_bag(path):
        from adaptd.identify.logs.bag_fields import read_fields  # slow to import

        input_names, names, units = list(options.inputs), list(options.outputs), [""] * len(options.outputs)
        times, table = read_fields(path, [*input_names, *filter(None, names)] if any(names) else [])
    else:
        file = CsvFile(path, options.columns)
        inputs, outputs = _places(options, file.headings, mjcf_path)
        times, table, _ = file.read([*inputs, *(place for place, _ in filter(None, outputs))])
        table[:, len(inputs) :] *= [factor for _, factor in filter(None, outputs)]
        input_names, names, units = [file.headings[place] for place in inputs], [], []
        for output in outputs:
            name, unit = name_and_unit(file.headings[output[0]]) if output else ("", "")
            names.append(name)
            units.append(unit if output and output[1] == 1 else "")
    _check_spans([*input_names, *filter(None, names)], times, table)
    measured = np.full((times.size, len(names)), np.nan)
    measured[:, [bool(name) for name in names]] = table[:, len(input_names) :]
    return Signals(times, table[:, : len(input_names)], measured, names, units)


def _check_spans(names: Sequence[str], times: np.ndarray, table: np.ndarray) -> None:
    """Each signal must have numbers, at about the same time as the others."""
    starts, ends = np.empty((2, len(names)))
    for index, column in enumerate(table.T):
        if not (stamps := times[np.isfinite(column) & np.isfinite(times)]).size:
            raise Invalid(f"{quoted(names[index])} has no numbers")
        starts[index], ends[index] = stamps.min(), stamps.max()
    if (apart := starts.max() - ends.min()) > (ends - starts).max():
        late, early = quoted(names[int(starts.argmax())]), quoted(names[int(ends.argmin())])
        raise Invalid(f"{late} begins {apart:.3g} s after {early} ends; give them stamps of one clock")


def _places(
    options: IdentifyOptions, headings: Sequence[str], mjcf_path: Path | None
) -> tuple[list[int], list[tuple[int, float] | None]]:
    """The inputs' columns, and the outputs' with the factor for each."""
    inputs = [place_of(name, headings) for name in options.inputs]
    outputs = [(place_of(name, headings), 1.0) if name else None for name in options.outputs]
    if mjcf_path:
        from adaptd.identify.simulation import mjcf_file  # MuJoCo is optional
        from adaptd.models.mjcf import load

        compiled = load(mjcf_path)
        inputs = inputs or mjcf_file.input_places(compiled, headings)
        outputs = outputs or mjcf_file.output_places(compiled, headings)
    if not any(outputs):
        raise Invalid(f"name the model's signals with --inputs and --outputs; it has {listing(filter(None, headings))}")
    return inputs, outputs
