"""The commands that change a set."""

from pathlib import Path
from typing import Annotated

import typer

from adaptd.cli.application import CHANGE, app, connected
from adaptd.cli.durations import trial_seconds
from adaptd.cli.from_methods import add_marked_commands
from adaptd.cli.options import AsJson, Endpoint, Immediate, KeyFile, Params, SetName, TrialTime
from adaptd.cli.output import confirm, subject, trial_note
from adaptd.cli.settings import parse_settings, parse_values
from adaptd.client.managing import Managing, receipt
from adaptd.protocol.errors import Invalid, listing, quoted
from adaptd.protocol.layout import canonical


@app.command(rich_help_panel=CHANGE)
def freeze(
    name: SetName, params: Params = None, as_json: AsJson = False, endpoint: Endpoint = None, key: KeyFile = None
) -> None:
    """Stop learning; publishing goes on."""
    # No greeting first: a daemon that is too busy to answer it must still get the freeze.
    with connected(endpoint, key, greet=False) as client:
        confirm(client.manage(name).freeze(*params or ()), f"froze {subject(name, params)}", as_json)


add_marked_commands(Managing, CHANGE)


@app.command(rich_help_panel=CHANGE)
def assign(
    name: SetName,
    values: Annotated[list[str], typer.Argument(help="Such as mass=1.5 or friction=[0.4,0.5,0.6].")],
    immediate: Immediate = False,
    trial: TrialTime = None,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Set parameters to given values."""
    given, for_s = parse_values(values), trial_seconds(trial)
    with connected(endpoint, key) as client:
        done = client.manage(name).assign(given, immediate, for_s=for_s)
        confirm(done, f"assigned {subject(name, list(given))}{trial_note(name, for_s)}", as_json)


@app.command(rich_help_panel=CHANGE)
def end_trial(name: SetName, as_json: AsJson = False, endpoint: Endpoint = None, key: KeyFile = None) -> None:
    """End a trial early, and go back to the values from before it."""
    with connected(endpoint, key) as client:
        done = client.manage(name).end_trial()
        already = "" if done["ended"] == "client" else f" already ({done['ended']})"
        confirm(done, f"the trial on {name} has ended{already}", as_json)


@app.command(rich_help_panel=CHANGE)
def configure(
    name: SetName,
    settings: Annotated[
        list[str] | None, typer.Argument(help="Such as lr=1e-3, clip_norm=none or params.mass.max_rate=2.")
    ] = None,
    lr: Annotated[float | None, typer.Option(help="The same as lr=...")] = None,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Change a running set's settings."""
    changes = parse_settings([*(settings or ()), *([] if lr is None else [f"lr={lr}"])])
    with connected(endpoint, key) as client:
        done = receipt("configure", name, client.request("configure", set=name, changes=changes))
        confirm(done, "\n".join(done["changes"]) or "no change", as_json)


@app.command(rich_help_panel=CHANGE)
def create(
    name: SetName,
    config: Annotated[Path, typer.Argument(help="A config that has this set, or just one set of any name.")],
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Add a set to the running daemon."""
    from adaptd.schema.config import load_config

    specs = load_config(config).sets
    spec = next(iter(specs.values())) if len(specs) == 1 else specs.get(canonical(name))
    if spec is None:
        raise Invalid(f"{config}: no set {quoted(name)}; it has {listing(specs)}")
    with connected(endpoint, key) as client:
        confirm(
            receipt("create", name, client.request("create", set=name, spec=spec.table())), f"created {name}", as_json
        )


@app.command(rich_help_panel=CHANGE)
def delete(name: SetName, as_json: AsJson = False, endpoint: Endpoint = None, key: KeyFile = None) -> None:
    """Remove a set and what it has learned. Its snapshots stay."""
    with connected(endpoint, key) as client:
        confirm(client.delete(name), f"deleted {name}", as_json)
