"""Compiles a helper function only as far as LLVM's IR, for kernels to link in.

Numba would optimise each helper, with all that it calls, and turn it into machine code that nothing runs: the kernel
gets its own copy. That is nearly half of the compile time. The library's methods are not public Numba interfaces, so
they are overridden only here, and tests/native/test_linking.py checks them.
"""

from typing import Any

import llvmlite.binding as llvm
from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler
from numba.core.typed_passes import NopythonRewrites
from numba.core.untyped_passes import InlineClosureLikes


class _LinkOnlyLibrary(JITCodeLibrary):
    _final_module: Any

    def _optimize_functions(self, module: Any) -> None:
        module.data_layout = self._codegen._data_layout

    def _optimize_final_module(self) -> None:
        """Left to the kernel."""

    def _finalize_final_module(self) -> None:
        """Keeps the IR, and loads only the variables in which Numba stores each function's Python environment."""
        self._finalized = True
        variables = self._get_module_for_linking().global_variables
        self._final_module = llvm.parse_assembly("\n".join(str(each) for each in variables if "NumbaEnv" in each.name))
        super()._finalize_final_module()


class LinkOnly(Compiler):
    """A `pipeline_class` for functions that only compiled code calls."""

    def compile_extra(self, func: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), func.__qualname__)
        return super().compile_extra(func)


class PlainLinkOnly(LinkOnly):
    """Leaves out two slow passes, for functions with no inner functions, comprehensions or arithmetic on arrays."""

    def define_pipelines(self) -> Any:
        (pipeline,) = super().define_pipelines()
        pipeline.passes = [each for each in pipeline.passes if each[0] not in (InlineClosureLikes, NopythonRewrites)]
        pipeline.finalize()
        return [pipeline]


class Restrict(Compiler):
    """A `pipeline_class` whose pointer arguments are as with C's `restrict`.

    It must be optimised by itself, since that promise is lost on code that is inlined first.
    """

    def compile_extra(self, func: Any) -> Any:
        self.state.flags.noalias = True
        return super().compile_extra(func)
