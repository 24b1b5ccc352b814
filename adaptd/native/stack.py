"""Working memory for compiled code, which may not allocate."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

from adaptd.native.memory import intrinsic


def stack_table(dtype: np.dtype, count: int) -> Any:
    """Makes `table()`, the address of `count` uninitialised records that last until its caller returns."""
    word = ir.IntType(64)

    def table(_: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            with builder.goto_entry_block():
                start = builder.alloca(word, cgutils.intp_t(-(-count * dtype.itemsize // 8)))
            start.align = 64  # a cache line, for vector loads
            return builder.ptrtoint(start, word)

        return types.int64(), build

    return intrinsic(table)
