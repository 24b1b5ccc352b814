"""Reads a state of format 1 as parts of format 2. That format had two records, and arrays under other names."""

from typing import Any

import numpy as np

from adaptd.schema.sets import SetSpec

_RENAMED = {"candidate": "on_probation"}


def _records(**fields: Any) -> np.ndarray:
    return np.array([tuple(fields.values())], [(name, np.asarray(value).dtype) for name, value in fields.items()])


def parts(description: dict[str, Any], block: bytes, spec: SetSpec) -> dict[str, np.ndarray]:
    progress = np.frombuffer(block, np.dtype(description["progress"]), 1)
    params = np.frombuffer(block, np.dtype(description["params"]), len(spec.params), progress.nbytes)
    old, view = progress[0], memoryview(block)
    arrays = {
        _RENAMED.get(name, name): np.frombuffer(view[start:stop], kind)
        for name, (start, stop, kind) in description["arrays"].items()
    }
    levels = {name: old[name] for name in ("watched_s", "smoothed_loss", "good_level", "calm_level", "bad_s")}
    # Records are read by field name, so one old record can stand in for several new parts.
    arrays |= {
        **dict.fromkeys(("progress", "ramp"), progress),
        **dict.fromkeys(("tallies", "ages"), params),
        **{name: progress[name] for name in ("schedule_step", "batched")},
        "frozen": np.repeat(params["frozen"], [param.size for param in spec.params.values()]).astype(np.uint8),
        "trip": _records(cause=old["tripped"], loss=old["trip_loss"], limit=old["trip_limit"]),
        "levels": _records(**levels, probation_s=old["candidate_s"]),
        "last_step": _records(normaliser=old["normaliser"], declared_lr=spec.optimizer.lr),
    }
    if "factor" in arrays:
        arrays |= _least_squares(arrays["factor"], arrays["estimate"].astype(float), old, spec)
    return arrays


def _least_squares(factor: np.ndarray, estimate: np.ndarray, old: Any, spec: SetSpec) -> dict[str, np.ndarray]:
    """Format 1 solved for (value - estimate) / scale, and did not weight its rows by a noise level."""
    size = estimate.size
    scale, std = (
        np.concatenate([np.broadcast_to(setting(param), param.size) for param in spec.params.values()])
        for setting in (lambda param: param.flat("scale"), lambda param: param.prior_std(spec.screen))
    )
    data = factor.reshape(size, size + 1).copy()
    data[:, :size] /= scale
    data[:, size] += data[:, :size] @ estimate
    rows = int(old["residual_rows"])
    variance = old["residual"] / (old["residual_rows"] - size) if rows > size else 1.0
    variance = max(variance, 1e-18 * float(np.sum(np.square(data[:, :size] * std))) / max(rows, 1), 1e-200)
    prior = np.column_stack([np.diag(1 / std), estimate / std])
    factor = np.asarray(np.linalg.qr(np.vstack([data / np.sqrt(variance), prior]), "r"))[:size].ravel()
    return {"factor": factor, "anchored": np.ones(size, np.uint8), "solution": estimate}
