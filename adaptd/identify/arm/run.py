"""`adaptd identify` for a URDF, from the files that it reads to those that it writes."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np

from adaptd.identify import results
from adaptd.identify.arm import left_out, scoring, urdf_file
from adaptd.identify.arm.efforts import LEAST_S, effort_fault
from adaptd.identify.arm.fit import Fit, fit
from adaptd.identify.arm.joint_files import read_bag, read_csv
from adaptd.identify.arm.joint_log import JointLog
from adaptd.identify.arm.log_rows import LogRows
from adaptd.identify.arm.possible import nearest_possible
from adaptd.identify.comparison import Comparison
from adaptd.identify.logs.bag_paths import is_bag
from adaptd.identify.logs.joint_columns import POSITION
from adaptd.identify.motion import LEARNED_SHARE, reached_at
from adaptd.identify.options import IdentifyOptions, since_start
from adaptd.identify.plotter import Plotter
from adaptd.models.arm import Arm
from adaptd.models.priors import flat_stds
from adaptd.models.urdf import Urdf
from adaptd.protocol.errors import Invalid
from adaptd.protocol.layout import Layout

_SET = "arm"
_PLOT, _URDF, _URDF_WITH_MESHES = "torques.png", "identified.urdf", "identified-with-meshes.urdf"
_TITLE = "Torques on data that was not learned from, predicted while each joint moves"


def identify(options: IdentifyOptions, plot: Plotter) -> dict[str, Any]:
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
    arm, whole_arm = (
        Arm(urdf, known, joints=joints, locked=locked, gravity=options.gravity) for known in (options.payload_of, None)
    )

    log = logs[0].averaged()
    rows = LogRows.of(arm, log)
    _check_efforts(options, log, whole_arm, LogRows.of(whole_arm, log) if options.payload_of else rows)
    if options.validate:
        first, unseen, checked = rows, LogRows.of(arm, logs[1].averaged()), logs[1].times.size
    else:
        cut, size = int(reached_at(np.unwrap(log.states[:, POSITION], axis=0), LEARNED_SHARE)), log.times.size
        first, unseen = rows.between(0, cut), rows.between(cut, size)
        checked = round(logs[0].times.size * (size - cut) / size)
    found, models = _learn(arm, first)
    comparison = _checked_comparison(arm, logs[-1], unseen, models)
    plot.draw(comparison, _TITLE)
    if not options.validate:
        found, models = _learn(arm, rows)

    layout = Layout((name, np.shape(param["init"]), None) for name, param in arm.params.items())
    values, stds = layout.split(found.values), layout.split(found.stds)
    directions = scoring.count_directions(arm, found.covariance)
    writers: results.Writers = {
        results.VALUES: results.values_writer(_SET, arm.params, values, stds, found.correlation),
        results.CONFIG: results.config_writer(_SET, arm.params, logs[0].rate_hz),
        _PLOT: plot.write,
        **_urdf_writers(options, arm, models.get("urdf")),
    }
    return {
        **comparison.report(),
        "locked": held,
        "moving": list(moving),
        "samples": {"learned": logs[0].times.size, "checked": checked},
        "directions": directions,
        "params": results.params_report(arm.params, values, stds),
        "unidentified": layout.element_names(found.unidentified),
        "files": results.save(options, writers),
    }


def _learn(arm: Arm, rows: LogRows) -> tuple[Fit, dict[str, np.ndarray]]:
    """The fit, and the flat values of each model that the report compares."""
    found = fit(arm, rows)
    models = {"before": arm.flat(arm.nominal), "after": found.values}
    if not arm.payload_link:
        products = rows._replace(weights=found.weights).products()
        models["urdf"] = nearest_possible(found.values, products, flat_stds(arm.params))
    return found, models


def _checked_comparison(arm: Arm, log: JointLog, unseen: LogRows, models: dict[str, np.ndarray]) -> Comparison:
    comparison = scoring.compare(arm, unseen, models)
    if not comparison.mean_squares.any():
        raise log.invalid("the part that is to check the result has no motion with a torque; record for longer")
    # An empty hand is a right answer too, so a payload need not lower the error.
    start = "an empty hand" if arm.payload_link else "the URDF"
    if fault := comparison.errors().fault(start, must_improve=not arm.payload_link):
        way_out = "check that the URDF, --gravity and --scale are this arm's, and that it touches nothing"
        raise log.invalid(f"{fault}. Nothing was saved; {way_out}")
    return comparison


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


def _check_efforts(options: IdentifyOptions, log: JointLog, whole_arm: Arm, rows: LogRows) -> None:
    if (products := rows.products()).seconds.max() < LEAST_S:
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
