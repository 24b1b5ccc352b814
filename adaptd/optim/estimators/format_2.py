"""Reads what `rls` knew in a store of format 2, or in a recording of that time, as today's parts."""

import numpy as np

from adaptd.optim.check.rows import CHANNELS
from adaptd.optim.estimators.least_squares.model import LEVELS, SAMPLES
from adaptd.optim.estimators.least_squares.state import FIT_STATE, NOISE_SAMPLES
from adaptd.optim.screen.spikes import GATE
from adaptd.optim.screen.windows import WORK, Vector
from adaptd.optim.state.parts import packed
from adaptd.schema.sets import SetSpec

# Later parts of the same names mean something else.
_REPLACED = ("factor", "known", "fit_state", "ousted")


def upgraded(arrays: dict[str, np.ndarray], spec: SetSpec) -> dict[str, np.ndarray]:
    """Parts of today's format come back as they are."""
    if "stay_powers" in arrays:
        arrays = {**arrays, **_motion_at_work(arrays, spec.layout.size), "spike_gates": _gates(arrays["gates"])}
    if "factor" not in arrays:
        return arrays
    return {**{name: part for name, part in arrays.items() if name not in _REPLACED}, **_fit(arrays, spec)}


def _fit(arrays: dict[str, np.ndarray], spec: SetSpec) -> dict[str, np.ndarray]:
    """`factor` was a whole matrix, and solved for each value itself, or with `log` for its logarithm."""
    solution = arrays["solution"]
    is_log = np.repeat([param.log for param in spec.params.values()], [param.size for param in spec.params.values()])
    slopes, system = np.where(is_log, solution, 1.0), arrays["factor"].reshape(solution.size, -1).copy()
    system[:, -1] -= system[:, :-1] @ np.where(is_log, np.log(slopes), solution)
    system[:, :-1] /= slopes
    noise = _noise(arrays["noises"]) if "noises" in arrays else {}  # format 1 measured none
    return {"information": packed(system), "base": solution, **noise}


def _noise(old: np.ndarray) -> dict[str, np.ndarray]:
    """Without it, the first rows after the upgrade would be believed as those of a new set are."""
    state, samples = np.zeros(1, FIT_STATE), np.zeros(2 * LEVELS, NOISE_SAMPLES)
    if variance := old["variance"][old["rows"] > 0].max(initial=0.0):
        for name in ("noise", "white", "white_peak", "error_power", "last_error_power"):
            state[name] = variance
        state["rows"], state["blocks"], state["has_moved"], state["is_settled"] = old["rows"].sum(), SAMPLES, True, True
        shortest = samples[:1]
        shortest["variance"] = shortest["variances"] = variance
        shortest["count"], shortest["freedom"], shortest["freedoms"] = SAMPLES, SAMPLES, 1.0
    return {"fit_state": state, "noise_samples": samples}


def _gates(old: np.ndarray) -> np.ndarray:
    gates = np.zeros(CHANNELS, GATE)
    gates["rows"], gates["usual"] = old["rows"], np.sqrt(2 / np.pi * old["variance"])
    return gates


def _motion_at_work(arrays: dict[str, np.ndarray], size: int) -> dict[str, np.ndarray]:
    """With this, a machine that is parked during the upgrade is still known to be parked."""
    old, work, vectors = arrays["stays"], np.zeros(CHANNELS, WORK), np.zeros((CHANNELS, len(Vector), size))
    work["windows"], work["weight"], work["variance"] = np.minimum(old["work_rows"], 100), 1.0, old["work_variation"]
    work["target"], work["target_variance"] = old["work_target"], old["work_target_variation"]
    vectors[:, Vector.KEPT] = 1.0
    vectors[:, Vector.WORK_MEAN] = arrays["stay_centres"].reshape(CHANNELS, -1, size)[:, 1]
    vectors[:, Vector.WORK_POWER] = arrays["stay_powers"].reshape(CHANNELS, size)
    return {"channel_work": work, "channel_vectors": vectors.ravel()}
