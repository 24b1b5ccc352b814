"""msgpack as adaptd uses it, with one extension type for arrays of floats."""

import struct
from collections.abc import Mapping, Sized
from typing import Any

import msgpack
import numpy as np

from adaptd.protocol.errors import Invalid, Refused
from adaptd.protocol.limits import MAX_LIST_LENGTH, MAX_MESSAGE_ITEMS

ARRAY_EXTENSION = 1
_ARRAY_HEADER = struct.Struct("<II")  # bytes a float, dimensions; then the shape as uint64, then the floats
_MALFORMED = (ValueError, TypeError, OverflowError, struct.error, msgpack.UnpackException)


def pack(message: object) -> bytes:
    try:
        return msgpack.packb(message, default=_encode)
    except (TypeError, ValueError, OverflowError) as error:
        raise Invalid(f"this cannot be sent: {error}") from None


def unpack(data: bytes | memoryview) -> Any:
    # One byte can stand for an empty list, which takes 60 bytes in Python. That matters only in a long message.
    hook = _ItemBudget() if len(data) > MAX_LIST_LENGTH else None
    try:
        return msgpack.unpackb(data, list_hook=hook, object_hook=hook, **_UNPACKING)
    except _MALFORMED as error:
        why = str(error)[:200] or type(error).__name__
        raise Refused(f"the message is not valid msgpack: {why}", "malformed") from None


class _ItemBudget:
    def __init__(self) -> None:
        self._left = MAX_MESSAGE_ITEMS

    def __call__(self, container: Sized) -> Sized:
        self._left -= len(container) + 8
        if self._left < 0:
            raise ValueError(f"it holds more than {MAX_MESSAGE_ITEMS:,} items; send long arrays as arrays")
        return container


def array_parts(array: np.ndarray) -> tuple[bytes, memoryview]:
    """The extension's content: the header with the shape, and the floats."""
    floats = np.ascontiguousarray(array, "<f4" if array.dtype == np.float32 else "<f8")
    header = _ARRAY_HEADER.pack(floats.itemsize, floats.ndim) + struct.pack(f"<{floats.ndim}Q", *floats.shape)
    return header, floats.ravel().view(np.uint8).data


def _encode(value: object) -> object:
    if isinstance(value, np.ndarray) and value.dtype.kind in "fiu" and value.ndim:
        return msgpack.ExtType(ARRAY_EXTENSION, b"".join(array_parts(value)))
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist()
    if isinstance(value, Mapping):
        return dict(value)
    if hasattr(value, "__array__"):
        return _encode(np.asarray(value))
    raise TypeError(f"{type(value).__name__} is not a number, text, list, array or mapping")


def decode_array(code: int, data: bytes | memoryview) -> np.ndarray:
    itemsize, ndim = _ARRAY_HEADER.unpack_from(data)
    if code != ARRAY_EXTENSION or itemsize not in (4, 8) or ndim > 32:
        raise ValueError(f"extension type {code} is not an array of floats")
    shape = struct.unpack_from(f"<{ndim}Q", data, _ARRAY_HEADER.size)
    return np.frombuffer(data, f"<f{itemsize}", offset=_ARRAY_HEADER.size + 8 * ndim).reshape(shape)


_UNPACKING = {"ext_hook": decode_array, "max_array_len": MAX_LIST_LENGTH, "max_map_len": 2**16}
