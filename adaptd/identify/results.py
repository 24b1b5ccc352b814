"""The folder of results."""

import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any, BinaryIO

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
