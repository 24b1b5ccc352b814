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
class Job:
    urdf: Path
    log: Path
    output: Path
    validate: Path | None
    scales: Sequence[float]  # empty where the log has torques
    joints: Sequence[str] | None
    locked: dict[str, float]
    gravity: Sequence[float]
    payload_of: Path | None
    topic: str | None
    force: bool


def identify(job: Job) -> dict[str, Any]:
    """Returns what `--json` prints."""
    for name in (_VALUES, _CONFIG, _PLOT, _URDF, _URDF_WITH_MESHES):
        if os.path.lexists(job.output / name) and not job.force:
            raise already_there(job.output / name)
    urdf = Urdf(job.urdf)
    offered = Arm(urdf, joints=job.joints, locked=job.locked).joints
    recorded = _read(job, job.log, urdf, offered)
    present = job.joints or recorded.usual_joints()
    joints = [name for name in offered if name in present]
    if not joints:
        raise recorded.invalid("it has no positions of the arm's joints together with torques")
    locked = {name: recorded.usual_position(name) for name in urdf.movable if name not in joints} | job.locked
    new_arm = partial(Arm, urdf, job.payload_of, joints=joints, locked=locked, gravity=job.gravity)
    log = recorded.of(urdf, joints, job.scales or [1.0])
    if job.validate:
        taught, unseen = log, _read(job, job.validate, urdf, offered).of(urdf, joints, job.scales or [1.0])
    else:
        taught, unseen = learning.split(log)

    arm = new_arm()
    with learning.private_set(arm, log.rate_hz) as (client, opened):
        exposure = learning.learn(arm, opened, taught, log.rate_hz)
        values, status = opened.latest(), opened.status(full=True)
        models = {"before": arm.flat(arm.nominal), "after": arm.flat(values)}
        if not job.payload_of:
            models["urdf"] = nearest_possible(models["after"], exposure, learning.prior_stds(arm))
        trial = learning.try_on(new_arm(), unseen, models)
        job.output.mkdir(parents=True, exist_ok=True)
        export_values(client, learning.SET, job.output / _VALUES, force=job.force)

    files = [_VALUES, *_save(job, _writers(arm, log, trial, models.get("urdf")))]
    rms = {model: trial.rms_errors(model) for model in models}
    return {
        "joints": {
            name: {"unit": arm.torque_units[i], "rms_error": {model: rms[model][i] for model in models}}
            for i, name in enumerate(joints)
        },
        "locked": locked,
        "samples": {"learned": taught.times.size, "checked": unseen.times.size},
        "percent_error": {model: trial.percent_error(model) for model in models},
        "directions": {
            "all": models["after"].size,
            "visible": learning.directions_visible(arm),
            "identified": learning.directions_determined(arm, status["uncertainty"]),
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
        "files": [str(job.output / name) for name in files],
    }


def _read(job: Job, path: Path, urdf: Urdf, numbered: Sequence[str]) -> JointLog:
    path.stat()  # a missing file is then named as such, whatever its kind
    if is_bag(path):
        return read_bag(path, urdf.movable, job.topic)
    return read_csv(path, urdf.movable, numbered, bool(job.scales))


def _writers(arm: Arm, log: JointLog, trial: learning.Trial, possible: np.ndarray | None) -> dict[str, Callable]:
    config = {"sets": {learning.SET: arm.spec(min(float(f"{log.rate_hz:.2g}"), 1000.0))}}
    writers: dict[str, Callable] = {_CONFIG: partial(tomli_w.dump, config), _PLOT: partial(save_plot, arm, trial)}
    if possible is not None:
        robot = urdf_file.with_values(arm, possible)
        writers[_URDF] = partial(urdf_file.write, urdf_file.without_meshes(robot))
        if robot.find("link/*/geometry/mesh") is not None:
            writers[_URDF_WITH_MESHES] = partial(urdf_file.write, robot)
    return writers


def _save(job: Job, writers: dict[str, Callable]) -> list[str]:
    for name, write in writers.items():
        with whole_file(job.output / name, job.force) as file:
            write(file)
    return list(writers)
