"""`status`, `get` and `sets`."""

import math
from collections.abc import Iterator
from typing import Annotated, Any

import numpy as np
import typer

from adaptd.cli.application import LOOK, app, connected
from adaptd.cli.options import AsJson, Endpoint, KeyFile, Params, SetName
from adaptd.cli.output import print_json
from adaptd.display.text import print_table
from adaptd.display.values import number, short, subscript
from adaptd.monitor.wording import held_back, losses, notes, recent_loss, refusals, urgency
from adaptd.protocol.errors import quoted
from adaptd.protocol.layout import Layout
from adaptd.protocol.summary import summary

_MOST_FINDINGS = 20
_MOST_ELEMENTS = 12  # of a parameter that gets a row for each


@app.command(rich_help_panel=LOOK)
def status(
    name: Annotated[str | None, typer.Argument(metavar="[SET]", help="By default, the whole daemon.")] = None,
    full: Annotated[bool, typer.Option("--full", help="Give every element of large parameters too.")] = False,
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
    _print_daemon(found) if name is None else _print_set(found, full)
    for set_name, entry in (found["sets"] if name is None else {name: found}).items():
        if unlike := entry["differs_from_config"]:
            print(f"set {quoted(set_name)} differs from its config: {'; '.join(unlike)}")
    if found["store"]["error"]:
        print(f"NOT SAVING: {found['store']['error']}")
    _print_diagnosis(found["diagnosis"], name_sets=name is None)


def _print_diagnosis(findings: list[dict[str, Any]], name_sets: bool) -> None:
    print("\ndiagnosis:" if findings else "\ndiagnosis: nothing wrong found")
    for finding in sorted(findings, key=lambda finding: -urgency([finding]))[:_MOST_FINDINGS]:
        place = f"set {quoted(finding['set'])}: " if name_sets and finding["set"] else ""
        print(f"- {place}{finding['message']}")
    if len(findings) > _MOST_FINDINGS:
        print(f"- and {len(findings) - _MOST_FINDINGS:,} more; --json lists them all")


def _state(found: dict[str, Any]) -> str:
    words = {"tripped": "frozen by its guard", "waiting": "waiting for motion"}
    if found["trial"]:
        words["trial"] = f"on trial for {found['trial']['seconds_left']:,.0f} s more"
    remarks = ", in shadow" * found["shadow"] + ", ON THE STEPS CLOCK" * (found["clock"] == "steps")
    return words.get(found["activity"], found["activity"]) + remarks


def _loss(found: dict[str, Any]) -> str:
    """The mean loss, or the last input's until the daemon has a mean."""
    mean = "" if found.get("mean_loss") is None else "mean_"
    return losses(recent_loss(found, f"{mean}loss"), recent_loss(found, f"{mean}candidate_loss"), 4)


def _print_daemon(found: dict[str, Any]) -> None:
    machine = f" on machine {quoted(found['machine'])}" if found.get("machine") else ""
    print(f"adaptd {found['version']}{machine} at {found['endpoint']}, up {found['uptime']:,.0f} s")
    for option in found["realtime"].values():
        print(f"{option['what']} {'granted' if option['granted'] else 'NOT GRANTED'}: {option['detail']}")
    if found["refused"]:
        print(f"refused frames that named no set: {refusals(found['refused'])}")
    if not found["sets"]:
        print('no sets yet; "adaptd create" makes one')
        return
    print_table(
        ("set", "state", "optimizer", "rate_hz", "steps", "mean loss", "held back lately", "refused"),
        (
            (
                name,
                _state(s),
                s["optimizer"],
                f"{s['rate_hz']:g}",
                f"{s['steps']:,}",
                _loss(s),
                held_back(s),
                refusals(s["refused"]),
            )
            for name, s in found["sets"].items()
        ),
    )


def _frozen(param: dict[str, Any]) -> str:
    return "frozen" if param["frozen"] else f"{len(param['frozen_elements'])} frozen" * bool(param["frozen_elements"])


def _print_set(found: dict[str, Any], full: bool) -> None:
    last = "" if found["since_step"] is None else f", the last {found['since_step']:.1f} s ago"
    scheduled = "" if found["scheduled_lr"] == found["lr"] else f" (scheduled {found['scheduled_lr']:.3g})"
    print(f"{found['name']}: {_state(found)}")
    rule = f"{found['optimizer']}, lr {found['lr']:g}{scheduled}"
    print(f"{rule}; {found['steps']:,} steps{last}; mean loss {_loss(found)}")
    print(f"published at {found['rate_hz']:g} Hz, {found['missed']:,} missed; refused: {refusals(found['refused'])}")
    changes = f"; changes noticed: {found['changes']:,}" if found["changes"] else ""
    print(f"held back lately: {held_back(found)}{changes}")
    for note in notes(found):
        print(f"{note.title}: {note.text}")
    print()
    first = next(iter(found["params"].values()))
    columns = [key for key in ("value", "candidate", "std", "min", "max", "effective_lr") if key in first]
    print_table(
        ("parameter", *columns, "unit", ""),
        (row for name, param in found["params"].items() for row in _rows(name, param, columns, full)),
    )


def _rows(name: str, param: dict[str, Any], columns: list[str], full: bool) -> Iterator[tuple[str, ...]]:
    """One for each element. A long array has three instead, with each column's least, middle and greatest."""
    cells, shape, unit = [param[key] for key in columns], param["shape"], param["unit"] or ""
    if full or math.prod(shape) <= _MOST_ELEMENTS:
        frozen = set(param["frozen_elements"])
        for index, numbers in enumerate(zip(*(np.broadcast_to(cell, shape).flat for cell in cells), strict=True)):
            state = "frozen" * (param["frozen"] or index in frozen)
            yield name + subscript(shape, index), *(number(each, 6) for each in numbers), unit, state
        return
    summaries = [cell if isinstance(cell, dict) else summary(np.ravel(cell)) for cell in cells]
    for key in ("min", "median", "max"):
        label = f"{name}, {key} of {math.prod(shape):,}"
        yield label, *(number(each[key], 6) for each in summaries), unit, _frozen(param)


@app.command(rich_help_panel=LOOK)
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


@app.command(rich_help_panel=LOOK)
def sets(as_json: AsJson = False, endpoint: Endpoint = None, key: KeyFile = None) -> None:
    """List the daemon's sets."""
    with connected(endpoint, key) as client:
        names = client.sets()
    if as_json:
        print_json(names)
    elif names:
        print("\n".join(names))
