"""`demo`."""

import sys
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Annotated, Any

import typer

import adaptd
from adaptd.cli.application import RUN, app, connected, given_endpoint
from adaptd.cli.extras import import_dashboard, import_extra
from adaptd.cli.options import AsJson, KeyFile, check_plot_path
from adaptd.cli.output import print_json
from adaptd.cli.signals import interrupt_on_termination
from adaptd.protocol.errors import Invalid, Unavailable

_DEFAULT_PLOT = Path("adaptd-demo.png")


@app.command(rich_help_panel=RUN)
def demo(
    endpoint: Annotated[
        str | None,
        typer.Option("--endpoint", "-e", help="Use this daemon, which must serve configs/arm.toml."),
    ] = None,
    key: KeyFile = None,
    plot: Annotated[
        Path | None, typer.Option(help=f"A .png, .svg or .pdf file; by default {_DEFAULT_PLOT}, unless --forever.")
    ] = None,
    forever: Annotated[bool, typer.Option("--forever", help="Repeat until Ctrl-C or SIGTERM.")] = False,
    lockstep: Annotated[bool, typer.Option("--lockstep", help="Run unpaced, with the same result every time.")] = False,
    dashboard: Annotated[bool, typer.Option("--dashboard", help="Also show the learning on a web page.")] = False,
    port: Annotated[int, typer.Option(min=0, max=65535, help="The dashboard's port; 0 picks a free one.")] = 0,
    as_json: AsJson = False,
) -> None:
    """Watch a simulated arm learn its payload and friction, for 20 s at 1 kHz.

    It runs a private daemon that saves nothing. Only --endpoint makes it use another; ADAPTD_ENDPOINT does not.
    """
    endpoint = given_endpoint(endpoint)
    if endpoint and lockstep:
        raise Invalid('--lockstep needs a private daemon with clock = "steps"; leave out --endpoint')
    if plot := plot or (None if forever else _DEFAULT_PLOT):
        check_plot_path(plot)
    robot = import_extra("demo", "adaptd.sim.demo.node", "mujoco", "matplotlib")
    web = import_dashboard() if dashboard else None

    interrupt_on_termination()
    with suppress(*([KeyboardInterrupt] if forever else [])), ExitStack() as stack:
        if endpoint:
            client = _reach(stack, endpoint, key, patiently=forever)
        else:
            spec = {**robot.SPEC, "clock": "steps" if lockstep else "wall"}
            daemon = stack.enter_context(adaptd.Daemon({"sets": {robot.SET: spec}}))
            client = stack.enter_context(adaptd.connect(daemon.endpoint, timeout=30.0))
            print(f"Endpoint: {daemon.endpoint}  (try: adaptd top -e {daemon.endpoint})", file=sys.stderr)
        opened = robot.open_set(client)
        if web:
            url = stack.enter_context(web.Dashboard(client, port=port)).url
            print(f"Dashboard: {url}{'' if forever else '  (--forever keeps it going)'}", file=sys.stderr)
        _play_rounds(opened, lockstep, forever, plot, as_json)


def _reach(stack: ExitStack, endpoint: str, key: Path | None, patiently: bool) -> adaptd.Client:
    """Connects, and if `patiently` waits for the daemon, which may start after a robot that runs as a service."""
    waiting = False
    while True:
        try:
            return stack.enter_context(connected(endpoint, key))
        except Unavailable:
            if not patiently:
                raise
            if not waiting:
                print(f"Waiting for a daemon at {endpoint}", file=sys.stderr)
            waiting = True


def _play_rounds(opened: adaptd.OpenedSet, lockstep: bool, forever: bool, plot: Path | None, as_json: bool) -> None:
    from adaptd.sim.demo.node import new_arm, play, summary
    from adaptd.sim.demo.view import Progress, described

    fixed, arm = play(new_arm()), new_arm()
    while True:
        refused_before = opened.refused
        with Progress(fixed) as progress:
            adapted = play(arm, opened, lockstep, progress)
        refused = opened.refused - refused_before
        result: dict[str, Any] = {
            **summary(fixed, adapted),
            "refused": refused,
            "last_refusal": str(opened.last_refusal) if refused else None,
            "plot": plot and str(plot),
        }
        if plot:
            from adaptd.sim.demo.plot import save_plot

            save_plot(fixed, adapted, plot)
        print_json(result) if as_json else print(described(result))
        sys.stdout.flush()
        if not forever:
            return
