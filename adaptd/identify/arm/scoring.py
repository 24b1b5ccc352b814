"""Judges an arm's fit: its torques on motion that was held out, and how much of the model the log has decided."""

from collections.abc import Mapping

import numpy as np

from adaptd.identify.arm.log_rows import LogRows
from adaptd.identify.comparison import Comparison
from adaptd.models.arm import Arm
from adaptd.models.priors import flat_stds

_RANDOM_STATES = 60  # each gives a row for every joint, and a joint brings 15 elements
_RANK_TOLERANCE = 1e-9
_DETERMINED = 0.25  # a combination counts as identified once its variance is below this share of the prior's


def compare(arm: Arm, rows: LogRows, models: Mapping[str, np.ndarray]) -> Comparison:
    """The filtered torques, and what the flat values of each of `models` predict. Only sliding joints count."""
    measured = rows.target + rows.known
    return Comparison(
        names=arm.joints,
        units=arm.torque_units,
        times=rows.times,
        measured=measured,
        predicted={name: rows.regressor @ values + rows.known for name, values in models.items()},
        counted=rows.weights > 0,
        sizes=np.ones(len(arm.joints)),
        mean_squares=np.sum(rows.weights * measured**2, axis=0) / np.maximum(rows.weights.sum(axis=0), 1),
    )


def count_directions(arm: Arm, covariance: np.ndarray) -> dict[str, int]:
    """How many independent combinations of the elements there are, any motion can show, and the log has decided.

    `covariance` is in units of the prior's stds.
    """
    states = np.random.default_rng(0).uniform(-2, 2, (_RANDOM_STATES, 3, len(arm.joints)))
    regressors = np.vstack([arm.regressor(*state) for state in states]) * flat_stds(arm.params)
    _, strengths, directions = np.linalg.svd(regressors, full_matrices=False)
    visible = directions[strengths > _RANK_TOLERANCE * strengths[0]]
    identified = np.linalg.eigvalsh(visible @ covariance @ visible.T) < _DETERMINED
    return {"all": len(covariance), "visible": len(visible), "identified": int(identified.sum())}
