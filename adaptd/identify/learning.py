"""Learns from one part of a log as a live set would, and judges the result on another."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

import adaptd
from adaptd.identify.log import JointLog
from adaptd.identify.possible import RowProducts
from adaptd.models.arm import Arm, Rows

SET = "arm"
_LEARNED_SHARE = 0.8
_LEAST_SLIDING_S = 1.0
_ENOUGH_HZ = 100  # rows are filtered at 5 Hz, so more of them add only time
_RANK_TOLERANCE = 1e-9
_DETERMINED = 0.25  # a combination counts as identified once its variance is below this share of the prior's


class Validation(NamedTuple):
    """Filtered torques on data that was not learned from, each (samples, joints)."""

    times: np.ndarray
    measured: np.ndarray
    predicted: dict[str, np.ndarray]
    sliding: np.ndarray

    def percent_error(self, model: str) -> float:
        """The norm of the error over that of the torque, for all joints while they slide."""
        errors = (self.predicted[model] - self.measured)[self.sliding]
        return float(100 * np.linalg.norm(errors) / np.linalg.norm(self.measured[self.sliding]))

    def rms_errors(self, model: str) -> np.ndarray:
        """For each joint while it slides, or NaN if it never did."""
        squares = np.square(self.predicted[model] - self.measured) * self.sliding
        return np.sqrt(squares.sum(axis=0) / np.where(self.sliding.any(axis=0), self.sliding.sum(axis=0), np.nan))


def split(log: JointLog) -> tuple[JointLog, JointLog]:
    """The parts to learn from and to check on. It cuts by the joints' travel, so that neither is only a rest."""
    stride = max(1, round(log.rate_hz / 4))  # between every two samples, an encoder's noise would count as travel
    travel = np.abs(log.part(slice(None, None, stride)).moves()).sum(axis=1).cumsum()
    cut = stride * int(np.searchsorted(travel, _LEARNED_SHARE * travel[-1])) if travel.size else 0
    return log.part(slice(cut)), log.part(slice(cut, None))


def rows_of(arm: Arm, log: JointLog, log_hz: float) -> Iterator[tuple[float, Rows]]:
    """The rows and their times. A fast log gives only 100 to 200 a second, though every sample is filtered.

    `log_hz` is the rate of the whole recording, since a part of it may be too short to have one.
    """
    arm.thin_out(_stride(log_hz))
    return ((sample[0], rows) for sample in log if (rows := arm.rows(*sample)))


def _stride(log_hz: float) -> int:
    return max(1, int(log_hz / _ENOUGH_HZ + 0.05))  # a rate that is measured a little low counts in full


@contextmanager
def private_set(arm: Arm, log_hz: float) -> Iterator[tuple[adaptd.Client, adaptd.OpenedSet]]:
    """The arm's set for learning from a log, in a daemon that saves nothing and whose time is the log's."""
    spec = {**arm.spec(log_hz / _stride(log_hz)), "clock": "steps"}
    with adaptd.Daemon({"sets": {SET: spec}}) as daemon, adaptd.connect(daemon.endpoint, timeout=60.0) as client:
        yield client, client.open(SET)


def learn(arm: Arm, opened: adaptd.OpenedSet, log: JointLog, log_hz: float) -> RowProducts:
    """Feeds the log to the arm's set. `arm` must not have had any samples yet."""
    rate_hz = log_hz / _stride(log_hz)
    row_products = RowProducts(len(arm.joints), prior_stds(arm).size, rate_hz)
    for _, rows in rows_of(arm, log, log_hz):
        opened.fit(*rows)
        row_products.add(rows)
    if row_products.counts.max() < _LEAST_SLIDING_S * rate_hz:
        raise log.invalid("the arm hardly moves in it; record some seconds of motion, with every joint's torque")
    return row_products


def validate(arm: Arm, log: JointLog, log_hz: float, models: Mapping[str, np.ndarray]) -> Validation:
    """Predicts the log's torques with each of `models`, as flat values. `arm` must not have had any samples yet."""
    values, count = np.column_stack(list(models.values())), 0
    times, table = np.empty(log.times.size), np.empty((log.times.size, len(arm.joints), 2 + len(models)))
    for t, rows in rows_of(arm, log, log_hz):
        known = arm.known_torque
        times[count], table[count, :, 0], table[count, :, 1] = t, rows.weights, rows.target + known
        table[count, :, 2:] = rows.regressor @ values + known[:, None]
        count += 1
    weights, measured, *predicted = table[:count].transpose(2, 0, 1)
    if not (weights * measured).any():
        raise log.invalid("the part that is to check the result has no motion with a torque; record for longer")
    return Validation(times[:count], measured, dict(zip(models, predicted, strict=True)), weights > 0)


def prior_stds(arm: Arm) -> np.ndarray:
    params = arm.spec(1.0)["params"]
    return arm.flat({name: np.full(np.shape(param["init"]), param["std"]) for name, param in params.items()})


def visible_directions(arm: Arm) -> np.ndarray:
    """Orthonormal rows, in units of the prior's stds, that span the combinations which any motion can show."""
    stds = prior_stds(arm)
    motions = np.random.default_rng(0).uniform(-2, 2, (2 * stds.size, 3, len(arm.joints)))
    regressors = np.vstack([arm.regressor(*motion) for motion in motions]) * stds
    _, strengths, directions = np.linalg.svd(regressors, full_matrices=False)
    return directions[strengths > _RANK_TOLERANCE * strengths[0]]


def count_determined(arm: Arm, directions: np.ndarray, uncertainty: Mapping[str, Any]) -> int:
    """How many independent combinations within `directions` the data has decided, rather than the prior."""
    scaled = directions * (arm.flat(uncertainty["std"]) / prior_stds(arm))
    return int(np.sum(np.linalg.eigvalsh(scaled @ uncertainty["correlation"] @ scaled.T) < _DETERMINED))
