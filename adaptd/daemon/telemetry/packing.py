"""msgpack in pieces. One call on a large message would hold the GIL, and commands would wait for it."""

import time
from collections.abc import Iterable, Mapping
from typing import Any

import msgpack

_PIECES_A_TURN = 64


def packed_with(head: Mapping[str, Any], key: str, count: int, pieces: Iterable[tuple[str, Any]]) -> bytes:
    """The map `head`, with a map of the `count` pieces under `key`. A piece that is bytes is packed already."""
    packer = msgpack.Packer()
    parts = [packer.pack_map_header(len(head) + 1), *(packer.pack(item) for pair in head.items() for item in pair)]
    parts += [packer.pack(key), packer.pack_map_header(count)]
    for index, (name, piece) in enumerate(pieces, 1):
        parts += [packer.pack(name), piece if isinstance(piece, bytes) else packer.pack(piece)]
        if index % _PIECES_A_TURN == 0:
            time.sleep(0)
    return b"".join(parts)
