"""`identify`."""

import math
from pathlib import Path
from typing import Annotated, Any

import numpy as np
import typer

from adaptd.cli.application import RUN, app
from adaptd.cli.extras import import_extra
from adaptd.cli.options import AsJson
from adaptd.cli.output import print_json
from adaptd.cli.signals import interrupt_on_termination
from adaptd.display.text import print_table
from adaptd.display.values import short
from adaptd.identify.logs.headings import name_list
from adaptd.identify.options import IdentifyOptions
from adaptd.protocol.errors import Invalid, listing, printable, quoted

_MODELS = {"before": "before", "after": "after", "urdf": "new URDF"}


@app.command(rich_help_panel=RUN)
def identify(
    urdf: Annotated[Path, typer.Argument(metavar="ROBOT.urdf", help="The arm, with rough inertias.")],
    log: Annotated[Path, typer.Argument(help="A ROS bag of JointState, or a CSV file.")],
    scale: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="Each joint's torque for a unit of its logged current.")
    ] = None,
    trust_scale: Annotated[
        bool, typer.Option("--trust-scale", help="Go on although the efforts are far from the URDF's torques.")
    ] = False,
    columns: Annotated[
        str | None,
        typer.Option(metavar="A,B,...", help="Name a CSV file's columns: in order, or some as NAME=HEADING."),
    ] = None,
    validate: Annotated[
        Path | None, typer.Option(help="Check on this log; by default on the last fifth of LOG's motion.")
    ] = None,
    payload_of: Annotated[
        Path | None, typer.Option(help="Learn only a payload, on the arm of this values.json.")
    ] = None,
    joints: Annotated[
        str | None, typer.Option(metavar="A,B,...", help="The joints to model; by default those in the log.")
    ] = None,
    lock: Annotated[
        list[str] | None, typer.Option(metavar="JOINT=POSITION", help="The position of a joint that is not in the log.")
    ] = None,
    gravity: Annotated[str, typer.Option(metavar="X,Y,Z", help="m/s², in the frame of the URDF's root.")] = "0,0,-9.81",
    topic: Annotated[str | None, typer.Option(help="The bag's topic, where it has several.")] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The results' folder; by default ./identified or ./payload.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace results that exist.")] = False,
    as_json: AsJson = False,
) -> None:
    """Learn an arm's inertias and friction, or its payload, from a log of its joint states.

    It needs no running daemon, and touches none.
    """
    scales = [_number(word, "--scale") for word in _words(scale)]
    if 0.0 in scales:
        raise Invalid("--scale cannot be 0")
    locked = {
        name: _number(at, "--lock JOINT=POSITION") for name, _, at in (text.rpartition("=") for text in lock or ())
    }
    down = [_number(word, "--gravity") for word in _words(gravity)]
    run = import_extra("arm", "adaptd.identify.arm.run", "pinocchio", "rosbags", "matplotlib", "pandas")
    interrupt_on_termination()
    options = IdentifyOptions(
        model=str(urdf),
        log=log,
        output=output or Path("payload" if payload_of else "identified"),
        validate=validate,
        columns=name_list(columns),
        force=force,
        scales=scales,
        trusts_scale=trust_scale,
        joints=_words(joints) or None,
        locked=locked,
        gravity=down,
        payload_of=payload_of,
        topic=topic,
    )
    found = run.identify(options)
    print_json(found) if as_json else _print_report(found)


def _words(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


def _number(word: str, option: str) -> float:
    try:
        if math.isfinite(number := float(word)):
            return number
    except ValueError:
        pass
    raise Invalid(f"{option} needs a finite number, not {quoted(word)}")


def _print_report(found: dict[str, Any]) -> None:
    unidentified = [name.partition("[")[0] for name in found["unidentified"]]
    rows = []
    for name, param in found["params"].items():
        size, unknown = np.size(param["value"]), unidentified.count(name)
        if unknown < size and name not in found["unidentified"]:
            which = f"{size - unknown} of {size}" if unknown else "all" if size > 1 else "yes"
            figures = (param["before"], param["value"], np.max(param["std"]))
            rows.append([name, *(short(np.round(figure, 3)) for figure in figures), param["unit"], which])
    print_table(["identified", "before", "after", "std", "unit", "elements"], rows)
    if left := [name for name in found["params"] if name not in {row[0] for row in rows}]:
        print(f"\nNot identified on their own: {', '.join(left)}")
    every, visible, identified = found["directions"].values()
    print(f"\nThe log identifies {identified} independent combinations of the {every} numbers.", end=" ")
    print(f"Richer motion could show {max(visible - identified, 0)} more, and no motion can show {every - visible}.")
    for name, position in found["locked"].items():
        how = "moves, but was taken" if name in found["moving"] else "was left out, and taken"
        print(f"{printable(name)} {how} to stand at {position:g}.")

    samples, models = found["samples"], list(found["percent_error"])
    print(f"\nLearned from {samples['learned']:,} samples. Error (RMS) on {samples['checked']:,} that were held out:")
    rows = [
        [name, *("no data" if math.isnan(e) else f"{e:.3g} {joint['unit']}" for e in joint["rms_error"].values())]
        for name, joint in found["outputs"].items()
    ]
    rows.append(["all, of the torque", *(f"{error:.2f}%" for error in found["percent_error"].values())])
    print_table(["joint", *(_MODELS[model] for model in models)], rows)
    if found["worse"]:
        print(f"\nThe fit makes {listing(found['worse'])} worse. A cable, a spring or a coupled wrist can cause that.")
    print(f"\nSaved {', '.join(found['files'])}")
