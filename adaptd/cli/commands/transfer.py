"""`export` and `import`."""

from pathlib import Path
from typing import Annotated

import typer

from adaptd.cli.application import KEEP, app, connected
from adaptd.cli.durations import trial_seconds
from adaptd.cli.options import AsJson, Endpoint, Force, Immediate, KeyFile, Params, SetName, TrialTime
from adaptd.cli.output import confirm, print_json, trial_note
from adaptd.protocol.errors import listing


@app.command(rich_help_panel=KEEP)
def export(
    name: SetName,
    file: Annotated[Path, typer.Argument(help=".json, .npz, .yaml (ROS 2 parameters) or .toml (a config).")],
    params: Params = None,
    snapshot: Annotated[str | None, typer.Option(help="This snapshot rather than the present values.")] = None,
    node: Annotated[str | None, typer.Option(help="The ROS node that a .yaml is for; by default all.")] = None,
    force: Force = False,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Write a set's values to a file."""
    from adaptd.client.transfer import export_values

    with connected(endpoint, key) as client:
        done = export_values(client, name, file, params or (), snapshot=snapshot, node=node, force=force)
    print_json(done) if as_json else print(f"exported {listing(done['params'])} to {', '.join(done['files'])}")


@app.command("import", rich_help_panel=KEEP)
def import_(
    name: SetName,
    file: Annotated[Path, typer.Argument(help="A .json or .npz file.")],
    params: Annotated[list[str] | None, typer.Argument(help="Parameter names; by default all in the file.")] = None,
    other_bounds: Annotated[
        bool, typer.Option("--other-bounds", help="Accept a file with other bounds, if its values fit the set's.")
    ] = False,
    immediate: Immediate = False,
    trial: TrialTime = None,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Assign the values in a file to a set, by name."""
    from adaptd.client.transfer import import_values

    for_s = trial_seconds(trial)
    with connected(endpoint, key) as client:
        done = import_values(
            client, name, file, params or (), other_bounds=other_bounds, immediate=immediate, for_s=for_s
        )
    left = f"; left {listing(done['left'])} unchanged" if done["left"] else ""
    confirm(done, f"imported {listing(done['params'])} into {name}{left}{trial_note(name, for_s)}", as_json)
