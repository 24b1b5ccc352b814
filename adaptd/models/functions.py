"""Gives a user's function of (x, u, p) an address that compiled code can call, whether or not Numba can compile it.

    int64 f(double *x, double *u, int64 inputs, double *p, double *out, int64 outputs)

A call that fails fills `out` with NaN.
"""

import ctypes
import inspect
import math
import traceback
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from types import MappingProxyType
from typing import Any

import numba
import numpy as np
from numba import literal_unroll, types

from adaptd.client.tracking.model import ModelFailed
from adaptd.protocol.errors import Invalid, listing, quoted
from adaptd.protocol.layout import Layout

_CALLBACK = ctypes.CFUNCTYPE(ctypes.c_int64, *[ctypes.c_int64] * 6)
_DOUBLES = types.CPointer(types.float64)


class Function:
    """`role` is its name in messages. Without `states` it is a function of (u, p) alone."""

    def __init__(self, function: Any, role: str, layout: Layout, states: int) -> None:
        arguments = "(x, u, p)" if states else "(u, p)"
        if not _takes(function, 3 if states else 2):
            raise Invalid(f"{role} must be a function of {arguments}, not {quoted(function)}")
        self._function, self._role, self._layout, self._states = function, role, layout, states
        self._name = role + arguments
        self._raised: BaseException | None = None
        self._views: dict[tuple[int, int], np.ndarray] = {}
        self._named: dict[int, dict[str, Any]] = {}

    def __reduce__(self) -> tuple:
        return Function, (self._function, self._role, self._layout, self._states)

    @property
    def why_not_compiled(self) -> str | None:
        return self._compiled if isinstance(self._compiled, str) else None

    def result_size(self, x: np.ndarray, u: np.ndarray, values: np.ndarray) -> int | None:
        """Calls it once as Python. A bug raises `Invalid`; an error that depends on the numbers (1 / 0) gives None."""
        try:
            with np.errstate(all="ignore"):
                return self._call(x, u, MappingProxyType(self._layout.split(values.copy()))).size
        except KeyError as error:
            raise Invalid(f"{self._describe(error)}; the parameters are {listing(self._layout.fields)}") from error
        except (IndexError, TypeError, NameError, AttributeError, _NoNumbers) as error:
            raise Invalid(f"{self._describe(error)}; x has {x.size} numbers and u has {u.size}") from error
        except Exception:
            return None

    @contextmanager
    def address(self) -> Iterator[int]:
        """For one call of a kernel. Afterwards it raises `ModelFailed` if the function raised meanwhile."""
        self._raised = None
        try:
            with np.errstate(all="ignore"):
                yield self._callback_address if self.why_not_compiled else self._compiled.address
        finally:
            self._views.clear()
            self._named.clear()
        if isinstance(error := self._raised, Exception):
            raise ModelFailed(self._describe(error)) from error
        if error is not None:
            raise error

    def _call(self, x: np.ndarray, u: np.ndarray, p: Mapping[str, Any]) -> np.ndarray:
        result = self._function(x.copy(), u.copy(), p) if self._states else self._function(u.copy(), p)
        try:
            if result is not None:
                return np.asarray(result, float).ravel()
        except (TypeError, ValueError):
            pass
        raise _NoNumbers(f"it must return a list of numbers, not {quoted(result)}")

    def _describe(self, error: Exception) -> str:
        frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.filename != __file__]
        if not frames:
            return f"{self._name}: {error}"
        return f"{self._name} raised {error!r} at {frames[0].filename}:{frames[0].lineno}"

    @cached_property
    def _callback_address(self) -> int:
        self._callback = _CALLBACK(self._called_back)
        return ctypes.cast(self._callback, ctypes.c_void_p).value or 0

    def _called_back(self, x: int, u: int, inputs: int, p: int, out: int, outputs: int) -> int:
        target = self._view(out, outputs)
        try:
            if self._raised is None:
                if p not in self._named:
                    self._named[p] = self._layout.split(self._view(p, self._layout.size).copy())
                result = self._call(self._view(x, self._states), self._view(u, inputs), self._named[p])
                if result.size != outputs:
                    raise _NoNumbers(f"it returned {result.size} numbers, not {outputs}")
                target[:] = result
                return 0
        except BaseException as error:  # ctypes would print and drop it, even a KeyboardInterrupt
            self._raised = error
        target[:] = math.nan
        return 0

    def _view(self, address: int, size: int) -> np.ndarray:
        view = self._views.get((address, size))
        if view is None:
            if len(self._views) > 1000:  # a long log has a new address for each sample
                self._views.clear()
            view = self._views[address, size] = np.asarray((ctypes.c_double * size).from_address(address))
        return view

    @cached_property
    def _compiled(self) -> Any:
        """The compiled function, or why there is none."""
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", numba.NumbaWarning)
                return _compile(getattr(self._function, "py_func", self._function), self._layout, self._states)
        except Exception as error:  # Numba raises many kinds
            lines = [line.strip() for line in str(error).splitlines() if line.strip() and "pipeline" not in line]
            return lines[0] if lines else type(error).__name__


class _NoNumbers(Exception):
    pass


def _takes(function: Any, count: int) -> bool:
    try:
        inspect.signature(function).bind(*range(count))
    except TypeError:
        return False
    return True


def _compile(function: Callable[..., Any], layout: Layout, states: int) -> Any:
    # To compiled code, p is a record whose fields lie as the flat values do, so p["name"] costs nothing.
    record = numba.from_dtype(np.dtype([(name, float, field.shape) for name, field in layout.fields.items()]))
    inner = numba.njit(function, boundscheck=True, error_model="numpy")
    outer = inner if states else numba.njit(lambda x, u, p: inner(u, p))

    def entry(x: Any, u: Any, inputs: int, p: Any, out: Any, outputs: int) -> int:
        for i in range(outputs):
            out[i] = math.nan
        try:  # noqa: SIM105 (Numba has no contextlib)
            _store(outer(numba.carray(x, states).copy(), numba.carray(u, inputs).copy(), numba.carray(p, 1)[0]),
                   out, outputs)  # fmt: skip
        except Exception:
            pass
        return 0

    return numba.cfunc(types.int64(_DOUBLES, _DOUBLES, types.int64, types.CPointer(record), _DOUBLES, types.int64))(
        entry
    )


def _store(result: Any, out: Any, size: int) -> None:
    """Copies a number, or a sequence of `size` numbers. It exists only in compiled code."""
    raise NotImplementedError


@numba.extending.overload(_store)
def _compiled_store(result, out, size):  # type: ignore[no-untyped-def]
    def store_number(result, out, size):  # type: ignore[no-untyped-def]
        if size == 1:
            out[0] = result

    def store_mixed_tuple(result, out, size):  # type: ignore[no-untyped-def]
        if len(result) == size:
            i = 0
            for item in literal_unroll(result):
                out[i] = item
                i += 1  # noqa: SIM113

    def store_sequence(result, out, size):  # type: ignore[no-untyped-def]
        if len(result) == size:
            for i in range(size):
                out[i] = result[i]

    if isinstance(result, types.Number):
        return store_number
    return store_mixed_tuple if isinstance(result, types.Tuple) else store_sequence
