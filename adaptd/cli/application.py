"""The Typer app, with the options that may come before a command's name, and the connection that they describe."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import typer

import adaptd
from adaptd.cli.options import Endpoint, KeyFile

app = typer.Typer(
    help="Real-time online adaptation of robot controller parameters.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode="markdown",
    context_settings={"help_option_names": ["-h", "--help"]},
)

# The groups of commands in `adaptd --help`.
RUN, LOOK, CHANGE, KEEP = "Run", "Look", "Change", "Keep and go back"

_REACH_SECONDS, _ANSWER_SECONDS = 1.5, 60.0
_before_command: dict[str, Any] = {}


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"adaptd {version('adaptd')}")
        raise typer.Exit


@app.callback()
def _take_global_options(
    endpoint: Endpoint = None,
    key: KeyFile = None,
    version: Annotated[bool, typer.Option("--version", callback=_print_version, help="Print the version.")] = False,
) -> None:
    _before_command.update(endpoint=endpoint, key=key)
    if endpoint:
        os.environ["ADAPTD_ENDPOINT"] = endpoint


def given_endpoint(endpoint: str | None) -> str | None:
    """A command's --endpoint, or the one given before the command's name; never ADAPTD_ENDPOINT."""
    return endpoint or _before_command.get("endpoint")


def key_file(key: Path | None) -> Path | None:
    """A command's --key, or the one given before the command's name."""
    return key or _before_command.get("key")


@contextmanager
def connected(endpoint: str | None, key: Path | None, greet: bool = True) -> Iterator[adaptd.Client]:
    """Gives up quickly where no daemon listens, but waits long for an answer, since a daemon may be busy."""
    with adaptd.connect(endpoint, key_file(key), timeout=_ANSWER_SECONDS) as client:
        client.reach_timeout = _REACH_SECONDS
        if greet:
            client.request("hello")
        yield client
