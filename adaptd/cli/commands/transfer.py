"""`export`, `import` and `pool`."""

from pathlib import Path
from typing import Annotated

import typer

from adaptd.cli.application import KEEP, app, connected
from adaptd.cli.durations import trial_seconds
from adaptd.cli.options import AsJson, Endpoint, Force, Immediate, KeyFile, Params, SetName, TrialTime
from adaptd.cli.output import confirm, print_json, trial_note
from adaptd.display.text import print_table
from adaptd.display.values import NOT_MEASURED, short
from adaptd.protocol.errors import listing, quoted

_MOST_OUTLIERS = 30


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
    as_prior: Annotated[
        bool, typer.Option("--as-prior", help="Take the values without their certainty, as with another machine's.")
    ] = False,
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
            client,
            name,
            file,
            params or (),
            as_prior=as_prior,
            other_bounds=other_bounds,
            immediate=immediate,
            for_s=for_s,
        )
    left = f"; left {listing(done['left'])} unchanged" if done["left"] else ""
    origin = f" of machine {quoted(done['machine'])}" if done["machine"] else ""
    what = f"{listing(done['params'])}{origin} into {name}{', as a prior' * done['as_prior']}"
    confirm(done, f"imported {what}{left}{trial_note(name, for_s)}", as_json)


@app.command(rich_help_panel=KEEP)
def pool(
    files: Annotated[list[Path], typer.Argument(metavar="FILE...", help="One .json or .npz export of each robot.")],
    out: Annotated[Path, typer.Option(help='The .json or .npz file to write, for "adaptd import".')],
    force: Force = False,
    as_json: AsJson = False,
) -> None:
    """Turn several robots' exports into a prior with their mean and spread, and name those that stand out."""
    from adaptd.client.transfer import pool_values

    done = pool_values(files, out, force=force)
    if as_json:
        print_json(done)
        return
    rows = (
        (
            name,
            short(param["mean"]),
            NOT_MEASURED if param["spread"] is None else short(param["spread"]),
            param["unit"] or "",
        )
        for name, param in done["params"].items()
    )
    print_table(("parameter", "mean", "spread", "unit"), rows)
    if outliers := done["outliers"]:
        print("\nThese stand out, and are left out of the mean and the spread:")
        keys = ("value", "mean", "spread")
        odd_rows = (
            (odd["robot"], odd["element"], *(short(odd[key]) for key in keys)) for odd in outliers[:_MOST_OUTLIERS]
        )
        print_table(("robot", "element", *keys), odd_rows)
        if len(outliers) > _MOST_OUTLIERS:
            print(f"--json has {len(outliers) - _MOST_OUTLIERS:,} more.")
    else:
        print(
            "\nNo robot stands out." if len(files) > 2 else "\nTwo robots are too few to tell whether one stands out."
        )
    print(f"pooled {len(files):,} robots into {out}")
