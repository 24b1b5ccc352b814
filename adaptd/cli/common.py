"""What the commands share: the app, options, the connection and output."""

import json
import math
import os
import sys
import time
import tomllib
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import numpy as np
import typer

import adaptd
from adaptd.client.managing import Receipt
from adaptd.protocol.errors import AdaptdError, Invalid, quoted

app = typer.Typer(
    help="Real-time online adaptation of robot controller parameters.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)

SetName = Annotated[str, typer.Argument(metavar="SET", help="The set's name.")]
Params = Annotated[list[str] | None, typer.Argument(help="Parameter names; by default the whole set.")]
Endpoint = Annotated[
    str | None, typer.Option("--endpoint", "-e", help="ipc:///folder or tcp://host:port; or set ADAPTD_ENDPOINT.")
]
KeyFile = Annotated[Path | None, typer.Option("--key", help='A file from "adaptd keys new"; or set ADAPTD_KEY.')]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Immediate = Annotated[bool, typer.Option("--immediate", help="Skip the ramp at max_rate.")]

_NOT_SAVED = 3  # exit code: the command took effect, but is not on disk
_REACH_SECONDS, _ANSWER_SECONDS = 1.5, 30.0
_shared: dict[str, Any] = {}  # options given before the command's name


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"adaptd {version('adaptd')}")
        raise typer.Exit


@app.callback()
def _before_any_command(
    endpoint: Endpoint = None,
    key: KeyFile = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    _shared.update(endpoint=endpoint, key=key)
    if endpoint:
        os.environ["ADAPTD_ENDPOINT"] = endpoint


def given_endpoint(endpoint: str | None) -> str | None:
    """A command's --endpoint, or the one given before the command's name; never ADAPTD_ENDPOINT."""
    return endpoint or _shared.get("endpoint")


def key_file(key: Path | None) -> Path | None:
    """A command's --key, or the one given before the command's name."""
    return key or _shared.get("key")


@contextmanager
def connected(endpoint: str | None, key: Path | None) -> Iterator[adaptd.Client]:
    """Says soon that there is no daemon, but gives one that is there time for a large set."""
    with adaptd.connect(endpoint, key_file(key), timeout=_REACH_SECONDS) as client:
        client.request("hello")
        client.timeout = _ANSWER_SECONDS
        yield client


def needing(extra: str, module: str, *packages: str) -> ModuleType:
    """Imports one of adaptd's modules, or says how to install the `packages` that it needs."""
    if missing := [package for package in packages if find_spec(package) is None]:
        raise AdaptdError(f'this needs {", ".join(missing)}; in adaptd\'s checkout, run pip install ".[{extra}]"')
    return import_module(module)


def needing_dashboard() -> ModuleType:
    return needing("dashboard", "adaptd.monitor.dashboard", "bokeh", "prometheus_client", "tornado")


def plain(value: Any) -> Any:
    """For strict JSON, which has no arrays of NumPy's and no infinity: that becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(data: Any) -> None:
    print(json.dumps(plain(data), indent=2 if sys.stdout.isatty() else None))


def short(value: Any) -> str:
    """A number, an array or a summary, for a person."""
    if value is None:
        return "-"
    if isinstance(value, dict):
        return f"{short(value['min'])} .. {short(value['max'])} (median {short(value['median'])})"
    flat = np.ravel(value)
    if np.ndim(value) == 0:
        return f"{flat[0]:.6g}"
    return (
        f"[{' '.join(f'{number:.4g}' for number in flat[:6])}{f' ... {flat.size:,} in all' if flat.size > 6 else ''}]"
    )


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns: no name is read as markup, and no number is cut to fit."""
    from rich.cells import cell_len

    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(cell_len(line[column]) for line in lines) for column in range(len(header))]
    for line in lines:
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip()
        )


def report(receipt: Receipt, done: str, as_json: bool) -> None:
    """The client has already logged why a command is not on disk."""
    print_json(receipt) if as_json else print(done)
    if receipt.get("warning"):
        raise typer.Exit(_NOT_SAVED)


def pairs(texts: Sequence[str], example: str) -> dict[str, Any]:
    """`name=value` arguments. A value is as in TOML, where a word needs no quotes and `none` means none."""
    parsed: dict[str, Any] = {}
    for text in texts:
        name, equals, value = (part.strip() for part in text.partition("="))
        if not (name and equals and value):
            raise Invalid(f"{quoted(text)} must look like {example}")
        if name in parsed:
            raise Invalid(f"{quoted(name)} is given twice")
        parsed[name] = _value(value)
    return parsed


def _value(text: str) -> Any:
    if text.lower() in ("none", "null"):
        return None
    for parse in (lambda: tomllib.loads(f"value = {text}")["value"], lambda: json.loads(text), lambda: float(text)):
        try:
            return parse()
        except ValueError:
            continue
    return text
