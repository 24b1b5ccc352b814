"""The command line. `main` turns every expected error into one line and an exit code."""

import io
import sys

import typer

from adaptd.cli import commands
from adaptd.cli.application import app
from adaptd.cli.garbage import skip_collection_at_exit
from adaptd.protocol.errors import AdaptdError

__all__ = ["app", "commands", "main"]


def main() -> None:
    skip_collection_at_exit()
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # escape what the terminal's encoding lacks
    try:
        sys.exit(app(prog_name="adaptd", standalone_mode=False))
    except AdaptdError as error:
        message, code = str(error), 1
    except OSError as error:
        message, code = f"{error.filename}: {error.strerror}" if error.filename else str(error), 1
    except typer.Abort:
        message, code = "interrupted", 130
    except Exception as error:
        # Typer does not export the base class of its usage errors.
        if not hasattr(error, "format_message"):
            raise
        command = getattr(getattr(error, "ctx", None), "command_path", "adaptd")
        message, code = error.format_message() and f'{error.format_message()} See "{command} --help".', 2
    if message:
        print(f"adaptd: {message}", file=sys.stderr)
    sys.exit(code)
