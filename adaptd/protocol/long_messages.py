"""Packs messages with long arrays, as `wire.pack` does, but without holding the GIL while it copies them.

msgpack copies an array twice and holds the GIL throughout, which would hold up the thread that takes a `freeze`. Here
msgpack packs only what stands between the arrays, and NumPy, which releases the GIL, joins the pieces.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgpack
import numpy as np

from adaptd.protocol import wire
from adaptd.protocol.errors import Invalid

LONG_BYTES = 2**20  # msgpack takes a few milliseconds for a message of this length
_PIECE_BYTES = 2**17
_BIN32, _EXT32, _MAP32 = 0xC6, 0xC9, 0xDF  # msgpack's type codes
_HEAD = struct.Struct(">BI")  # a type code and a length
_BULKY = (dict, list, np.ndarray, memoryview)


def is_quick_to_pack(reply: dict[str, Any]) -> bool:
    return all(
        value.nbytes < LONG_BYTES if isinstance(value, memoryview) else not isinstance(value, _BULKY)
        for value in reply.values()
    )


def pack(message: dict[str, Any]) -> bytes | memoryview:
    try:
        pieces = list(_pieces(message))
    except RecursionError:
        raise Invalid("this cannot be sent: it is nested too deeply") from None
    if sum(map(len, pieces)) < LONG_BYTES:
        return b"".join(pieces)
    return np.concatenate([np.frombuffer(piece, np.uint8) for piece in pieces]).data


def pack_with_map(head: Mapping[str, Any], key: str, count: int, items: Iterable[tuple[str, Any]]) -> bytes:
    """The map `head`, with a map of `count` items under `key`, packed one by one. Bytes count as packed already."""
    packer = msgpack.Packer()
    pieces = [packer.pack({**head, key: {}})[:-1], packer.pack_map_header(count)]  # in place of the empty map's byte
    for name, item in items:
        pieces += [packer.pack(name), item if isinstance(item, bytes) else packer.pack(item)]
    return b"".join(pieces)


def _pieces(value: Any) -> Iterator[bytes | memoryview]:
    if isinstance(value, list) or _rough_bytes(value) <= _PIECE_BYTES:
        yield wire.pack(value)
    elif isinstance(value, dict):
        yield _HEAD.pack(_MAP32, len(value))
        for key, item in value.items():
            yield wire.pack(key)
            yield from _pieces(item)
    elif isinstance(value, memoryview):
        yield _HEAD.pack(_BIN32, value.nbytes)
        yield value.cast("B")
    else:
        header, floats = wire.array_parts(value)
        yield _HEAD.pack(_EXT32, len(header) + len(floats)) + bytes([wire.ARRAY_EXTENSION]) + header
        yield floats


def _rough_bytes(value: Any) -> int:
    """About how long it is when packed. The count may stop once it is past `_PIECE_BYTES`."""
    if isinstance(value, memoryview) or (isinstance(value, np.ndarray) and value.dtype.kind in "fiu"):
        return value.nbytes
    total = 8 * len(value) if isinstance(value, dict | list) else 8
    for item in value.values() if isinstance(value, dict) else ():
        if isinstance(item, _BULKY) and (total := total + _rough_bytes(item)) > _PIECE_BYTES:
            break
    return total
