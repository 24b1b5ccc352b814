"""`status`, `get` and `sets`."""

from typing import Annotated, Any

import numpy as np
import typer

from adaptd.cli.common import AsJson, Endpoint, KeyFile, Params, SetName, app, connected
from adaptd.cli.output import print_json, print_table, short
from adaptd.protocol.errors import listing, quoted
from adaptd.protocol.layout import Layout

PANEL = "Look"
_MOST_FINDINGS = 20


@app.command(rich_help_panel=PANEL)
def status(
    name: Annotated[str | None, typer.Argument(metavar="[SET]", help="By default, the whole daemon.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Whole arrays for large parameters too.")] = False,
    as_json: AsJson = False,
    endpoint: Endpoint = None,
    key: KeyFile = None,
) -> None:
    """Show how the daemon, or one set, is doing."""
    with connected(endpoint, key) as client:
        found = client.status() if name is None else client.manage(name).status(full)
    if as_json:
        print_json(found)
        return
    (_print_daemon if name is None else _print_set)(found)
    for set_name, entry in (found["sets"] if name is None else {name: found}).items():
        if unlike := entry["differs_from_config"]:
            print(f"set {quoted(set_name)} differs from its config: {'; '.join(unlike)}")
    if found["store"]["error"]:
        print(f"NOT SAVING: {found['store']['error']}")
    _print_diagnosis(found["diagnosis"], name_sets=name is None)


def _print_diagnosis(findings: list[dict[str, Any]], name_sets: bool) -> None:
    print("\ndiagnosis:" if findings else "\ndiagnosis: nothing wrong found")
    for finding in findings[:_MOST_FINDINGS]:
        place = f"set {quoted(finding['set'])}: " if name_sets and finding["set"] else ""
        print(f"- {place}{finding['message']}")
    if len(findings) > _MOST_FINDINGS:
        print(f"- and {len(findings) - _MOST_FINDINGS:,} more; --json lists them all")


def _mode(found: dict[str, Any]) -> str:
    tripped = " by its guard" if found["guard"] and found["guard"]["tripped"] else ""
    return found["mode"] + tripped + (", ON THE STEPS CLOCK" if found["clock"] == "steps" else "")


def _refusals(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {reason}" for reason, count in counts.items()) or "none"


def _print_daemon(found: dict[str, Any]) -> None:
    print(f"adaptd {found['version']} at {found['endpoint']}, up {found['uptime']:,.0f} s")
    for grant in found["realtime"].values():
        print(f"{grant['what']} {'granted' if grant['granted'] else 'NOT GRANTED'}: {grant['detail']}")
    if found["refused"]:
        print(f"refused frames that named no set: {_refusals(found['refused'])}")
    if not found["sets"]:
        print('no sets yet; "adaptd create" makes one')
        return
    print_table(
        ("set", "mode", "optimizer", "rate_hz", "steps", "loss", "refused"),
        (
            (
                name,
                _mode(s),
                s["optimizer"],
                f"{s['rate_hz']:g}",
                f"{s['steps']:,}",
                short(s["loss"]),
                _refusals(s["refused"]),
            )
            for name, s in found["sets"].items()
        ),
    )


def _frozen(param: dict[str, Any]) -> str:
    return "frozen" if param["frozen"] else f"{len(param['frozen_elements'])} frozen" * bool(param["frozen_elements"])


def _print_set(found: dict[str, Any]) -> None:
    last = "" if found["since_step"] is None else f", the last {found['since_step']:.1f} s ago"
    scheduled = "" if found["scheduled_lr"] == found["lr"] else f" (scheduled {found['scheduled_lr']:.3g})"
    print(f"{found['name']}: {_mode(found)}")
    rule = f"{found['optimizer']}, lr {found['lr']:g}{scheduled}"
    print(f"{rule}; {found['steps']:,} steps{last}; loss {short(found['loss'])}")
    print(f"published at {found['rate_hz']:g} Hz, {found['missed']:,} missed; refused: {_refusals(found['refused'])}")
    print(f"screened: {_refusals(found['screened'])}{'; at rest now' * found['resting']}")
    if found.get("unidentified"):
        print(f"not yet told apart by the data: {listing(found['unidentified'])}")
    print()
    columns = ["value", *(["std"] if "unidentified" in found else []), "min", "max", "effective_lr"]
    print_table(
        ("parameter", *columns, "unit", ""),
        (
            (name, *(short(param[key]) for key in columns), param["unit"] or "", _frozen(param))
            for name, param in found["params"].items()
        ),
    )


@app.command(rich_help_panel=PANEL)
def get(
    name: SetName, params: Params = None, as_json: AsJson = False, endpoint: Endpoint = None, key: KeyFile = None
) -> None:
    """Print a set's values."""
    with connected(endpoint, key) as client:
        values = client.request("get", set=name, binary=True)["values"]
    layout = Layout((param, np.shape(value), None) for param, value in values.items())
    chosen = {known: values[known] for known in map(layout.known, params or values)}
    if as_json:
        print_json(chosen)
        return
    for param, value in chosen.items():
        print(f"{param} = {np.asarray(value).tolist() if np.size(value) <= 256 else short(value)}")


@app.command(rich_help_panel=PANEL)
def sets(as_json: AsJson = False, endpoint: Endpoint = None, key: KeyFile = None) -> None:
    """List the daemon's sets."""
    with connected(endpoint, key) as client:
        names = client.sets()
    if as_json:
        print_json(names)
    elif names:
        print("\n".join(names))
