"""How a command prints its result: as JSON, or as the line that confirms a change."""

import json
import shlex
import sys
from typing import Any

import typer

from adaptd.client.managing import Receipt
from adaptd.display.finite import finite

_NOT_SAVED = 3  # exit code: the command took effect, but is not on disk


def print_json(data: Any) -> None:
    print(json.dumps(finite(data, keep_keys=True), indent=2 if sys.stdout.isatty() else None))


def confirm(receipt: Receipt, line: str, as_json: bool) -> None:
    """Prints the receipt or the line. If the change was not saved, the client has already logged why."""
    print_json(receipt) if as_json else print(line)
    if receipt.get("warning"):
        raise typer.Exit(_NOT_SAVED)


def subject(name: str, params: list[str] | None) -> str:
    """What a command acted on: some parameters of a set, or all of it."""
    return f"{', '.join(params)} of {name}" if params else name


def trial_note(name: str, for_s: float | None) -> str:
    """The second line of a command that was given --for."""
    return "" if for_s is None else f"\nit goes back in {for_s:g} s, unless you run: adaptd keep {shlex.quote(name)}"
