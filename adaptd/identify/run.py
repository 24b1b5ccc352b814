"""`adaptd identify`, from the files that it reads to those that it writes."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from adaptd.client.transfer import export_values
from adaptd.client.transfer.whole_file import already_there, whole_file
from adaptd.identify import learning, urdf_file
from adaptd.identify.bag_file import is_bag, read_bag
from adaptd.identify.csv_file import read_csv
from adaptd.identify.log import JointLog
from adaptd.identify.plot import save_plot
from adaptd.identify.possible import nearest_possible
from adaptd.models import Arm
from adaptd.models.urdf import Urdf

_VALUES, _CONFIG, _PLOT = "values.json", "set.toml", "torques.png"
_URDF, _URDF_WITH_MESHES = "identified.urdf", "identified-with-meshes.urdf"


@dataclass(frozen=True)
class IdentifyOptions:
    urdf: Path
    log: Path
    output: Path
    validate: Path | None
    scales: Sequence[float]  # each joint's torque for a unit of logged current; empty where the log has torques
    joints: Sequence[str] | None
    locked: dict[str, float]
    gravity: Sequence[float]
    payload_of: Path | None
    topic: str | None
    force: bool


def identify(options: IdentifyOptions) -> dict[str, Any]:
    """Returns what `--json` prints."""
    for name in (_VALUES, _CONFIG, _PLOT, _URDF, _URDF_WITH_MESHES):
        if os.path.lexists(options.output / name) and not options.force:
            raise already_there(options.output / name)
    urdf = Urdf(options.urdf)
    offered = Arm(urdf, joints=options.joints, locked=options.locked).joints
    recorded = _read(options, options.log, urdf, offered)
    present = options.joints or recorded.usual_joints()
    joints = [name for name in offered if name in present]
    if not joints:
        raise recorded.invalid("it has no positions of the arm's joints together with torques")
    locked = {name: recorded.usual_position(name) for name in urdf.movable if name not in joints} | options.locked
    new_arm = partial(Arm, urdf, options.payload_of, joints=joints, locked=locked, gravity=options.gravity)
    log = recorded.of(urdf, joints, options.scales or [1.0])
    if options.validate:
        learned_from, unseen = (
            log,
            _read(options, options.validate, urdf, offered).of(urdf, joints, options.scales or [1.0]),
        )
    else:
        learned_from, unseen = learning.split(log)

    arm = new_arm()
    with learning.private_set(arm, log.rate_hz) as (client, opened):
        row_products = learning.learn(arm, opened, learned_from, log.rate_hz)
        values, status = opened.latest(), opened.status(full=True)
        models = {"before": arm.flat(arm.nominal), "after": arm.flat(values)}
        if not options.payload_of:
            models["urdf"] = nearest_possible(models["after"], row_products, learning.prior_stds(arm))
        validation = learning.validate(new_arm(), unseen, (unseen if options.validate else log).rate_hz, models)
        options.output.mkdir(parents=True, exist_ok=True)
        export_values(client, learning.SET, options.output / _VALUES, force=options.force)

    files = [_VALUES, *_save(options, _writers(arm, log, validation, models.get("urdf")))]
    visible = learning.visible_directions(arm)
    rms = {model: validation.rms_errors(model) for model in models}
    return {
        "joints": {
            name: {"unit": arm.torque_units[i], "rms_error": {model: rms[model][i] for model in models}}
            for i, name in enumerate(joints)
        },
        "locked": locked,
        "samples": {"learned": learned_from.times.size, "checked": unseen.times.size},
        "percent_error": {model: validation.percent_error(model) for model in models},
        "directions": {
            "all": models["after"].size,
            "visible": len(visible),
            "identified": learning.count_determined(arm, visible, status["uncertainty"]),
        },
        "params": {
            name: {
                "before": param["init"],
                "value": values[name],
                "std": status["uncertainty"]["std"][name],
                "unit": param["unit"],
            }
            for name, param in arm.spec(1.0)["params"].items()
        },
        "unidentified": status["unidentified"],
        "files": [str(options.output / name) for name in files],
    }


def _read(options: IdentifyOptions, path: Path, urdf: Urdf, numbered: Sequence[str]) -> JointLog:
    path.stat()  # raises for a missing file, which the bag's reader would report as damaged
    if is_bag(path):
        return read_bag(path, urdf.movable, options.topic)
    return read_csv(path, urdf.movable, numbered, bool(options.scales))


def _writers(
    arm: Arm, log: JointLog, validation: learning.Validation, possible: np.ndarray | None
) -> dict[str, Callable]:
    config = {"sets": {learning.SET: arm.spec(min(float(f"{log.rate_hz:.2g}"), 1000.0))}}
    writers: dict[str, Callable] = {_CONFIG: partial(tomli_w.dump, config), _PLOT: partial(save_plot, arm, validation)}
    if possible is not None:
        robot = urdf_file.with_values(arm, possible)
        writers[_URDF] = partial(urdf_file.write, urdf_file.without_meshes(robot))
        if robot.find("link/*/geometry/mesh") is not None:
            writers[_URDF_WITH_MESHES] = partial(urdf_file.write, robot)
    return writers


def _save(options: IdentifyOptions, writers: dict[str, Callable]) -> list[str]:
    for name, write in writers.items():
        with whole_file(options.output / name, options.force) as file:
            write(file)
    return list(writers)
