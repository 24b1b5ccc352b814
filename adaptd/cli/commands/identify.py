"""`identify`."""

import math
import re
from pathlib import Path
from typing import Annotated, Any

import typer

from adaptd.cli.application import RUN, app
from adaptd.cli.extras import import_extra
from adaptd.cli.garbage import collect_rarely
from adaptd.cli.options import AsJson
from adaptd.cli.output import print_json
from adaptd.cli.signals import interrupt_on_termination
from adaptd.identify.logs.headings import name_list
from adaptd.identify.options import IdentifyOptions
from adaptd.identify.report import print_report
from adaptd.protocol.errors import Invalid, quoted

_PYTHON, _MJCF, _URDF = "a Python model", "an MJCF file", "a URDF"
_SIMULATED_PANEL, _ARM_PANEL = "For a Python model or an MJCF file", "For a URDF"
_LOG_PACKAGES = ("matplotlib", "pandas", "rosbags")
_RUNNERS = {  # the extra, the module, and the packages that only this kind of model needs
    _URDF: ("arm", "adaptd.identify.arm.run", "pinocchio"),
    _MJCF: ("identify,mujoco", "adaptd.identify.simulation.run", "mujoco"),
    _PYTHON: ("identify", "adaptd.identify.simulation.run"),
}
_HEAD_BYTES = 2**16


def _option(panel: str | None, help: str, *names: str, metavar: str | None = None) -> Any:
    return typer.Option(*names, metavar=metavar, help=help, rich_help_panel=panel)


@app.command(rich_help_panel=RUN)
def identify(
    model: Annotated[str, typer.Argument(help="FILE.py:NAME, a MuJoCo model's MJCF file, or an arm's URDF.")],
    log: Annotated[Path, typer.Argument(help="A CSV file or a ROS bag.")],
    columns: Annotated[
        str | None, _option(None, "Name a CSV file's columns: in order, or some as NAME=HEADING.", metavar="A,B,...")
    ] = None,
    start: Annotated[str | None, _option(None, "Leave out LOG's first seconds.", "--from", metavar="SECONDS")] = None,
    stop: Annotated[
        str | None, _option(None, "Leave out what is later than this after LOG's start.", "--to", metavar="SECONDS")
    ] = None,
    validate: Annotated[
        Path | None, typer.Option(help="Check on this log; by default on the last fifth of LOG's motion.")
    ] = None,
    output: Annotated[
        Path | None, typer.Option("--output", "-o", help="The results' folder; by default ./identified or ./payload.")
    ] = None,
    force: Annotated[bool, typer.Option("--force", help="Replace results that exist.")] = False,
    as_json: AsJson = False,
    inputs: Annotated[
        str | None, _option(_SIMULATED_PANEL, "The log's signals that drive the model, in order.", metavar="A,B,...")
    ] = None,
    outputs: Annotated[
        str | None, _option(_SIMULATED_PANEL, "Those that it must match; empty if not measured.", metavar="A,B,...")
    ] = None,
    params: Annotated[
        str | None, _option(_SIMULATED_PANEL, "What to learn of an MJCF file.", metavar="NAME[=MIN:MAX],...")
    ] = None,
    scale: Annotated[
        str | None, _option(_ARM_PANEL, "Each joint's torque for a unit of its logged current.", metavar="A,B,...")
    ] = None,
    trust_scale: Annotated[
        bool, _option(_ARM_PANEL, "Go on although the efforts are far from the URDF's torques.", "--trust-scale")
    ] = False,
    payload_of: Annotated[
        Path | None, _option(_ARM_PANEL, "Learn only a payload, on the arm of this values.json.")
    ] = None,
    joints: Annotated[
        str | None, _option(_ARM_PANEL, "The joints to model; by default all but a gripper.", metavar="A,B,...")
    ] = None,
    lock: Annotated[
        list[str] | None, _option(_ARM_PANEL, "Where a joint stands that is not in the log.", metavar="JOINT=POSITION")
    ] = None,
    gravity: Annotated[
        str | None, _option(_ARM_PANEL, "m/s², in the frame of the URDF's root; by default 0,0,-9.81.", metavar="X,Y,Z")
    ] = None,
    topic: Annotated[str | None, _option(_ARM_PANEL, "The bag's topic, where it has several.")] = None,
) -> None:
    """Learn a model's values from a log, and check them on a part that was held out.

    It needs no running daemon, and touches none.
    """
    in_python = re.fullmatch(r"(.*\.py)(?::(.*))?", model)
    path = Path(in_python[1] if in_python else model)
    kind = _PYTHON if in_python else _xml_kind(path)
    for_arms: dict[str, Any] = {
        "--scale": scale,
        "--trust-scale": trust_scale,
        "--payload-of": payload_of,
        "--joints": joints,
    }
    for_arms |= {"--lock": lock, "--gravity": gravity, "--topic": topic}
    unused = {"--inputs": inputs, "--outputs": outputs} if kind == _URDF else for_arms
    for option, given in {**unused, "--params": kind != _MJCF and params}.items():
        if given:
            raise Invalid(f"{option} does not apply to {kind}, which {path} is")
    if 0.0 in (scales := _numbers(scale, "--scale")):
        raise Invalid("--scale cannot be 0")
    locks = (text.rpartition("=") for text in lock or ())
    options = IdentifyOptions(
        model=path,
        log=log,
        output=output or Path("payload" if payload_of else "identified"),
        validate=validate,
        columns=name_list(columns),
        start_s=-math.inf if start is None else _number(start, "--from"),
        stop_s=math.inf if stop is None else _number(stop, "--to"),
        force=force,
        model_name=(in_python and in_python[2]) or "",
        inputs=name_list(inputs),
        outputs=name_list(outputs),
        params=name_list(params),
        scales=scales,
        trusts_scale=trust_scale,
        joints=_words(joints) or None,
        locked={name: _number(at, "--lock JOINT=POSITION") for name, _, at in locks},
        gravity=_numbers(gravity or "0,0,-9.81", "--gravity"),
        payload_of=payload_of,
        topic=topic,
    )
    from threadpoolctl import threadpool_limits

    from adaptd.identify.plotter import Plotter

    collect_rarely()
    with Plotter() as plot:  # first, so that it imports Matplotlib while this process imports the rest
        run = import_extra(*_RUNNERS[kind], *_LOG_PACKAGES)
        interrupt_on_termination()
        with threadpool_limits(1, "blas"):  # on a busy machine, its threads make the small products ten times slower
            found = run.identify(options, plot)
    print_json(found) if as_json else print_report(found)


def _xml_kind(path: Path) -> str:
    """By the first tag, since both may end in .xml."""
    with path.open("rb") as file:
        head = file.read(_HEAD_BYTES)
    if b"<" not in head[:1000]:
        raise Invalid(f"{path} is no URDF, MJCF file or FILE.py:NAME; give the model first, and then the log")
    first = re.search(rb"<(\w+)", re.sub(rb"<!--.*?(-->|$)", b"", head, flags=re.DOTALL))
    return _MJCF if first and first[1] == b"mujoco" else _URDF


def _words(text: str | None) -> list[str]:
    return (text or "").replace(",", " ").split()


def _numbers(text: str | None, option: str) -> list[float]:
    return [_number(word, option) for word in _words(text)]


def _number(word: str, option: str) -> float:
    try:
        if math.isfinite(number := float(word)):
            return number
    except ValueError:
        pass
    raise Invalid(f"{option} needs a finite number, not {quoted(word)}")
