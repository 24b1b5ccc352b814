"""Packs and unpacks long messages a piece at a time.

msgpack holds the GIL for as long as one call lasts, which would hold up the thread that takes a `freeze`. NumPy
releases the GIL while it copies, so it does the large copies.
"""

import struct
from collections.abc import Iterable, Iterator, Mapping
from contextlib import suppress
from typing import Any

import msgpack
import numpy as np

from adaptd.protocol import wire
from adaptd.protocol.errors import Invalid
from adaptd.protocol.layout import written_numbers

LONG_BYTES = 2**20  # a shorter message takes a few milliseconds in one piece
_PIECE_BYTES, _PIECE_ITEMS = 2**16, 2**14
_LONG_ROW = 256
_MOST_STEPS, _DEEPEST = 2**16, 8  # items and levels that `_Reader` walks itself; the largest spec fits
_BIN32, _EXT32, _STR32, _ARRAY16, _ARRAY32, _MAP16, _MAP32 = 0xC6, 0xC9, 0xDB, 0xDC, 0xDD, 0xDE, 0xDF
_HEAD = struct.Struct(">BI")  # one of those types, and a length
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
    if _weight(value, _PIECE_ITEMS) <= _PIECE_ITEMS:
        yield wire.pack(value)
    elif isinstance(value, np.ndarray):
        header, floats = wire.array_parts(value)
        yield _HEAD.pack(_EXT32, len(header) + len(floats)) + bytes([wire.ARRAY_EXTENSION]) + header
        yield floats
    elif isinstance(value, memoryview):
        yield _HEAD.pack(_BIN32, value.nbytes)
        yield value.cast("B")
    elif isinstance(value, dict):
        yield _HEAD.pack(_MAP32, len(value))
        for key, item in value.items():
            yield wire.pack(key)
            yield from _pieces(item)
    else:
        yield _HEAD.pack(_ARRAY32, len(value))
        if isinstance(value[0], _BULKY):
            for item in value:
                yield from _pieces(item)
            return
        for start in range(0, len(value), _PIECE_ITEMS):
            part = value[start : start + _PIECE_ITEMS]
            yield wire.pack(part)[len(msgpack.Packer().pack_array_header(len(part))) :]


def _weight(value: Any, enough: int) -> int:
    """About how many numbers it holds. The count may stop once it is past `enough`."""
    if isinstance(value, memoryview) or (isinstance(value, np.ndarray) and value.dtype.kind in "fiu"):
        return value.nbytes // 8
    if not isinstance(value, dict | list):
        return 1
    total = len(value)
    if isinstance(value, dict) or (value and isinstance(value[0], _BULKY)):
        for item in value.values() if isinstance(value, dict) else value:
            if isinstance(item, _BULKY) and (total := total + _weight(item, enough)) > enough:
                break
    return total


def unpack(data: memoryview) -> Any:
    """As `wire.unpack`, but a long list of numbers becomes an array, and an array is an unaligned view of `data`."""
    try:
        reader = _Reader(data)
        value = reader.read(0)
        if reader.offset != len(data):
            raise ValueError("there is more after its end")
    except wire.MALFORMED as error:
        raise wire.malformed(error) from None
    return value


class _Reader:
    """Walks the outer maps and lists itself, to reach the arrays in them, and leaves the rest to msgpack."""

    def __init__(self, data: memoryview) -> None:
        self._data, self.offset = data, 0
        self._budget, self._steps_left = wire.ItemBudget(), _MOST_STEPS

    def read(self, depth: int) -> Any:
        kind, length, head_bytes = self._head()
        if kind in (_STR32, _BIN32) and length > LONG_BYTES:
            raise ValueError(f"it holds a string of {length:,} bytes, which no request has")
        if kind == _EXT32:
            (code,) = struct.unpack_from("b", self._data, self.offset + head_bytes)
            start = self.offset + head_bytes + 1
            self.offset = start + length
            return wire.decode_array(code, np.frombuffer(self._data, np.uint8, length, start).data)
        if kind not in (_MAP32, _ARRAY32) or depth > _DEEPEST or length > self._steps_left:
            return self._streamed()
        self.offset += head_bytes
        if kind == _ARRAY32 and length and self._head()[0] != _EXT32:
            self.offset -= head_bytes
            return self._streamed()
        self._steps_left -= length
        if kind == _ARRAY32:
            return [self.read(depth + 1) for _ in range(length)]
        table = {self.read(_DEEPEST + 1): self.read(depth + 1) for _ in range(length)}
        if not all(isinstance(key, str | bytes) for key in table):
            raise ValueError("a map's key is not text")
        return table

    def _head(self) -> tuple[int, int, int]:
        """The next value's type in its widest form, its length, and the bytes that say so."""
        (first,) = struct.unpack_from("B", self._data, self.offset)
        if first >> 4 in (8, 9):
            return (_MAP32 if first >> 4 == 8 else _ARRAY32), first & 15, 1
        if first in (_MAP16, _ARRAY16):
            return first + 1, struct.unpack_from(">H", self._data, self.offset + 1)[0], 3
        if first in (_MAP32, _ARRAY32, _EXT32, _STR32, _BIN32):
            return first, _HEAD.unpack_from(self._data, self.offset)[1], _HEAD.size
        return first, 0, 1

    def _streamed(self) -> Any:
        options = {**wire.UNPACKING, "list_hook": self._compacted, "object_hook": self._budget}
        unpacker, fed, step = msgpack.Unpacker(max_buffer_size=len(self._data), **options), self.offset, 256
        while fed < len(self._data):
            unpacker.feed(self._data[fed : fed + step])
            fed, step = fed + step, min(4 * step, _PIECE_BYTES)
            for value in unpacker:
                self.offset += unpacker.tell()
                return value
        raise ValueError("it is cut short")

    def _compacted(self, items: list[Any]) -> Any:
        self._budget(items)
        if len(items) >= _LONG_ROW and type(items[0]) in (float, int):
            with suppress(Invalid):  # whoever reads the list says what is wrong with it
                return written_numbers(items, "")
        return items
