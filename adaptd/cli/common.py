"""What the commands share: the app, options and the connection."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from types import ModuleType
from typing import Annotated, Any

import typer

import adaptd
from adaptd.protocol.errors import AdaptdError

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
    """Says soon that there is no daemon, but gives one that is there time, should it be busy or have a large set."""
    with adaptd.connect(endpoint, key_file(key), timeout=_ANSWER_SECONDS) as client:
        client.reach_timeout = _REACH_SECONDS
        client.request("hello")
        yield client


def needing(extra: str, module: str, *packages: str) -> ModuleType:
    """Imports one of adaptd's modules, or says how to install the `packages` that it needs."""
    if missing := [package for package in packages if find_spec(package) is None]:
        how = f'pip install ".[{extra}]" in its checkout, or "adaptd[{extra}] @ git+URL"'
        raise AdaptdError(f"this needs {', '.join(missing)}; install adaptd again with {how}")
    return import_module(module)


def needing_dashboard() -> ModuleType:
    return needing("dashboard", "adaptd.monitor.dashboard", "bokeh", "prometheus_client", "tornado")


def yield_to_control_loops() -> None:
    """For a monitor, which may share the robot's cores. Threads that start later inherit it."""
    os.nice(10)
