"""`dump` and `replay`."""

import sys
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from adaptd.cli.application import LOOK, app, connected
from adaptd.cli.extras import import_extra
from adaptd.cli.garbage import collect_rarely
from adaptd.cli.options import AsJson, Endpoint, Force, KeyFile, SetName, check_plot_path
from adaptd.cli.output import print_json
from adaptd.cli.replay_text import print_report
from adaptd.cli.settings import parse_choices
from adaptd.protocol.errors import AdaptdError

if TYPE_CHECKING:
    from adaptd.replay.playback import Playback


@app.command(rich_help_panel=LOOK)
def dump(
    name: SetName,
    file: Annotated[Path, typer.Argument(help="The MCAP file to write.")],
    force: Force = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Save a set's recent inputs and commands from the flight recorder, for "adaptd replay"."""
    from adaptd.client.transfer.whole_file import whole_file
    from adaptd.protocol.layout import canonical
    from adaptd.schema.recordings import write_dump

    with connected(endpoint, key) as client:
        excerpt = client.request("dump", set=name)
    with whole_file(file, force) as out:
        write_dump(out, canonical(name), excerpt)
    print(f'{file}: {file.stat().st_size / 1e6:,.2f} MB; "adaptd replay" tells what happened')


@app.command(rich_help_panel=LOOK)
def replay(
    file: Annotated[Path, typer.Argument(help='From "adaptd dump", "adaptd record --inputs" or a guard\'s trip.')],
    settings: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[KEY=VALUE]...", help='Other settings to try, as for "configure"; lr=0.1,0.01 tries both.'
        ),
    ] = None,
    name: Annotated[str | None, typer.Option("--set", help="Which set, if the file has several.")] = None,
    start: Annotated[
        str | None,
        typer.Option("--from", metavar="TIME", help='Report from this time: 14:03, or "2030-01-31 14:03:20".'),
    ] = None,
    end: Annotated[str | None, typer.Option("--to", metavar="TIME", help="Stop at this time.")] = None,
    plot: Annotated[Path | None, typer.Option(help="Where to save the plot; by default beside the file.")] = None,
    no_plot: Annotated[bool, typer.Option("--no-plot", help="Save no plot.")] = False,
    as_json: AsJson = False,
) -> None:
    """Run recorded inputs through the learner again, and tell what happened or what would have."""
    from rich.console import Console
    from rich.progress import Progress

    from adaptd.replay.stretch import Moment, Stretch

    collect_rarely()
    changes, size = parse_choices(settings or ()), file.stat().st_size
    stretch = Stretch(*(None if text is None else Moment.parse(text) for text in (start, end)))
    if plot:
        check_plot_path(plot)

    from adaptd.replay.playback import play
    from adaptd.replay.report import report

    with Progress(console=Console(stderr=True), transient=True, disable=not sys.stderr.isatty()) as progress:
        task = progress.add_task("Replaying", total=size)
        playback = play(file, changes, name, lambda done: progress.update(task, completed=done), stretch)
    found = report(playback)
    if not as_json:
        print_report(found)
    saved, beside = None, file.with_name(f"{file.stem}-{'what-if' if changes else 'replay'}.png")
    try:
        saved = None if no_plot else _save_plot(playback, plot or beside)
    except (AdaptdError, OSError) as error:
        if plot:
            raise
        print(f"adaptd: no plot: {error}", file=sys.stderr)
    if as_json:
        print_json({**found, "plot": saved})
    elif saved:
        print(f"\nPlot: {saved}")


def _save_plot(playback: "Playback", path: Path) -> str:
    import_extra("record", "adaptd.replay.plot", "matplotlib").save_plot(playback, path)
    return str(path)
