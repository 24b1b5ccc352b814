"""The command line. Each command imports what it needs when it runs, so that the quick ones start quickly."""

import io
import sys

from adaptd.cli import (
    dashboard,
    demo,
    doctor,
    identify,
    inspect,
    keys,
    manage,
    replay,
    saved,
    serve,
    top,
    transfer,
    tune,
)
from adaptd.cli.common import app
from adaptd.protocol.errors import AdaptdError

# Importing a module registers its commands.
__all__ = [
    "dashboard",
    "demo",
    "doctor",
    "identify",
    "inspect",
    "keys",
    "main",
    "manage",
    "replay",
    "saved",
    "serve",
    "top",
    "transfer",
    "tune",
]


def main() -> None:
    import typer

    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # as standard error does, for a name that it cannot show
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
