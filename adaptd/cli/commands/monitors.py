"""The commands that follow a daemon's telemetry: `top`, `dashboard`, `relay` and `record`."""

import math
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

import adaptd
from adaptd.cli.application import LOOK, app, key_file
from adaptd.cli.extras import import_dashboard
from adaptd.cli.options import AsJson, Endpoint, Force, KeyFile
from adaptd.cli.output import print_json
from adaptd.cli.signals import interrupt_on_termination, stop_flag
from adaptd.protocol.errors import Invalid, Refused, Unavailable

if TYPE_CHECKING:
    from adaptd.client.telemetry import Telemetry

_TOKEN_VARIABLE = "ADAPTD_DASHBOARD_TOKEN"
_SLICE = 0.2  # seconds between looks at whether to stop

Port = Annotated[int, typer.Option(min=0, max=65535, help="The port to listen on; 0 picks a free one.")]


@app.command(rich_help_panel=LOOK)
def top(
    name: Annotated[str | None, typer.Argument(metavar="[SET]", help="The set whose parameters to show.")] = None,
    once: Annotated[bool, typer.Option("--once", help="Print one report and end, as it does in a pipe.")] = False,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Watch the sets learn, live, with what is wrong in plain words."""
    from adaptd.client.telemetry import Telemetry
    from adaptd.monitor.top.terminal import listen_briefly, print_once, show_live
    from adaptd.protocol.layout import canonical

    _yield_to_control_loops()
    name = name and canonical(name)
    with Telemetry(endpoint, key_file(key)) as telemetry:
        if as_json:
            listen_briefly(telemetry, name)
            sets = {known: entry for known, entry in telemetry.sets.items() if name in (None, known)}
            print_json({"daemon": telemetry.daemon, "sets": sets})
        elif once or not sys.stdout.isatty():
            print_once(telemetry, name)
        else:
            interrupt_on_termination()  # so that the terminal is put back
            show_live(telemetry, name)


@app.command(rich_help_panel=LOOK)
def dashboard(
    port: Port = 8050,
    host: Annotated[str, typer.Option(help="The address to listen on. Any but loopback needs a token.")] = "127.0.0.1",
    token: Annotated[
        str | None,
        typer.Option(envvar=_TOKEN_VARIABLE, help="What readers must show; off loopback, random by default."),
    ] = None,
    allow_host: Annotated[list[str] | None, typer.Option(help="Also answer to this host name.")] = None,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Serve a live web page, and Prometheus metrics at /metrics."""
    if token == "":
        raise Invalid("--token is empty; give a token, or leave the option out")
    token = token or os.environ.get(_TOKEN_VARIABLE)  # Typer takes an empty variable for an absent one
    web = import_dashboard()
    _yield_to_control_loops()
    stopped = stop_flag()
    with (
        adaptd.connect(endpoint, key_file(key)) as client,
        web.Dashboard(client, host, port, token, allow_host or ()) as served,
    ):
        # A token that the user chose is not printed, since the output may end up in a log.
        print(f"Dashboard: {served.url.partition('?')[0] + '?token=...' if token else served.url}", flush=True)
        report = _reporter()
        while not stopped():
            report(served.latest.state, served.latest.problem)
            time.sleep(_SLICE)


@app.command(rich_help_panel=LOOK)
def relay(
    port: Port = 9872,
    host: Annotated[str, typer.Option(help="The address to listen on. Readers need no key.")] = "127.0.0.1",
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Pass telemetry on to PlotJuggler's ZMQ Subscriber."""
    from adaptd.monitor.exporters.plotjuggler import Relay

    _yield_to_control_loops()
    stopped = stop_flag()
    with _subscribed(endpoint, key) as telemetry, Relay(host, port) as out:
        print(f'In PlotJuggler, connect "ZMQ Subscriber" to {out.address} with the msgpack protocol.', flush=True)
        if not out.is_local:
            print("adaptd: whoever can reach this address can read the telemetry", file=sys.stderr)
        for message in _messages(telemetry, stopped):
            if message:
                out.send(message)


@app.command(rich_help_panel=LOOK)
def record(
    file: Annotated[Path, typer.Argument(help="The MCAP file to write.")],
    seconds: Annotated[float | None, typer.Option(help="Stop after this long; by default at Ctrl-C.")] = None,
    inputs: Annotated[
        bool, typer.Option("--inputs", help='Also record inputs and commands, for "adaptd replay".')
    ] = False,
    force: Force = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Record telemetry to an MCAP file, for Foxglove or, with --inputs, for "adaptd replay"."""
    from adaptd.monitor.exporters.inputs import InputStream
    from adaptd.monitor.exporters.recording import Recording

    if seconds is not None and not seconds > 0:
        raise Invalid(f"--seconds must be above 0, not {seconds:g}")
    _yield_to_control_loops()
    stopped = stop_flag()
    with _subscribed(endpoint, key) as telemetry, adaptd.connect(endpoint, key_file(key)) as client:
        # No file is made, or replaced, until there is something to put in it.
        while not (first := telemetry.receive(_SLICE)):
            if telemetry.state != "connecting" or stopped():
                raise Unavailable(f"{telemetry.problem}; nothing was recorded")
        stream, client.reach_timeout = InputStream(client), _SLICE
        opening = stream.news() if inputs else {}
        end = time.monotonic() + (seconds or math.inf)
        with Recording(file, force, inputs) as out:
            out.write_inputs(opening)
            out.write(first)
            print(f"Recording to {file}; Ctrl-C stops.", file=sys.stderr)
            for message in _messages(telemetry, lambda: stopped() or time.monotonic() >= end):
                out.write_inputs(stream.news() if inputs else {})
                out.write(message)
            out.write_inputs(stream.news(last=True) if inputs else {})
    gaps = f"; gaps in the inputs: {stream.gaps:,}" if inputs else ""
    print(f"{file}: {out.messages:,} messages{gaps}")


def _yield_to_control_loops() -> None:
    """Lowers this process's priority, since it may share the robot's cores. Threads that start later inherit it."""
    os.nice(10)


def _subscribed(endpoint: str | None, key: Path | None) -> "Telemetry":
    from adaptd.client.telemetry import Telemetry

    return Telemetry(endpoint, key_file(key))


def _reporter() -> Callable[[str, str | None], None]:
    """Returns a function that prints when the daemon goes or comes back, and raises if it never accepted our key."""
    last, was_live = "connecting", False

    def report(state: str, problem: str | None) -> None:
        nonlocal last, was_live
        if state == "refused" and not was_live:
            raise Refused(problem or "", "key")
        if state != last and (problem or last != "connecting"):
            print(f"adaptd: {f'{problem} (still trying)' if problem else 'the daemon answers'}", file=sys.stderr)
        last, was_live = state, was_live or state == "live"

    return report


def _messages(telemetry: "Telemetry", stopped: Callable[[], bool]) -> Iterator[dict[str, Any] | None]:
    report = _reporter()
    while not stopped():
        report(telemetry.state, telemetry.problem)
        yield telemetry.receive(_SLICE)
