"""Learns from one part of a log as a live set would, and judges the result on another."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

import adaptd
from adaptd.identify.log import JointLog
from adaptd.identify.possible import Exposure
from adaptd.models import Arm

SET = "arm"
_LEARNED_SHARE = 0.8
_LEAST_SLIDING_S = 1.0
_MOST_HZ = 10_000
_RANK_TOLERANCE = 1e-9
_DETERMINED = 0.25  # of the prior's variance


class Trial(NamedTuple):
    """Filtered torques on data that was not learned from, each (samples, joints)."""

    times: np.ndarray
    measured: np.ndarray
    predicted: dict[str, np.ndarray]
    sliding: np.ndarray

    def percent_error(self, model: str) -> float:
        """Over all joints while they slide."""
        errors = (self.predicted[model] - self.measured)[self.sliding]
        return float(100 * np.linalg.norm(errors) / np.linalg.norm(self.measured[self.sliding]))

    def rms_errors(self, model: str) -> np.ndarray:
        """NaN for a joint that never slid."""
        squares = np.square(self.predicted[model] - self.measured) * self.sliding
        return np.sqrt(squares.sum(axis=0) / np.where(self.sliding.any(axis=0), self.sliding.sum(axis=0), np.nan))


def split(log: JointLog) -> tuple[JointLog, JointLog]:
    """By travel rather than time, so that neither part is only a rest."""
    stride = max(1, round(log.rate_hz / 4))  # so that an encoder's noise adds little
    travel = np.abs(log.part(slice(None, None, stride)).moves()).sum(axis=1).cumsum()
    cut = stride * int(np.searchsorted(travel, _LEARNED_SHARE * travel[-1])) if travel.size else 0
    return log.part(slice(cut)), log.part(slice(cut, None))


@contextmanager
def private_set(arm: Arm, rate_hz: float) -> Iterator[tuple[adaptd.Client, adaptd.OpenedSet]]:
    """In a daemon that saves nothing, and whose time is the log's."""
    spec = {**arm.spec(min(rate_hz, _MOST_HZ)), "clock": "steps"}
    with adaptd.Daemon({"sets": {SET: spec}}) as daemon, adaptd.connect(daemon.endpoint, timeout=60.0) as client:
        yield client, client.open(SET)


def learn(arm: Arm, opened: adaptd.OpenedSet, log: JointLog, rate_hz: float) -> Exposure:
    exposure = Exposure(len(arm.joints), prior_stds(arm).size, rate_hz)
    for sample in log:
        if rows := arm.rows(*sample):
            opened.fit(*rows)
            exposure.add(rows)
    if exposure.counts.max() < _LEAST_SLIDING_S * rate_hz:
        raise log.invalid("the arm hardly moves in it; record some seconds of motion, with every joint's torque")
    return exposure


def try_on(arm: Arm, log: JointLog, models: Mapping[str, np.ndarray]) -> Trial:
    """`arm` must be new. `models` are flat values."""
    values, count = np.column_stack(list(models.values())), 0
    times, table = np.empty(log.times.size), np.empty((log.times.size, len(arm.joints), 2 + len(models)))
    for sample in log:
        if rows := arm.rows(*sample):
            known = arm.known_torque
            times[count], table[count, :, 0], table[count, :, 1] = sample[0], rows.weights, rows.target + known
            table[count, :, 2:] = rows.regressor @ values + known[:, None]
            count += 1
    weights, measured, *predicted = table[:count].transpose(2, 0, 1)
    if not (weights * measured).any():
        raise log.invalid("the part that is to check the result has no motion with a torque; record for longer")
    return Trial(times[:count], measured, dict(zip(models, predicted, strict=True)), weights > 0)


def prior_stds(arm: Arm) -> np.ndarray:
    params = arm.spec(1.0)["params"]
    return arm.flat({name: np.full(np.shape(param["init"]), param["std"]) for name, param in params.items()})


def directions_determined(arm: Arm, uncertainty: Mapping[str, Any]) -> int:
    """How many independent combinations of the elements the data has decided, rather than the prior."""
    shares = arm.flat(uncertainty["std"]) / prior_stds(arm)
    return int(np.sum(np.linalg.eigvalsh(np.outer(shares, shares) * uncertainty["correlation"]) < _DETERMINED))


def directions_visible(arm: Arm) -> int:
    """How many independent combinations show in the torques of any motion at all."""
    stds = prior_stds(arm)
    motions = np.random.default_rng(0).uniform(-2, 2, (2 * stds.size, 3, len(arm.joints)))
    strengths = np.linalg.svd(np.vstack([arm.regressor(*motion) for motion in motions]) * stds, compute_uv=False)
    return int(np.sum(strengths > _RANK_TOLERANCE * strengths[0]))
