"""From several robots' exports to one file that a further robot can start from."""

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from adaptd.client.transfer import fleet
from adaptd.client.transfer.entries import Entry, ValuesFile
from adaptd.client.transfer.value_files import WRITERS, read_values
from adaptd.client.transfer.whole_file import whole_file
from adaptd.protocol.errors import Invalid, listing, quoted
from adaptd.protocol.layout import Field, mismatch
from adaptd.schema.changes import same

_LARGEST = 1e100  # squares of values and stds must stay finite
_BLOCK = 2**15  # numbers


def pool_values(files: Sequence[str | os.PathLike], out: str | os.PathLike, *, force: bool = False) -> dict[str, Any]:
    """Writes the fleet's mean and spread to `out`, a .json or .npz file that `import_values` takes as a prior.

    Returns the "robots", each parameter's "mean" and "spread" under "params", and the "outliers": each with its
    "robot", "element" and "value", and the "mean" and "spread" of the fleet, from which it is left out.
    """
    path = Path(out)
    if path.suffix.lower() not in WRITERS:
        raise Invalid(f"{path}: the name must end in .json or .npz")
    robots = _read_all([Path(file) for file in files])
    names, first = list(robots), next(iter(robots.values()))
    layout = first.layout
    values, std = np.zeros((2, len(robots), layout.size))
    for row, robot in enumerate(robots.values()):
        for name, (start, stop, *_) in layout.fields.items():
            entry = robot.params[name]
            values[row, start:stop] = np.ravel(entry.value)
            std[row, start:stop] = 0.0 if entry.std is None else np.ravel(entry.std)
    mean, spread, odd = _pooled(values, std)
    # Values that agree exactly and state no std were never learned, so they show nothing of the spread.
    is_known = std.any(axis=0) | (np.ptp(np.where(odd, mean, values), axis=0) > 1e-12 * np.abs(mean))
    entries, outliers = {}, []
    for name, field in layout.fields.items():
        own, part = [robot.params[name] for robot in robots.values()], slice(field.start, field.stop)
        entries[name] = Entry(
            value=mean[part].reshape(field.shape),
            std=spread[part].reshape(field.shape) if is_known[part].all() else None,
            unit=next((entry.unit for entry in own if entry.unit), None),
        ).model_copy(update={key: _shared(own, key) for key in ("min", "max")})
        for row, i in np.argwhere(odd[:, part]).tolist():
            element = name + (str([int(at) for at in np.unravel_index(i, field.shape)]) if field.shape else "")
            numbers = {"value": values[row, part][i], "mean": mean[part][i], "spread": spread[part][i]}
            outliers.append({"robot": names[row], "element": element, **{k: float(v) for k, v in numbers.items()}})
    known = {name: entry.std for name, entry in entries.items() if entry.std is not None}
    with whole_file(path, force) as file:
        WRITERS[path.suffix.lower()](file, ValuesFile.of(first.set, entries, {"std": known}, pooled=names))
    params = {name: {"mean": e.value, "spread": e.std, "unit": e.unit} for name, e in entries.items()}
    return {"robots": names, "params": params, "outliers": outliers}


def _pooled(values: np.ndarray, std: np.ndarray) -> tuple[np.ndarray, ...]:
    """Each column's mean and spread, and which values stand out. It takes as many columns at once as fit the cache."""
    size, parts = values.shape[1], []
    step = max(64, _BLOCK // len(values))
    for start in range(0, size, step):
        block = values[:, start : start + step].copy(), std[:, start : start + step].copy()
        odd = fleet.outliers(*block, size)
        parts.append((*fleet.mean_and_spread(*block, ~odd), odd))
    return tuple(np.concatenate(each, axis=-1) for each in zip(*parts, strict=True))


def _read_all(paths: list[Path]) -> dict[str, ValuesFile]:
    """By the name of each one's machine, or else of its file."""
    if len(paths) < 2:
        raise Invalid("a spread needs the exports of two robots or more")
    robots: dict[str, ValuesFile] = {}
    fields: dict[str, Field] = {}
    for path in paths:
        try:
            values = read_values(path)
            robot = values.machine or str(path)
            if robot in robots:
                raise Invalid(f"{quoted(robot)} is there twice; give one export of each robot")
            _check(values, fields, paths[0])
        except Invalid as error:
            raise Invalid(f"{path}: {error}", error.reason) from None
        robots[robot] = values
    return robots


def _check(values: ValuesFile, earlier: dict[str, Field], first_path: Path) -> None:
    """`earlier` has the shapes and units that the files before it stated, and gains what this one adds."""
    if values.pooled:
        raise Invalid("it is a pool itself; give the robots' own exports")
    if not values.params:
        raise Invalid("it holds no values")
    if earlier and values.params.keys() != earlier.keys():
        theirs = f"{first_path} has {listing(earlier)}"
        raise Invalid(f"it has {listing(values.params)}, but {theirs}; export the same parameters of each robot")
    values.uncertainty(list(values.params))  # raises for a std that does not fit
    for name, entry in values.params.items():
        if not all(np.abs(numbers).max() < _LARGEST for numbers in (entry.value, entry.std) if numbers is not None):
            raise Invalid(f"{quoted(name)} is not finite, or above {_LARGEST:g}; export it again")
        field = entry.field
        if problem := mismatch(name, field, earlier.setdefault(name, field)):
            raise Invalid(f"{problem} as in the files before it; pool only robots of one kind")
        if field.unit:
            earlier[name] = field


def _shared(entries: list[Entry], bound: str) -> Any:
    """A bound that all robots have alike, or None."""
    bounds = [getattr(entry, bound) for entry in entries]
    return bounds[0] if all(same(each, bounds[0]) for each in bounds) else None
