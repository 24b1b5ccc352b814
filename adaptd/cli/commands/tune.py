"""`tune`."""

import logging
import sys
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated
from urllib.parse import quote

import typer

from adaptd.cli.application import RUN, app, connected, given_endpoint
from adaptd.cli.extras import import_extra
from adaptd.cli.garbage import collect_rarely
from adaptd.cli.options import AsJson, Endpoint, KeyFile, SetName
from adaptd.cli.output import print_json
from adaptd.cli.signals import interrupt_on_termination
from adaptd.display.text import print_table
from adaptd.display.values import short
from adaptd.protocol.errors import AdaptdError, Invalid, Unavailable, listing, quoted
from adaptd.tuning.options import DEFAULT_SIGMA, METHODS, Options

if TYPE_CHECKING:
    from adaptd.tuning.runs.loop import TuningLoop
    from adaptd.tuning.runs.session import Tuning

_INTERRUPTED = 130


@app.command(rich_help_panel=RUN)
def tune(
    config: Annotated[Path, typer.Argument(help="A TOML file.")],
    name: SetName,
    function: Annotated[str, typer.Argument(help="module:function or file.py:function, taking (values, seed).")],
    rollouts: Annotated[int, typer.Option("--rollouts", "-n", min=1, help="The total, resumed ones included.")] = 400,
    seed: Annotated[int, typer.Option(min=0, max=2**63 - 1, help="Fixes the trials and their simulator seeds.")] = 0,
    workers: Annotated[
        int | None, typer.Option("--workers", "-j", min=1, help="Processes; by default one a CPU.")
    ] = None,
    ray: Annotated[str | None, typer.Option(metavar="ADDRESS", help="Run rollouts on this Ray cluster.")] = None,
    method: Annotated[str, typer.Option(help=f"One of {', '.join(METHODS)}.")] = "auto",
    per_step: Annotated[
        int | None, typer.Option(min=1, max=4096, help="Rollouts that run at once; by default 4, or 1 with a gradient.")
    ] = None,
    sigma: Annotated[
        float, typer.Option(help="How far --method pairs perturbs each element, as a share of its scale.")
    ] = DEFAULT_SIGMA,
    checks: Annotated[
        int | None,
        typer.Option(
            min=1, max=4096, help="Seeds on which the best values of a noisy cost are compared; by default 8."
        ),
    ] = None,
    timeout: Annotated[
        float | None,
        typer.Option(help="Seconds that a rollout may take; by default 20 times the slowest so far, and 60 at least."),
    ] = None,
    out: Annotated[Path | None, typer.Option(help="The run's folder; by default ./tune-SET.")] = None,
    snapshot: Annotated[str, typer.Option(help="Keep the best values under this name.")] = "best",
    restart: Annotated[bool, typer.Option("--restart", help="Discard the run in the folder.")] = False,
    edited: Annotated[bool, typer.Option("--edited", help="Resume although the function's file changed.")] = False,
    own: Annotated[bool, typer.Option("--own", help="Use a private daemon, even if one is running.")] = False,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Find a set's best values with a function that runs a simulator and returns a cost or residuals.

    The set itself stays as it is: the result is a snapshot and a file. The same command again resumes a run.
    """
    from adaptd.protocol.layout import canonical
    from adaptd.schema.config import load_config
    from adaptd.tuning.workers.rollout import FunctionName

    collect_rarely()
    sets, name = load_config(config).sets, canonical(name)
    if name not in sets:
        raise Invalid(f"{config} has no set {quoted(name)}; it has {listing(sets)}")
    endpoint = given_endpoint(endpoint)
    if own and endpoint:
        raise Invalid("give --own or --endpoint, not both")
    module = import_extra(
        "ray" if ray else "tune", "adaptd.tuning.runs.session", "matplotlib", *(["ray"] if ray else [])
    )
    options, folder = Options(seed, method, per_step, sigma, checks), out or Path(f"tune-{quote(name, safe='')}")
    function_name = FunctionName.parse(function)
    tuning = module.Tuning(
        name, sets[name], function_name, options, rollouts, folder, snapshot, workers, ray, timeout, restart, edited
    )
    try:
        run = _run(tuning, own, endpoint, key)
    except KeyboardInterrupt:
        print("adaptd: interrupted; the same command carries on from here", file=sys.stderr)
        raise typer.Exit(_INTERRUPTED) from None
    finally:
        if tuning.has_kept:
            from adaptd.tuning.runs.plot import save_plot

            save_plot(tuning.run, f"{name}, tuned with {tuning.function_name}", folder / module.PLOT)
    from adaptd.tuning.runs.report import summary

    kept = {"snapshot": snapshot, "file": str(folder / module.BEST), "plot": str(folder / module.PLOT)}
    result = {"set": name, **summary(run), "workers_lost": tuning.workers_lost, **(kept if tuning.has_kept else {})}
    if as_json:
        print_json(result)
    elif result["found"]:
        _print_summary(result)
    if not result["found"]:
        raise AdaptdError(f"{result['rollouts']} rollouts found nothing better than the start: {result['why_not']}")


def _run(tuning: "Tuning", own: bool, endpoint: str | None, key: Path | None) -> "TuningLoop":
    logging.getLogger("adaptd").addHandler(_Notes())
    with ExitStack() as stack:
        try:
            client = None if own else stack.enter_context(connected(endpoint, key))
        except Unavailable:
            if endpoint:
                raise
            client = None
        where = f"its values on the daemon at {client.endpoint}, which stay as they are" if client else "its config"
        print(f"tuning set {quoted(tuning.name)} from {where}", file=sys.stderr)
        interrupt_on_termination()
        return tuning.tune(client, stack.enter_context(_progress_bar(tuning)))


class _Notes(logging.Handler):
    """Prints log records. It looks `sys.stderr` up each time, because the progress bar replaces that."""

    def emit(self, record: logging.LogRecord) -> None:
        # Other threads are the embedded daemon's, whose warnings are meant for sets that a robot reads.
        if record.threadName == "MainThread" or record.levelno >= logging.ERROR:
            print(record.getMessage(), file=sys.stderr)


@contextmanager
def _progress_bar(tuning: "Tuning") -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeRemainingColumn(), TextColumn("{task.description}")
    bar = Progress(*columns, console=Console(stderr=True), refresh_per_second=4, redirect_stdout=False)
    task = bar.add_task("", total=tuning.rollouts)

    def show(rollouts: int) -> None:
        assert tuning.run is not None
        costs, failed = tuning.run.best_costs, len(tuning.run.errors)
        text = f"best cost {short(costs[-1][1] if costs else None)}{f', {failed} failed' if failed else ''}"
        bar.update(task, completed=rollouts, description=text)
        bar.start()

    try:
        yield show
        bar.update(task, total=bar.tasks[0].completed)  # fill the bar: a run may end below its budget
    finally:
        if bar.live.is_started:
            bar.stop()


def _print_summary(summary: dict) -> None:
    columns = [key for key in ("best", "std") if key in summary]
    rows = ((name, *(short(summary[key][name]) for key in columns)) for name in summary["best"])
    print_table(("parameter", *columns), rows)
    for group in summary.get("undetermined", ()):
        names = listing(group)
        print(f"the data cannot tell {names} apart" if len(group) > 1 else f"the data say little of {names}")
    if summary.get("converged") is False:
        print("the fit has not converged yet; the same command with more --rollouts carries on")
    counts = {"resumed": summary["resumed"], "failed": summary["failed"], "workers replaced": summary["workers_lost"]}
    notes = ", ".join(f"{count} {what}" for what, count in counts.items() if count)
    costs = f"cost {short(summary['first_cost'])} -> {short(summary['best_cost'])}"
    methods = " and ".join(dict.fromkeys(summary["methods"]))
    print(f"{costs} in {summary['rollouts']} rollouts by {methods}{f' ({notes})' if notes else ''}")
    print(f"the best values are snapshot {quoted(summary['snapshot'])} and {summary['file']}; see {summary['plot']}")
