"""The payload of an observation: all regressors, then all targets, then any weights."""

from typing import Any

import numpy as np

from adaptd.protocol.errors import Invalid
from adaptd.protocol.layout import converted, numbers

_SCALARS = (float, np.float32)
_FLOAT64 = np.dtype(np.float64)


def observation_payload(
    regressor: Any, target: Any, weights: Any, size: int, dtype: np.dtype
) -> tuple[np.ndarray, int]:
    """Returns the flat payload and its number of rows."""
    matrix = regressor if type(regressor) is np.ndarray and regressor.dtype is dtype else None
    if matrix is None:
        matrix = converted(numbers(regressor, "the regressor"), dtype)
    rows = 1 if matrix.shape == (size,) else _row_count(matrix, size, "the regressor")
    payload = np.empty(matrix.size + (rows if weights is None else 2 * rows), dtype)
    payload[: matrix.size] = matrix if matrix.ndim == 1 else matrix.ravel()
    if rows == 1 and isinstance(target, _SCALARS) and (dtype.itemsize == 8 or abs(float(target)) < 3e38):
        payload[size] = target
    else:
        payload[matrix.size : matrix.size + rows] = _one_a_row(target, rows, "target", dtype)
    if weights is not None:
        each = np.full(rows, weights) if np.ndim(weights) == 0 else weights
        payload[-rows:] = _one_a_row(each, rows, "weights", dtype)
    return payload, rows


def linearised_target(jacobian: Any, residual: Any, at: Any) -> np.ndarray:
    """The target that makes `residual ≈ jacobian @ (x - at)` an ordinary observation."""
    point = converted(numbers(at, "at"), _FLOAT64).ravel()
    if not point.size:
        raise Invalid("at needs one number for each element of the set, not 0", "wrong_size")
    matrix = converted(numbers(jacobian, "the Jacobian"), _FLOAT64)
    rows = _row_count(matrix, point.size, f"for {point.size} values, the Jacobian")
    with np.errstate(all="ignore"):  # a row of weight 0 may hold anything
        return _one_a_row(residual, rows, "residual", _FLOAT64) + matrix.reshape(rows, -1) @ point


def _row_count(matrix: np.ndarray, size: int, what: str) -> int:
    rows = matrix.size // size
    if not rows or (matrix.shape not in ((size,), (rows, size)) and (size > 1 or matrix.ndim > 1)):
        raise Invalid(f"{what} needs shape ({size},) or (rows, {size}), not {matrix.shape}", "wrong_size")
    return rows


def _one_a_row(value: Any, rows: int, what: str, dtype: np.dtype) -> np.ndarray:
    array = converted(numbers(value, what), dtype)
    if array.size != rows:
        raise Invalid(f"{what} needs one number for each of {rows} rows, not {array.size}", "wrong_size")
    return array.ravel()
