"""`adaptd identify` for a URDF, from the files that it reads to those that it writes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from adaptd.client.transfer import export_values
from adaptd.identify import results
from adaptd.identify.arm import learning, left_out, urdf_file
from adaptd.identify.arm.efforts import LEAST_S, effort_fault
from adaptd.identify.arm.joint_files import read_bag, read_csv
from adaptd.identify.arm.joint_log import JointLog
from adaptd.identify.arm.possible import nearest_possible
from adaptd.identify.arm.row_products import RowProducts
from adaptd.identify.logs.bag_file import is_bag
from adaptd.identify.options import IdentifyOptions, since_start
from adaptd.identify.plot import save_plot
from adaptd.models.arm import Arm
from adaptd.models.priors import flat_stds
from adaptd.models.urdf import Urdf
from adaptd.protocol.errors import Invalid

_PLOT, _URDF, _URDF_WITH_MESHES = "torques.png", "identified.urdf", "identified-with-meshes.urdf"
_TITLE = "Torques on data that was not learned from, predicted while each joint moves"


def identify(options: IdentifyOptions) -> dict[str, Any]:
    """Returns what `--json` prints."""
    results.check_free(options, (_PLOT, _URDF, _URDF_WITH_MESHES))
    urdf = Urdf(options.model)
    offered = Arm(urdf, joints=options.joints, locked=options.locked).joints
    recorded = [_read(options, path, urdf, offered) for path in (options.log, options.validate) if path]
    joints = options.joints or left_out.modelled(urdf, recorded[0], offered)
    locked = left_out.positions(urdf, recorded[0], joints, options.locked)
    held = urdf.held(joints, locked)
    moving = {name: None for each in recorded for name in left_out.moving(urdf, each, joints, held)}
    logs = [each.of(urdf, joints, options.scales or [1.0]) for each in recorded]
    log = logs[0].averaged()
    first, unseen = (log, logs[1].averaged()) if options.validate else learning.split(log)
    checked = logs[1].times.size if options.validate else round(logs[0].times.size * unseen.times.size / log.times.size)

    arm, whole_arm = (
        Arm(urdf, known, joints=joints, locked=locked, gravity=options.gravity) for known in (options.payload_of, None)
    )
    observer, whole_observer = arm.observer(), whole_arm.observer()
    products = RowProducts(len(joints), flat_stds(whole_arm.params).size)
    with learning.private_set(arm, log.rate_hz) as (client, opened):

        def learn(part: JointLog) -> dict[str, np.ndarray]:
            """Returns flat values by model."""
            for t, rows in learning.rows_of(observer, part):
                opened.fit(*rows)
                if not options.payload_of:
                    products.add(t, rows)
            for t, rows in learning.rows_of(whole_observer, part) if options.payload_of else ():
                products.add(t, rows)
            _check_efforts(options, part, whole_arm, products)
            models = {"before": arm.flat(arm.nominal), "after": arm.flat(opened.latest())}
            if not options.payload_of:
                models["urdf"] = nearest_possible(models["after"], products, flat_stds(arm.params))
            return models

        models = learn(first)
        comparison = learning.compare(arm, unseen, models)
        # An empty hand is a right answer too, so a payload need not lower the error.
        start = "an empty hand" if options.payload_of else "the URDF"
        if fault := comparison.errors().fault(start, must_improve=not options.payload_of):
            way_out = "check that the URDF, --gravity and --scale are this arm's, and that it touches nothing"
            raise unseen.invalid(f"{fault}. Nothing was saved; {way_out}")
        if not options.validate:
            models = learn(unseen)
        values, status = opened.latest(), opened.status(full=True)
        options.output.mkdir(parents=True, exist_ok=True)
        export_values(client, learning.SET, options.output / results.VALUES, force=options.force)

    writers: results.Writers = {
        results.CONFIG: results.config_writer(learning.SET, arm.params, logs[0].rate_hz),
        _PLOT: partial(save_plot, comparison, _TITLE),
        **_urdf_writers(options, arm, models.get("urdf")),
    }
    files = results.save(options, writers)
    visible, uncertainty = learning.visible_directions(arm), status["uncertainty"]
    return {
        **comparison.report(),
        "locked": held,
        "moving": list(moving),
        "samples": {"learned": logs[0].times.size, "checked": checked},
        "directions": {
            "all": models["after"].size,
            "visible": len(visible),
            "identified": learning.count_determined(arm, visible, uncertainty),
        },
        "params": results.params_report(arm.params, values, uncertainty["std"]),
        "unidentified": status["unidentified"],
        "files": [str(options.output / results.VALUES), *files],
    }


def _read(options: IdentifyOptions, path: Path, urdf: Urdf, numbered: Sequence[str]) -> JointLog:
    if is_bag(path):
        log = read_bag(path, urdf.movable, options.topic)
    else:
        log = read_csv(path, urdf.movable, numbered, bool(options.scales), options.columns)
    log = replace(log, times=since_start(log.times))
    try:
        return log.part(options.chosen(log.times)) if path is options.log else log
    except Invalid as error:
        raise log.invalid(str(error)) from None


def _check_efforts(options: IdentifyOptions, log: JointLog, whole_arm: Arm, products: RowProducts) -> None:
    if products.seconds.max() < LEAST_S:
        raise log.invalid("the arm hardly moves in it; record some seconds of motion, with every joint's torque")
    if not options.trusts_scale and (fault := effort_fault(whole_arm, products, options.scales or [1.0], "--scale={}")):
        raise log.invalid(
            f"{fault}. If the efforts are right, check --gravity and the URDF's masses, or add --trust-scale"
        )


def _urdf_writers(options: IdentifyOptions, arm: Arm, possible: np.ndarray | None) -> results.Writers:
    if possible is None:
        return {}
    robot = urdf_file.moved(urdf_file.with_values(arm, possible), options.model.parent, options.output)
    writers = {_URDF: partial(urdf_file.write, urdf_file.without_meshes(robot))}
    if robot.find("link/*/geometry/mesh") is not None:
        writers[_URDF_WITH_MESHES] = partial(urdf_file.write, robot)
    return writers
