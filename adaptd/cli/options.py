"""The arguments and options that several commands take."""

import os
from pathlib import Path
from typing import Annotated

import typer

from adaptd.protocol.errors import Invalid

SetName = Annotated[str, typer.Argument(metavar="SET", help="The set's name.")]
Params = Annotated[list[str] | None, typer.Argument(help="Parameter names; by default the whole set.")]
Endpoint = Annotated[
    str | None, typer.Option("--endpoint", "-e", help="ipc:///folder or tcp://host:port; or set ADAPTD_ENDPOINT.")
]
KeyFile = Annotated[Path | None, typer.Option("--key", help='A file from "adaptd keys new"; or set ADAPTD_KEY.')]
AsJson = Annotated[bool, typer.Option("--json", help="Print JSON.")]
Force = Annotated[bool, typer.Option("--force", help="Replace the file if it exists.")]
Immediate = Annotated[bool, typer.Option("--immediate", help="Jump to the values, rather than ramp at max_rate.")]
TrialTime = Annotated[
    str | None,
    typer.Option(
        "--for", metavar="TIME", help='Go back after this long, such as 30s or 5m, unless "adaptd keep" comes first.'
    ),
]

Cpu = Annotated[int | None, typer.Option(min=0, max=8191, help="Pin the engine to this CPU.")]
Priority = Annotated[int | None, typer.Option(min=1, max=99, help="Ask for this SCHED_FIFO priority.")]
LockMemory = Annotated[bool, typer.Option("--lock-memory", help="Keep the daemon out of swap.")]

_PLOT_SUFFIXES = (".png", ".svg", ".pdf")


def check_plot_path(plot: Path) -> None:
    """Call it before the work that is to be plotted, which may take long."""
    if plot.suffix.lower() not in _PLOT_SUFFIXES:
        raise Invalid(f"{plot}: the plot's name must end in one of {', '.join(_PLOT_SUFFIXES)}")
    if plot.is_dir() or not os.access(plot if plot.exists() else plot.parent, os.W_OK):
        raise Invalid(f"cannot write {plot}; choose another place with --plot")
