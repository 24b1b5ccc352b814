"""Input that is nearly right, which gets further into a reader than noise does."""

import math
from random import Random
from typing import Any

import numpy as np

from adaptd.protocol.frames import INPUT_HEADER, MAGIC, PROTOCOL, WANTS_REPLY, WEIGHTED, Kind
from adaptd.schema.optimizers import OPTIMIZERS
from tests.daemon.valid_requests import ODDITIES, valid_requests

FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 1e-3, 5e-324, 1e-40, 1e15, 1e38, 1e149, 1.7e308, math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, 2, -1, 255, 2**16, 2**24 + 1, 2**31, 2**32 - 1, 2**53, 2**63 - 1, -(2**63), 2**64 - 1]
TEXTS = ["", " ", "x", "y", "é", "\0", "\x1b[2J", "a" * 300, "'; --", "{0}%s", "absent.npy", "float32", "steps"]
VALUES = [*FLOATS, *INTEGERS, *TEXTS, *ODDITIES, *OPTIMIZERS]


def mutated_bytes(data: bytes, random: Random) -> bytes:
    result = bytearray(data)
    for _ in range(random.choice([1, 1, 2, 8])):
        at = random.randrange(min(len(result), random.choice([48, 2**20])) + 1)
        length = random.choice([1, 1, 4, 8])
        replacement = random.choice([random.randbytes(length), b"\xff" * length, bytes(length), b""])
        result[at : at + random.choice([0, length, length, length, len(result)])] = replacement
    return bytes(result)


def mutated_tree(tree: Any, random: Random) -> Any:
    if isinstance(tree, dict | list) and tree and random.random() < 0.9:
        copy, key = tree.copy(), random.choice(list(tree) if isinstance(tree, dict) else range(len(tree)))
        if random.random() < 0.1:
            del copy[key]
        else:
            copy[key] = mutated_tree(tree[key], random)
        return copy
    if random.random() < 0.03:
        for _ in range(random.choice([1, 40, 480])):
            tree = {"x": tree} if isinstance(tree, dict) else [tree]
        return tree
    return random.choice(FLOATS if isinstance(tree, float) and random.random() < 0.6 else VALUES)


def some_frame(opened: dict[str, Any], random: Random) -> bytes:
    """`opened` is the reply to "open"."""
    rows, flags = random.choice([0, 0, 1, 3]), random.choice([0, WANTS_REPLY, WANTS_REPLY, WEIGHTED])
    count = rows * (opened["size"] + 1 + (flags == WEIGHTED)) or opened["size"]
    payload = np.full(count, random.uniform(-1, 1))
    for _ in range(random.choice([0, 1, 3])):
        payload[random.randrange(count)] = random.choice(FLOATS)
    kind, loss = Kind.OBSERVATION if rows else Kind.GRADIENT, random.choice([1.0, 1.0, *FLOATS])
    header = INPUT_HEADER.pack(MAGIC, PROTOCOL, kind, flags, opened["set_id"], 0, rows, 0, opened["stamp"], loss)
    with np.errstate(all="ignore"):
        frame = header + payload.astype(opened["dtype"]).tobytes()
    return mutated_bytes(frame, random) if random.random() < 0.6 else frame


def some_request(names: list[str], random: Random) -> dict[str, Any]:
    requests = valid_requests(random.choice([*names, "made"]))
    # Resuming often keeps the sets learning.
    (request,) = random.choices(requests, [4 if r["op"] in ("create", "delete", "resume") else 1 for r in requests])
    for _ in range(random.choice([0, 1, 1, 1, 2])):
        request = mutated_tree(request, random)
    return request
