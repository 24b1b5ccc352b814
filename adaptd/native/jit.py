"""How adaptd's functions are compiled.

`_nrt=False` makes any allocation a compile error. `error_model="numpy"` lets division vectorise. Full
`fastmath` would remove the checks for NaN.
"""

from collections.abc import Callable
from functools import cached_property
from typing import Any, TypeVar

import numba
from numba.extending import register_jitable

from adaptd.native.cache import caching
from adaptd.native.linking import PlainLinkOnly, Restrict

_OPTIONS: dict[str, Any] = {"_nrt": False, "error_model": "numpy"}
_HELPER = {**_OPTIONS, "no_cfunc_wrapper": True, "pipeline_class": PlainLinkOnly}
_Function = TypeVar("_Function", bound=Callable[..., Any])

KERNELS: dict[str, "Kernel"] = {}


def compiled(function: _Function) -> _Function:
    """Makes `function` callable from compiled code. It is compiled as a part of each kernel that uses it."""
    return register_jitable(**_HELPER)(function)


def inlined(function: _Function) -> _Function:
    """As `compiled`, for what runs once an element: a loop with a call in it cannot be vectorised."""
    return register_jitable(forceinline=True, **_HELPER)(function)


def fused(function: _Function) -> _Function:
    """As `inlined`, and a product and a sum may become one instruction, with one rounding."""
    return register_jitable(forceinline=True, fastmath={"contract"}, **_HELPER)(function)


def disjoint(function: _Function) -> _Function:
    """As `fused`, for a loop over pointer arguments that never reach the same number.

    LLVM would otherwise compare every two of them first, which takes longer than a short loop.
    """
    options = {**_HELPER, "pipeline_class": Restrict}
    return register_jitable(forceinline=True, fastmath={"contract"}, **options)(function)


class Kernel:
    """An entry point into compiled code, loaded from the cache or compiled when it is first needed."""

    def __init__(self, name: str, signature: Any, function: Callable[..., Any]) -> None:
        # Cached code is linked by name, so specialisations of one closure must not share theirs.
        function.__qualname__ = function.__name__ = name
        self.name, self._signature, self._function = name, signature, function
        KERNELS[name] = self

    @cached_property
    def loaded(self) -> Any:
        with caching(self.name):
            return self._compile()

    def _compile(self) -> Any:
        return numba.cfunc(self._signature, cache=True, **_OPTIONS)(self._function)

    @property
    def address(self) -> int:
        """For `memory.call`. Calling by address also keeps LLVM from optimising the callee once more."""
        return self.loaded.address


class PythonKernel(Kernel):
    """A kernel that Python calls. `blocks` releases the GIL meanwhile."""

    def __init__(self, name: str, signature: Any, function: Callable[..., Any], blocks: bool = False) -> None:
        super().__init__(name, signature, function)
        self._blocks = blocks

    def _compile(self) -> Any:
        return numba.njit(self._signature, cache=True, nogil=self._blocks, **_OPTIONS)(self._function)

    @property
    def function(self) -> Callable[..., Any]:
        """Skips Numba's dispatch on types, which costs more than the call: pass exactly the signature's."""
        return self.loaded.get_overload(self.loaded.signatures[0])
