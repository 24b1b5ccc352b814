"""Compiles the models' inner loops. Unlike the engine's, they may allocate, and are compiled only on first use."""

import hashlib
from collections.abc import Callable
from functools import cached_property
from pathlib import Path
from typing import Any

import numba
from numba import types

from adaptd.native.cache import caching
from adaptd.native.linking import LinkOnly

REAL, INTEGER, INTEGERS = types.float64, types.int64, types.int64[::1]
_LINKED: dict[str, Any] = {"no_cpython_wrapper": True, "no_cfunc_wrapper": True, "pipeline_class": LinkOnly}
helper = numba.njit(error_model="numpy", **_LINKED)  # for what only kernels call; it is optimised once, inside them


def reals(dimensions: int) -> Any:
    """The type of a contiguous array of float64."""
    return types.Array(types.float64, dimensions, "C")


class Kernel:
    """A function that is loaded from the compile cache, or compiled, when it is first needed."""

    def __init__(self, function: Callable[..., Any], arguments: tuple) -> None:
        self._function, self._arguments = function, arguments
        # The cache's own key covers only the engine's sources, so a kernel's file must hold all of its helpers.
        source = Path(function.__code__.co_filename).read_bytes()
        self._name = f"{function.__name__}-{hashlib.sha256(source).hexdigest()[:12]}"

    @cached_property
    def loaded(self) -> Callable[..., Any]:
        with caching(self._name):
            return numba.njit([self._arguments], cache=True, nogil=True, error_model="numpy")(self._function)

    def __call__(self, *arguments: Any) -> Any:
        return self.loaded(*arguments)


def kernel(*arguments: Any) -> Callable[[Callable[..., Any]], Kernel]:
    return lambda function: Kernel(function, arguments)
