"""The folder of results, and what is reported of the values."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, BinaryIO

import numpy as np
import tomli_w

from adaptd.client.transfer.entries import Entry, ValuesFile
from adaptd.client.transfer.value_files import write_json
from adaptd.client.transfer.whole_file import already_there, whole_file
from adaptd.identify.options import IdentifyOptions

VALUES, CONFIG = "values.json", "set.toml"
_DESCRIBED = ("min", "max", "unit")
Writers = Mapping[str, Callable[[BinaryIO], Any]]


def check_free(options: IdentifyOptions, names: Iterable[str]) -> None:
    """Fails before the work is done, rather than after."""
    for name in (VALUES, CONFIG, *names):
        if os.path.lexists(options.output / name) and not options.force:
            raise already_there(options.output / name)


def save(options: IdentifyOptions, writers: Writers) -> list[str]:
    options.output.mkdir(parents=True, exist_ok=True)
    for name, write in writers.items():
        with whole_file(options.output / name, options.force) as file:
            write(file)
    return [str(options.output / name) for name in writers]


def values_writer(
    name: str, params: Mapping[str, Any], values: Mapping[str, Any], stds: Mapping[str, Any], correlation: np.ndarray
) -> Callable[[BinaryIO], None]:
    """Writes the file that `adaptd export` would write for such a set."""
    entries = {
        key: Entry.check({"value": values[key], **{each: param[each] for each in _DESCRIBED if each in param}})
        for key, param in params.items()
    }
    return partial(write_json, values=ValuesFile.of(name, entries, {"std": stds, "correlation": correlation}))


def config_writer(name: str, params: Mapping[str, Any], log_hz: float) -> Callable[[BinaryIO], None]:
    """Writes a config with one set, into which the values can be imported."""
    spec = {"rate_hz": min(max(float(f"{log_hz:.2g}"), 1.0), 1000.0), "optimizer": "rls", "params": params}
    return partial(tomli_w.dump, {"sets": {name: spec}})


def params_report(params: Mapping[str, Any], values: Any, stds: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: {"before": param["init"], "value": values[name], "std": stds[name], "unit": param.get("unit") or ""}
        for name, param in params.items()
    }
