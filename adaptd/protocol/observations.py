"""The payload of an observation: all regressors, then all targets, then any weights."""

from typing import Any

import numpy as np

from adaptd.protocol.errors import Invalid
from adaptd.protocol.layout import converted, numbers

_FLOAT64 = np.dtype(np.float64)


def observation_payload(
    regressor: Any, target: Any, weights: Any, size: int, dtype: np.dtype, targets: int = 1
) -> tuple[np.ndarray, int]:
    """Returns the flat payload and its number of rows. Each row has `size` regressors and `targets` targets."""
    matrix = regressor if type(regressor) is np.ndarray and regressor.dtype is dtype else None
    if matrix is None:
        matrix = converted(numbers(regressor, "the regressor"), dtype)
    try:
        rows = 1 if matrix.shape == (size,) else _row_count(matrix, size, "the regressor")
    except Invalid as error:
        if targets == 1 and (outputs := _outputs_meant(matrix, numbers(target, "target"), size)):
            advice = f'to learn a layer, give the set optimizer = {{ name = "rls", outputs = {outputs} }}'
            raise Invalid(f"{error}; {advice}", "wrong_size") from None
        raise
    start, stop = matrix.size, matrix.size + rows * targets
    payload = np.empty(stop if weights is None else stop + rows, dtype)
    payload[:start] = matrix if matrix.ndim == 1 else matrix.ravel()
    payload[start:stop] = _for_each_row(target, rows, targets, "target", dtype)
    if weights is not None:
        each = np.full(rows, weights) if np.ndim(weights) == 0 else weights
        payload[stop:] = _for_each_row(each, rows, 1, "weights", dtype)
    return payload, rows


def linearised_target(jacobian: Any, residual: Any, at: Any, targets: int = 1) -> np.ndarray:
    """The target that makes `residual ≈ jacobian @ (x - at)` an ordinary observation."""
    point = converted(numbers(at, "at"), _FLOAT64).ravel()
    if not point.size or point.size % targets:
        raise Invalid(f"at needs one number for each element of the set, not {point.size}", "wrong_size")
    matrix = converted(numbers(jacobian, "the Jacobian"), _FLOAT64)
    rows = _row_count(matrix, point.size // targets, f"for {point.size} values, the Jacobian")
    with np.errstate(all="ignore"):  # a row of weight 0 may hold anything
        predictions = matrix.reshape(rows, -1) @ point.reshape(targets, -1).T
        return _for_each_row(residual, rows, targets, "residual", _FLOAT64) + predictions.ravel()


def _row_count(matrix: np.ndarray, size: int, what: str) -> int:
    rows = matrix.size // size
    if not rows or (matrix.shape not in ((size,), (rows, size)) and (size > 1 or matrix.ndim > 1)):
        raise Invalid(f"{what} needs shape ({size},) or (rows, {size}), not {matrix.shape}", "wrong_size")
    return rows


def _outputs_meant(matrix: np.ndarray, target: np.ndarray, size: int) -> int | None:
    """The `outputs` with which a set of `size` elements would take this observation, if there is such a number."""
    if matrix.ndim not in (1, 2) or target.ndim != matrix.ndim or target.shape[:-1] != matrix.shape[:-1]:
        return None
    return target.shape[-1] if target.shape[-1] > 1 and matrix.shape[-1] * target.shape[-1] == size else None


def _for_each_row(value: Any, rows: int, count: int, what: str, dtype: np.dtype) -> np.ndarray:
    array = value if type(value) is np.ndarray and value.dtype is dtype else converted(numbers(value, what), dtype)
    if count == 1 and array.size != rows:
        raise Invalid(f"{what} needs one number for each of {rows} rows, not {array.size}", "wrong_size")
    if count > 1 and array.shape not in ((rows * count,), (rows, count)):
        shape = (count,) if rows == 1 else (rows, count)
        raise Invalid(f"{what} needs shape {shape}, for the set's outputs, not {array.shape}", "wrong_size")
    return array.ravel()
