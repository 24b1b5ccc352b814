"""Pointers, atomics and calls by address. Nothing here checks anything."""

from typing import Any

import numba.extending
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils

intrinsic: Any = numba.extending.intrinsic  # its own annotation counts the typing context as an argument

Address = int
Record = Any  # a NumPy record, or in compiled code a reference to one
Floats = Any  # a pointer that is indexed like a flat array
Real = Any  # np.float32 or np.float64

# LLVM runs a vectorised loop one element at a time if two of its arrays lie within one round of it, which is at most
# this many bytes. Its sums are then rounded differently, so a replay's bits would depend on where malloc put things.
_MARGIN = 256

_WORD = ir.IntType(64)
_BYTES = ir.IntType(8).as_pointer()


def address_of(array: np.ndarray) -> Address:
    return array.ctypes.data


def zeroed(count: int, dtype: Any = np.uint8) -> np.ndarray:
    """Zeros that start on a cache line and are already paged in, so that the engine meets no page fault."""
    size = count * np.dtype(dtype).itemsize
    block = np.full(size + 64 + 2 * _MARGIN, 0, np.uint8)
    start = _MARGIN + -address_of(block) % 64
    return block[start : start + size].view(dtype)


def record_view(dtype: np.dtype) -> Any:
    """Makes `view(address, index=0)`, which sees a table of `dtype` at that address."""
    record = numba.from_dtype(dtype)

    def view(_: Any, address: Any, index: Any = 0) -> Any:
        indexed = isinstance(index, types.Integer)

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            start = builder.add(args[0], builder.mul(args[1], _WORD(dtype.itemsize))) if indexed else args[0]
            return builder.inttoptr(start, context.get_value_type(record))

        return record(types.int64, types.int64 if indexed else types.Omitted(0)), build

    return intrinsic(view)


@intrinsic
def location(_: Any, thing: Any) -> Any:
    """The address of a record, of what a pointer points to, or of the data of an array or bytes."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        is_buffer = isinstance(thing, types.Buffer)
        start = context.make_array(thing)(context, builder, args[0]).data if is_buffer else args[0]
        return builder.ptrtoint(start, _WORD)

    return types.int64(thing), build


@intrinsic
def pointer(_: Any, address: Any, number_type: Any) -> Any:
    result = types.CPointer(number_type.instance_type)

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.inttoptr(args[0], context.get_value_type(result))

    return result(types.int64, number_type), build


@intrinsic
def copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        cgutils.raw_memcpy(builder, builder.inttoptr(args[0], _BYTES), builder.inttoptr(args[1], _BYTES), args[2], 1)

    return types.void(types.int64, types.int64, types.int64), build


@intrinsic
def load_acquire(_: Any, address: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load_atomic(builder.inttoptr(args[0], _WORD.as_pointer()), "acquire", 8)

    return types.int64(types.int64), build


@intrinsic
def store_release(_: Any, address: Any, value: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
        builder.store_atomic(args[1], builder.inttoptr(args[0], _WORD.as_pointer()), "release", 8)

    return types.void(types.int64, types.int64), build


@intrinsic
def add_atomically(_: Any, address: Any, amount: Any) -> Any:
    """Returns the sum. This and `replace_atomically` are full fences."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        before = builder.atomic_rmw("add", builder.inttoptr(args[0], _WORD.as_pointer()), args[1], "seq_cst")
        return builder.add(before, args[1])

    return types.int64(types.int64, types.int64), build


@intrinsic
def replace_atomically(_: Any, address: Any, old: Any, new: Any) -> Any:
    """Returns whether the word held `old`, and was replaced."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        word = builder.inttoptr(args[0], _WORD.as_pointer())
        return builder.extract_value(builder.cmpxchg(word, args[1], args[2], "seq_cst"), 1)

    return types.boolean(types.int64, types.int64, types.int64), build


def _fence(ordering: str) -> Any:
    def fence(_: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> None:
            builder.fence(ordering)

        return types.void(), build

    return intrinsic(fence)


release_fence, full_fence = _fence("release"), _fence("seq_cst")


@intrinsic
def call(_: Any, address: Any, arguments: Any) -> Any:
    """Calls a kernel that returns an int64, with a tuple of int64 and float64 arguments."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        values = cgutils.unpack_tuple(builder, args[1])
        function = ir.FunctionType(_WORD, [value.type for value in values])
        return builder.call(builder.inttoptr(args[0], function.as_pointer()), values)

    return types.int64(types.int64, arguments), build


@intrinsic
def summed(_: Any, total: Any, term: Any) -> Any:
    """`total + term`, in whatever order vectorises. Unlike `fastmath`, it keeps NaN and infinity."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(*args, flags=("reassoc",))

    return total(total, total), build


@intrinsic
def plus_product(_: Any, total: Any, first: Any, second: Any) -> Any:
    """`summed(total, first * second)`, as one instruction."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.fadd(args[0], builder.fmul(*args[1:], flags=("contract",)), flags=("reassoc", "contract"))

    return total(total, total, total), build


def _extreme(comparison: str) -> Any:
    def extreme(_: Any, first: Any, second: Any) -> Any:
        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            ordinary = ("nnan", "nsz")
            return builder.select(builder.fcmp_ordered(comparison, *args, flags=ordinary), *args, flags=ordinary)

        return first(first, first), build

    return intrinsic(extreme)


# `max` and `min` of two floats that are not NaN. Unlike with those, a running maximum or minimum vectorises.
larger, smaller = _extreme(">"), _extreme("<")


@intrinsic
def bits_of(_: Any, value: Any) -> Any:
    """A float64 as an int64, such as for a kernel to return."""
    return types.int64(types.float64), lambda context, builder, signature, args: builder.bitcast(args[0], _WORD)


@intrinsic
def from_bits(_: Any, bits: Any) -> Any:
    return types.float64(types.int64), lambda context, builder, _, args: builder.bitcast(args[0], ir.DoubleType())
