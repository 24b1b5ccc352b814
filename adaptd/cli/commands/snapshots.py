"""`snapshot`, `snapshots`, `restore`, `rollback`, `diff` and `history`."""

from typing import Annotated

import typer

from adaptd.cli.application import KEEP, app, connected
from adaptd.cli.durations import seconds, trial_seconds
from adaptd.cli.options import AsJson, Endpoint, Immediate, KeyFile, Params, SetName, TrialTime
from adaptd.cli.output import confirm, print_json, subject, trial_note
from adaptd.client.managing import Receipt
from adaptd.display.text import print_table
from adaptd.display.values import local_time, short

SnapshotName = Annotated[str, typer.Argument(metavar="NAME", help="The snapshot's name.")]


def _moved(name: str, done: Receipt) -> str:
    """Names the parameters that moved, if the daemon left some out because the save lacks them."""
    return subject(name, done["params"] if done["left"] else None)


@app.command(rich_help_panel=KEEP)
def snapshot(
    name: SetName,
    label: SnapshotName,
    delete: Annotated[bool, typer.Option("--delete", help="Delete that snapshot instead.")] = False,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Keep the present values under a name."""
    with connected(endpoint, key) as client:
        done = client.manage(name).delete_snapshot(label) if delete else client.manage(name).snapshot(label)
        confirm(done, f"{'deleted' if delete else 'kept'} snapshot {label} of {name}", as_json)


@app.command(rich_help_panel=KEEP)
def snapshots(name: SetName, as_json: AsJson = False, endpoint: Endpoint = None, key: KeyFile = None) -> None:
    """List a set's snapshots."""
    with connected(endpoint, key) as client:
        found = client.manage(name).snapshots()
    rows = ((entry["name"], local_time(entry["time"]), f"{entry['steps']:,}") for entry in found)
    print_json(found) if as_json else print_table(("snapshot", "taken", "steps"), rows)


@app.command(rich_help_panel=KEEP)
def restore(
    name: SetName,
    label: SnapshotName,
    params: Params = None,
    immediate: Immediate = False,
    trial: TrialTime = None,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Go back to a snapshot's values."""
    for_s = trial_seconds(trial)
    with connected(endpoint, key) as client:
        done = client.manage(name).restore(label, *params or (), immediate=immediate, for_s=for_s)
        prior = ", as a prior, since it is another machine's" if done.get("as_prior") else ""
        confirm(done, f"restored {_moved(name, done)} from {label}{prior}{trial_note(name, for_s)}", as_json)


@app.command(rich_help_panel=KEEP)
def rollback(
    name: SetName,
    ago: Annotated[str, typer.Option(help="How far back: 30s, 5m, 2h.")],
    params: Params = None,
    immediate: Immediate = False,
    trial: TrialTime = None,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Go back to an automatic save."""
    how_far, for_s = seconds(ago), trial_seconds(trial)
    with connected(endpoint, key) as client:
        done = client.manage(name).rollback(how_far, *params or (), immediate=immediate, for_s=for_s)
        line = f"rolled {_moved(name, done)} back to the save of {done['ago']:.1f} s ago"
        confirm(done, line + trial_note(name, for_s), as_json)


@app.command(rich_help_panel=KEEP)
def diff(
    name: SetName,
    label: SnapshotName,
    other: Annotated[str | None, typer.Argument(help="Another snapshot; by default the present values.")] = None,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Compare a snapshot with the present values, or with another."""
    with connected(endpoint, key) as client:
        found = client.manage(name).diff(label, other)
    rows = (
        (param, *(short(entry[column]) for column in ("before", "after", "change"))) for param, entry in found.items()
    )
    print_json(found) if as_json else print_table(("parameter", label, other or "now", "change"), rows)


@app.command(rich_help_panel=KEEP)
def history(
    name: Annotated[str | None, typer.Argument(metavar="[SET]", help="By default, all sets.")] = None,
    limit: Annotated[int, typer.Option(help="How many of the newest entries.")] = 50,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Show who changed what, and the changes of the machine that were noticed."""
    with connected(endpoint, key) as client:
        found = client.request("history", set=name, limit=limit)["history"]
    rows = (
        (local_time(entry["time"]), entry["set"], entry["who"], entry["action"], entry["detail"]) for entry in found
    )
    print_json(found) if as_json else print_table(("time", "set", "who", "action", "detail"), rows)
