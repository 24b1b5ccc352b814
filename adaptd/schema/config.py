"""The config file."""

import os
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any

import numpy as np
from pydantic import BeforeValidator, Field

from adaptd.protocol import npy
from adaptd.protocol.errors import Invalid, quoted
from adaptd.protocol.folders import user_path
from adaptd.protocol.limits import MAX_ELEMENTS, MAX_SETS
from adaptd.protocol.toml import tomllib
from adaptd.schema.checked import Checked, Name, distinct_names
from adaptd.schema.params import PER_ELEMENT
from adaptd.schema.sets import SetSpec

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
        return Config.check(_ArrayFiles(Path()).filled_in(source or {}))
    path = user_path(source)
    try:
        return Config.check(_ArrayFiles(path.parent).filled_in(_read_toml(path)))
    except Invalid as error:
        raise Invalid(f"{path}: {error}") from None


def _read_toml(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            content = file.read(_MAX_FILE_BYTES + 1)
        if len(content) > _MAX_FILE_BYTES:
            raise Invalid(f"a config is at most {_MAX_FILE_BYTES >> 20} MiB; put large arrays in .npy files")
        text = content.decode("utf-8-sig")
    except OSError as error:
        raise Invalid(error.strerror or str(error)) from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Invalid(f"line {line} is not UTF-8 text; save the file as UTF-8") from None
    try:
        return tomllib.loads(text)
    except tomllib.TOMLDecodeError as error:
        # The line is shown with its invisible characters escaped, since one of those is often the cause.
        place = re.search(r"at line (\d+)", str(error))
        culprit = text.split("\n")[int(place[1]) - 1].removesuffix("\r") if place else ""
        raise Invalid(f"not valid TOML: {error}" + (f": {quoted(culprit)}" if culprit else "")) from None
    except RecursionError:
        raise Invalid("not valid TOML: its lists or tables are nested too deeply") from None
    except ValueError:
        raise Invalid("not valid TOML: a number in it has thousands of digits") from None


class _ArrayFiles:
    """Loads each `.npy` path. It happens only here, so that no client's spec can make the daemon read a file."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._loaded: dict[Path, np.ndarray] = {}  # a file that is named many times takes its memory once
        self._elements: Counter[tuple[str, str]] = Counter()  # by set and key

    def filled_in(self, table: Any, keys: tuple[str, ...] = ()) -> Any:
        if isinstance(table, Mapping) and len(keys) < 5:
            return {key: self.filled_in(value, (*keys, key)) for key, value in table.items()}
        if not (len(keys) == 5 and keys[-1] in PER_ELEMENT and _names_npy(table)):
            return table
        place = ".".join(map(str, keys))
        try:
            path = self._folder / user_path(table)
            place += f": {path}"
            return self._load(Path(os.path.realpath(path)), keys[1], keys[-1])
        except Invalid as error:
            cause = str(error)
        except OSError as error:
            cause = error.strerror or str(error)
        except ValueError:
            cause = "not an array of numbers from numpy.save"
        raise Invalid(f"{place}: {cause}")

    def _load(self, path: Path, set_name: str, key: str) -> np.ndarray:
        with path.open("rb") as file:
            size, dtype = npy.read_header(file)
            if dtype.kind not in "fiu":
                raise Invalid("not an array of numbers from numpy.save")
            self._elements[set_name, key] += size
            if self._elements[set_name, key] > MAX_ELEMENTS:
                raise Invalid(f"it takes the set past the limit of {MAX_ELEMENTS:,} elements")
            if path not in self._loaded:
                file.seek(0)
                array = np.lib.format.read_array(file, allow_pickle=False)
                self._loaded[path] = np.asarray(array, dtype if dtype == np.float32 else float, order="C")
        return self._loaded[path]


def _names_npy(value: object) -> bool:
    return isinstance(value, str | os.PathLike) and str(value).lower().endswith(".npy")
