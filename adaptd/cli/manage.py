"""The commands that change a set."""

from pathlib import Path
from typing import Annotated

import typer

import adaptd
from adaptd.cli.common import AsJson, Endpoint, Immediate, KeyFile, Params, SetName, app, connected, key_file
from adaptd.cli.durations import TrialTime, trial_note, trial_seconds
from adaptd.cli.output import report
from adaptd.cli.settings import parse_settings, parse_values
from adaptd.client.managing import receipt
from adaptd.protocol.errors import Invalid, listing, quoted
from adaptd.protocol.layout import canonical

PANEL = "Change"
_REACH_SECONDS, _FREEZE_SECONDS = 1.5, 60.0


def subject(name: str, params: list[str] | None) -> str:
    return f"{', '.join(params)} of {name}" if params else name


@app.command(rich_help_panel=PANEL)
def freeze(
    name: SetName, params: Params = None, as_json: AsJson = False, endpoint: Endpoint = None, key: KeyFile = None
) -> None:
    """Stop learning; publishing goes on."""
    # Without a greeting: a daemon that is too busy to answer one soon must still get the freeze.
    with adaptd.connect(endpoint, key_file(key), timeout=_FREEZE_SECONDS) as client:
        client.reach_timeout = _REACH_SECONDS
        report(client.manage(name).freeze(*params or ()), f"froze {subject(name, params)}", as_json)


@app.command(rich_help_panel=PANEL)
def resume(
    name: SetName,
    params: Params = None,
    clear_guard: Annotated[bool, typer.Option("--clear-guard", help="Also after the guard has tripped.")] = False,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Learn again after a freeze."""
    with connected(endpoint, key) as client:
        done = client.manage(name).resume(*params or (), clear_guard=clear_guard)
        report(done, f"resumed {subject(name, params)}", as_json)


@app.command(rich_help_panel=PANEL)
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
        report(done, f"assigned {subject(name, list(given))}{trial_note(name, for_s)}", as_json)


@app.command(rich_help_panel=PANEL)
def reset(
    name: SetName,
    params: Params = None,
    immediate: Immediate = False,
    trial: TrialTime = None,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Go back to init, with fresh moments."""
    for_s = trial_seconds(trial)
    with connected(endpoint, key) as client:
        done = client.manage(name).reset(*params or (), immediate=immediate, for_s=for_s)
        report(done, f"reset {subject(name, params)}{trial_note(name, for_s)}", as_json)


@app.command(rich_help_panel=PANEL)
def promote(
    name: SetName,
    params: Params = None,
    immediate: Immediate = False,
    trial: TrialTime = None,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Publish what a shadow set has learned, once."""
    for_s = trial_seconds(trial)
    with connected(endpoint, key) as client:
        done = client.manage(name).promote(*params or (), immediate=immediate, for_s=for_s)
        report(done, f"promoted {subject(name, params)}{trial_note(name, for_s)}", as_json)


@app.command(rich_help_panel=PANEL)
def keep(name: SetName, as_json: AsJson = False, endpoint: Endpoint = None, key: KeyFile = None) -> None:
    """Keep the values that are on trial."""
    with connected(endpoint, key) as client:
        report(client.manage(name).keep(), f"kept the values on trial in {name}", as_json)


@app.command(rich_help_panel=PANEL)
def end_trial(name: SetName, as_json: AsJson = False, endpoint: Endpoint = None, key: KeyFile = None) -> None:
    """Go back from the values that are on trial, before their time is up."""
    with connected(endpoint, key) as client:
        done = client.manage(name).end_trial()
        already = "" if done["ended"] == "client" else f" already ({done['ended']})"
        report(done, f"the trial on {name} has ended{already}", as_json)


@app.command(rich_help_panel=PANEL)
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
        report(done, "\n".join(done["changes"]) or "no change", as_json)


@app.command(rich_help_panel=PANEL)
def create(
    name: SetName,
    config: Annotated[Path, typer.Argument(help="A config that has the set, or only one set.")],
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
        report(
            receipt("create", name, client.request("create", set=name, spec=spec.table())), f"created {name}", as_json
        )


@app.command(rich_help_panel=PANEL)
def delete(name: SetName, as_json: AsJson = False, endpoint: Endpoint = None, key: KeyFile = None) -> None:
    """Remove a set and what it has learned. Its snapshots stay."""
    with connected(endpoint, key) as client:
        report(client.delete(name), f"deleted {name}", as_json)
