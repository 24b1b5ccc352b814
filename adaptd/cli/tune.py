"""`tune`."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from adaptd.cli.common import AsJson, Endpoint, KeyFile, SetName, app, connected, given_endpoint, needing
from adaptd.cli.output import print_json, print_table, short
from adaptd.cli.serve import PANEL
from adaptd.cli.signals import interrupt_on_sigterm
from adaptd.protocol.errors import Invalid, Unavailable, listing, quoted
from adaptd.tuning.pairs import DEFAULT_SIGMA

if TYPE_CHECKING:
    from adaptd.tuning.session import Tuning

_INTERRUPTED = 130


@app.command(rich_help_panel=PANEL)
def tune(
    config: Annotated[Path, typer.Argument(help="A TOML file.")],
    name: SetName,
    function: Annotated[str, typer.Argument(help="module:function or file.py:function, taking (values, seed).")],
    rollouts: Annotated[int, typer.Option("--rollouts", "-n", min=1, help="In all, resumed ones included.")] = 400,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Fixes perturbations and simulator seeds.")] = 0,
    workers: Annotated[int | None, typer.Option("--workers", "-j", min=1, help="By default one a CPU.")] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run rollouts on this Ray cluster.")] = None,
    per_step: Annotated[
        int | None, typer.Option(min=1, max=4096, help="Rollouts for each step; by default 4, or 1 with a gradient.")
    ] = None,
    sigma: Annotated[float, typer.Option(help="Perturbations, as a fraction of each scale.")] = DEFAULT_SIGMA,
    checks: Annotated[int, typer.Option(min=1, max=4096, help="Seeds on which the best values are chosen.")] = 1,
    timeout: Annotated[
        float | None, typer.Option(help="Seconds for a rollout; by default 20 times the slowest, and 60 at least.")
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder; by default ./tune-SET.")] = None,
    snapshot: Annotated[str, typer.Option(help="Keep the best values under this name.")] = "best",
    restart: Annotated[bool, typer.Option("--restart", help="Discard the run in the folder.")] = False,
    edited: Annotated[bool, typer.Option("--edited", help="Resume although the function's file changed.")] = False,
    own: Annotated[bool, typer.Option("--own", help="Leave a running daemon alone, and start one.")] = False,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Tune a set with a function that runs a simulator and returns a cost, or a cost and a gradient.

    The same command again resumes a run that was interrupted.
    """
    from adaptd.daemon.config import load_config
    from adaptd.protocol.layout import canonical
    from adaptd.tuning.rollout import Target
    from adaptd.tuning.run import Plan

    sets, name = load_config(config).sets, canonical(name)
    if name not in sets:
        raise Invalid(f"{config} has no set {quoted(name)}; it has {listing(sets)}")
    endpoint = given_endpoint(endpoint)
    if own and endpoint:
        raise Invalid("give --own or --endpoint, not both")
    module = needing("ray" if ray else "tune", "adaptd.tuning.session", "matplotlib", *(["ray"] if ray else []))
    plan, folder = Plan(rollouts, seed, per_step, sigma, checks), out or Path(f"tune-{quote(name, safe='')}")
    tuning = module.Tuning(
        name, sets[name], Target.parse(function), plan, folder, snapshot, workers, ray, timeout, restart, edited
    )
    try:
        _run(tuning, own, endpoint, key)
    except KeyboardInterrupt:
        print("adaptd: interrupted; the same command carries on from here", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None
    finally:
        if tuning.has_kept:
            from adaptd.tuning.plot import save_plot

            save_plot(tuning.history, f"{name}, tuned with {tuning.target}", folder / module.PLOT)
    summary = {**tuning.summary(), "plot": str(folder / module.PLOT)}
    print_json(summary) if as_json else _print_summary(summary)


def _run(tuning: "Tuning", own: bool, endpoint: str | None, key: Path | None) -> None:
    logging.getLogger("adaptd").addHandler(_Notes())
    with ExitStack() as stack:
        try:
            client = None if own else stack.enter_context(connected(endpoint, key))
        except Unavailable:
            if endpoint:
                raise
            client = None
        where = f"the daemon at {client.endpoint}, whose clients see each step" if client else "a daemon of its own"
        print(f"tuning set {quoted(tuning.name)} on {where}", file=sys.stderr)
        interrupt_on_sigterm()
        tuning.run(client, stack.enter_context(_progress_bar(tuning)))


class _Notes(logging.Handler):
    """Looks `sys.stderr` up each time, since the progress bar replaces it to keep lines above itself."""

    def emit(self, record: logging.LogRecord) -> None:
        # An embedded daemon's advice, such as to take small steps, is meant for sets that a robot reads.
        if record.threadName == "MainThread" or record.levelno >= logging.ERROR:
            print(record.getMessage(), file=sys.stderr)


@contextmanager
def _progress_bar(tuning: "Tuning") -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False)
    task = bar.add_task("", total=tuning.plan.rollouts)

    def show(rollouts: int) -> None:
        best, failed = tuning.history.best, tuning.history.failed
        text = f"best cost {short(best.cost if best else None)}{f', {failed} failed' if failed else ''}"
        bar.update(task, completed=rollouts, description=text)
        bar.start()

    try:
        yield show
        bar.update(task, total=len(tuning.history.costs))  # what is left is less than a step
    finally:
        if bar.live.is_started:
            bar.stop()


def _print_summary(summary: dict) -> None:
    print_table(("parameter", "best"), ((name, short(value)) for name, value in summary["best"].items()))
    counts = {"resumed": summary["resumed"], "failed": summary["failed"], "workers replaced": summary["workers_lost"]}
    notes = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    costs = f"cost {short(summary['first_cost'])} -> {short(summary['best_cost'])}"
    print(f"{costs} in {summary['rollouts']} rollouts{f' ({notes})' if notes else ''}")
    print(f"the best values are snapshot {quoted(summary['snapshot'])} and {summary['file']}; see {summary['plot']}")
