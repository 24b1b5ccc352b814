"""The two formats that can be read back: JSON and .npz."""

import json
import zipfile
import zlib
from collections import Counter
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from adaptd.client.transfer.entries import FORMAT, ValuesFile
from adaptd.protocol import npy
from adaptd.protocol.errors import Invalid, quoted
from adaptd.protocol.limits import MAX_ELEMENTS, MAX_PARAMS

MAX_BYTES = 2**29  # room for the largest set as JSON
_DESCRIPTION = "__adaptd__"  # an archive's one array that is no parameter: the JSON form without its values
_BARE = {"format": FORMAT, "version": 1, "params": {}}  # for a file of nothing but values by name
_DAMAGED = (zipfile.BadZipFile, zlib.error, ValueError, EOFError, MemoryError, NotImplementedError, RuntimeError)


def write_json(file: BinaryIO, values: ValuesFile) -> None:
    """One line for each parameter, so that two exports compare well."""

    def text(value: object) -> str:
        return json.dumps(value, ensure_ascii=False, allow_nan=False)

    lines = (
        f"  {text(name)}: {text({'value': np.asarray(entry.value).tolist(), **entry.description()})}"
        for name, entry in values.params.items()
    )
    opening, closing = text({**values.heading(), "params": {}}).removesuffix("}}"), "}}"
    if values.correlation is not None:
        rows = ",\n".join(f"  {text(row)}" for row in values.correlation.tolist())
        closing = f'}}, "correlation": [\n{rows}\n]}}'
    file.write("\n".join([opening, ",\n".join(lines), closing, ""]).encode())


def write_npz(file: BinaryIO, values: ValuesFile) -> None:
    entries = values.params
    if _DESCRIPTION in entries:
        raise Invalid(f"an .npz file cannot hold a parameter named {_DESCRIPTION}; export it as .json")
    described = {**values.heading(), "params": {name: entry.description() for name, entry in entries.items()}}
    if values.correlation is not None:
        described["correlation"] = values.correlation.tolist()
    arrays = {name: entry.value for name, entry in entries.items()} | {_DESCRIPTION: json.dumps(described).encode()}
    # numpy.savez would take a parameter named "file" for its own argument.
    with zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w") as member:
                np.save(member, array, allow_pickle=False)


def read_json(path: Path) -> ValuesFile:
    _check_size(path.stat().st_size)
    content = _parsed(path.read_bytes(), 3 * MAX_ELEMENTS)  # values and both bounds
    if isinstance(content.get("format"), str):
        return ValuesFile.check(content)
    if isinstance(content.get("params"), dict):
        raise Invalid('it has "params" but no "format"; see docs/protocol.md for the forms that can be imported')
    return _joined(_BARE, content)


def read_npz(path: Path) -> ValuesFile:
    try:
        with zipfile.ZipFile(path) as archive:
            elements = _checked_elements(archive)
            arrays = _table(
                [
                    (name.removesuffix(".npy"), np.lib.format.read_array(archive.open(name), allow_pickle=False))
                    for name in archive.namelist()
                ]
            )
    except Invalid:
        raise
    except _DAMAGED as error:
        raise Invalid(f"not a whole archive of numbers from numpy.savez: {quoted(error)}") from None
    if _DESCRIPTION not in arrays:
        return _joined(_BARE, arrays)
    return _joined(_parsed(arrays.pop(_DESCRIPTION).tobytes(), 3 * elements), arrays)


WRITERS = {".json": write_json, ".npz": write_npz}
_READERS = {".json": read_json, ".npz": read_npz}


def read_values(path: Path) -> ValuesFile:
    if path.suffix.lower() not in _READERS:
        raise Invalid("only .json and .npz files can be imported")
    try:
        return _READERS[path.suffix.lower()](path)
    except OSError as error:
        raise Invalid(error.strerror or str(error)) from None
    except RecursionError:
        raise Invalid("its lists are nested too deeply") from None


def _checked_elements(archive: zipfile.ZipFile) -> int:
    """Reads only the arrays' headers, since a small archive can unpack into more than the machine's memory."""
    members, elements = archive.infolist(), 0
    _check_size(sum(member.file_size for member in members))
    if len(members) > MAX_PARAMS + 1:
        raise Invalid(f"{len(members):,} arrays are past the limit of {MAX_PARAMS:,} parameters")
    for member in members:
        name = member.filename.removesuffix(".npy")
        with archive.open(member) as file:
            try:
                size, dtype = npy.read_header(file)
            except Invalid as error:
                raise ValueError(f"{name}: {error}") from None
        if size * dtype.itemsize > member.file_size:
            raise ValueError(f"{name} is cut short")
        elements += 0 if name == _DESCRIPTION else size
    if elements > MAX_ELEMENTS:
        raise Invalid(f"{elements:,} elements are past the limit of {MAX_ELEMENTS:,} for a set")
    return elements


def _joined(described: dict[str, Any], values: dict[str, Any]) -> ValuesFile:
    try:
        order = [name for name in {**described["params"], **values} if name in values]  # as in the correlation
        params = {name: {**described["params"].get(name, {}), "value": values[name]} for name in order}
    except (AttributeError, KeyError, TypeError):
        raise Invalid(f"its {_DESCRIPTION} array is damaged; export it again") from None
    return ValuesFile.check({**described, "params": params})


def _parsed(content: bytes, most_numbers: int) -> dict[str, Any]:
    # Parsed, a short number takes fifteen times the memory, so count them first. Names and units may hold commas too.
    if content.count(b",") > most_numbers + 256 * MAX_PARAMS:
        raise Invalid("it holds more numbers than a set's values and bounds can have")
    try:
        parsed = json.loads(content, object_pairs_hook=_table)
    except Invalid:
        raise
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid(f"line {line} is not UTF-8 text; save the file as UTF-8") from None
    except json.JSONDecodeError as error:
        raise Invalid(f"not valid JSON: {error}") from None
    except RecursionError:
        raise Invalid("not valid JSON: its lists are nested too deeply") from None
    except ValueError:
        raise Invalid("not valid JSON: a number in it has thousands of digits") from None
    if not isinstance(parsed, dict):
        raise Invalid('it must hold values by name, such as {"mass": 1.5}')
    return parsed


def _table(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    for name, count in Counter(name for name, _ in pairs).items():
        if count > 1:
            raise Invalid(f"{quoted(name)} is there {count} times; keep one")
    return dict(pairs)


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise Invalid(f"{size:,} bytes are past the limit of {MAX_BYTES >> 20} MiB")
