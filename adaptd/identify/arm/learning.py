"""Learns from one part of a log as a live set would, and judges the result on another."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

import adaptd
from adaptd.identify.arm.joint_log import JointLog
from adaptd.identify.comparison import Comparison
from adaptd.identify.logs.joint_columns import POSITION
from adaptd.identify.motion import LEARNED_SHARE, reached_at
from adaptd.models.arm import Arm, ArmObserver, Rows
from adaptd.models.priors import flat_stds

SET = "arm"
_RANK_TOLERANCE = 1e-9
_DETERMINED = 0.25  # a combination counts as identified once its variance is below this share of the prior's


def split(log: JointLog) -> tuple[JointLog, JointLog]:
    """The parts to learn from and to check on. It cuts by the joints' travel, so that neither is only a rest."""
    cut = int(reached_at(np.unwrap(log.states[:, POSITION], axis=0), LEARNED_SHARE))
    return log.part(slice(cut)), log.part(slice(cut, None))


def rows_of(observer: ArmObserver, log: JointLog) -> Iterator[tuple[float, Rows]]:
    return ((t, rows) for t, state in log if (rows := observer.step(t, state)))


@contextmanager
def private_set(arm: Arm, rate_hz: float) -> Iterator[tuple[adaptd.Client, adaptd.OpenedSet]]:
    """The arm's set for learning from a log, in a daemon that saves nothing and whose time is the log's."""
    spec = {**arm.spec(rate_hz), "clock": "steps"}
    with adaptd.Daemon({"sets": {SET: spec}}) as daemon, adaptd.connect(daemon.endpoint, timeout=60.0) as client:
        yield client, client.open(SET)


def compare(arm: Arm, log: JointLog, models: Mapping[str, np.ndarray]) -> Comparison:
    """The log's filtered torques, and those of each of `models`, as flat values. Only sliding joints count."""
    observer, values, count = arm.observer(), np.column_stack(list(models.values())), 0
    times, table = np.empty(log.times.size), np.empty((log.times.size, len(arm.joints), 2 + len(models)))
    for t, rows in rows_of(observer, log):
        known = observer.known_torque
        times[count], table[count, :, 0], table[count, :, 1] = t, rows.weights, rows.target + known
        table[count, :, 2:] = rows.regressor @ values + known[:, None]
        count += 1
    weights, measured, *predicted = table[:count].transpose(2, 0, 1)
    if not (weights * measured).any():
        raise log.invalid("the part that is to check the result has no motion with a torque; record for longer")
    return Comparison(
        names=arm.joints,
        units=arm.torque_units,
        times=times[:count],
        measured=measured,
        predicted=dict(zip(models, predicted, strict=True)),
        counted=weights > 0,
        sizes=np.ones(len(arm.joints)),
        mean_squares=np.sum(weights * measured**2, axis=0) / np.maximum(weights.sum(axis=0), 1),
    )


def visible_directions(arm: Arm) -> np.ndarray:
    """Orthonormal rows, in units of the prior's stds, that span the combinations which any motion can show."""
    stds = flat_stds(arm.params)
    motions = np.random.default_rng(0).uniform(-2, 2, (2 * stds.size, 3, len(arm.joints)))
    regressors = np.vstack([arm.regressor(*motion) for motion in motions]) * stds
    _, strengths, directions = np.linalg.svd(regressors, full_matrices=False)
    return directions[strengths > _RANK_TOLERANCE * strengths[0]]


def count_determined(arm: Arm, directions: np.ndarray, uncertainty: Mapping[str, Any]) -> int:
    """How many independent combinations within `directions` the data has decided, rather than the prior."""
    scaled = directions * (arm.flat(uncertainty["std"]) / flat_stds(arm.params))
    return int(np.sum(np.linalg.eigvalsh(scaled @ uncertainty["correlation"] @ scaled.T) < _DETERMINED))
