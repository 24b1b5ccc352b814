"""`top`."""

import sys
from typing import Annotated

import typer

from adaptd.cli.common import AsJson, Endpoint, KeyFile, app, key_file, yield_to_control_loops
from adaptd.cli.inspect import PANEL
from adaptd.cli.output import print_json
from adaptd.cli.signals import interrupt_on_sigterm


@app.command(rich_help_panel=PANEL)
def top(
    name: Annotated[str | None, typer.Argument(metavar="[SET]", help="The set whose parameters to show.")] = None,
    once: Annotated[bool, typer.Option("--once", help="Print one report and end, as it does in a pipe.")] = False,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Watch the sets learn, live, with what is wrong in plain words."""
    from adaptd.client.telemetry import Telemetry
    from adaptd.monitor.top.terminal import print_once, show_live, watch_briefly
    from adaptd.protocol.layout import canonical

    yield_to_control_loops()
    name = name and canonical(name)
    with Telemetry(endpoint, key_file(key)) as telemetry:
        if as_json:
            watch_briefly(telemetry, name)
            sets = {known: entry for known, entry in telemetry.sets.items() if name in (None, known)}
            print_json({"daemon": telemetry.daemon, "sets": sets})
        elif once or not sys.stdout.isatty():
            print_once(telemetry, name)
        else:
            interrupt_on_sigterm()  # so that the terminal is put back
            show_live(telemetry, name)
