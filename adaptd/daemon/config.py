"""The config file."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import tomllib
from pydantic import BeforeValidator, Field

from adaptd.protocol.checked import Checked, Name, distinct_names
from adaptd.protocol.errors import Invalid, quoted
from adaptd.protocol.limits import MAX_ELEMENTS, MAX_SETS
from adaptd.protocol.params import PER_ELEMENT
from adaptd.protocol.sets import SetSpec

_MAX_FILE_BYTES = 2**26


def _countable(sets: Any) -> Any:
    if isinstance(sets, Mapping) and len(sets) > MAX_SETS:
        raise ValueError(f"{len(sets):,} sets are past the limit of {MAX_SETS:,}")
    return distinct_names(sets)


class Config(Checked):
    sets: Annotated[dict[Name, SetSpec], BeforeValidator(_countable)] = Field(default_factory=dict)


ConfigSource = Config | Mapping[str, Any] | str | os.PathLike | None


def load_config(source: ConfigSource) -> Config:
    """From a TOML file's path, or from the same as a dict. Nothing gives an empty config."""
    if isinstance(source, Config):
        return source
    if source is None or isinstance(source, Mapping):
        return Config.check(_with_arrays(source or {}, Path()))
    path = Path(source)
    try:
        return Config.check(_with_arrays(_read_toml(path), path.parent))
    except Invalid as error:
        raise Invalid(f"{path}: {error}") from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise Invalid(f"a config is at most {_MAX_FILE_BYTES >> 20} MiB; put large arrays in .npy files")
        text = content.decode("utf-8-sig")
        return tomllib.loads(text)
    except OSError as error:
        raise Invalid(error.strerror or str(error)) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid(f"line {line} is not UTF-8 text; save the file as UTF-8") from None
    except (tomllib.TOMLDecodeError, RecursionError) as error:
        # The line is shown with its invisible characters escaped, since one of those is often the cause.
        place = re.search(r"at line (\d+)", str(error))
        culprit = text.split("\n")[int(place[1]) - 1].removesuffix("\r") if place else ""
        raise Invalid(f"not valid TOML: {error}" + (f": {quoted(culprit)}" if culprit else "")) from None


def _with_arrays(table: Any, folder: Path, keys: tuple[str, ...] = ()) -> Any:
    """Loads each `.npy` path. It happens only here, so that no client's spec can make the daemon read a file."""
    if isinstance(table, Mapping) and len(keys) < 5:
        return {key: _with_arrays(value, folder, (*keys, key)) for key, value in table.items()}
    if len(keys) == 5 and keys[-1] in PER_ELEMENT and _names_npy(table):
        path = folder / Path(table).expanduser()
        try:
            array = np.lib.format.open_memmap(path, mode="r")
        except (OSError, ValueError) as error:
            cause = error.strerror if isinstance(error, OSError) else "not an array of numbers from numpy.save"
            raise Invalid(f"{'.'.join(keys)}: {path}: {cause}") from None
        if array.size > MAX_ELEMENTS:
            raise Invalid(f"{'.'.join(keys)}: {path} is past the limit of {MAX_ELEMENTS:,} elements")
        return np.array(array, order="C")
    return table


def _names_npy(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and str(value).lower().endswith(".npy")
