"""The folder of results, and what is reported of the values."""

import os
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any, BinaryIO

import tomli_w

from adaptd.client.transfer.whole_file import already_there, whole_file
from adaptd.identify.options import IdentifyOptions

VALUES, CONFIG = "values.json", "set.toml"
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


def config_writer(name: str, params: Mapping[str, Any], log_hz: float) -> Callable[[BinaryIO], None]:
    """Of a config with the one set that the values fit."""
    spec = {"rate_hz": min(max(float(f"{log_hz:.2g}"), 1.0), 1000.0), "optimizer": "rls", "params": params}
    return partial(tomli_w.dump, {"sets": {name: spec}})


def params_report(params: Mapping[str, Any], values: Any, stds: Mapping[str, Any]) -> dict[str, Any]:
    return {
        name: {"before": param["init"], "value": values[name], "std": stds[name], "unit": param.get("unit") or ""}
        for name, param in params.items()
    }
