"""Input that is nearly right, which gets further into a reader than noise does."""

import math
from random import Random
from typing import Any

import msgpack
import numpy as np

from adaptd.protocol.frames import INPUT_HEADER, MAGIC, PROTOCOL, WANTS_REPLY, WEIGHTED, Kind
from adaptd.protocol.optimizers import OPTIMIZERS
from tests.support import spec

FLOATS = [0.0, -0.0, 1.0, -1.0, 0.5, 1e-3, 5e-324, 1e-40, 1e15, 1e38, 1e149, 1.7e308, math.inf, -math.inf, math.nan]
INTEGERS = [0, 1, 2, -1, 255, 2**16, 2**24 + 1, 2**31, 2**32 - 1, 2**53, 2**63 - 1, -(2**63), 2**64 - 1]
TEXTS = ["", " ", "x", "y", "é", "\0", "\x1b[2J", "a" * 300, "'; --", "{0}%s", "absent.npy", "float32", "steps"]
ODDITIES = [None, True, False, b"", b"\xff", [], {}, [[]], [[1.0], [1.0, 2.0]], msgpack.ExtType(1, b"\x08\0\0\0")]
ODDITIES += [np.zeros((3, 1)), np.ones(3, np.float32), np.full(3, np.nan), msgpack.Timestamp(1)]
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
    param = {"scale": 1.0, "max_rate": 50.0, "dead_zone": 0.0, "unit": "kg", "persist": True}
    settings = {
        "batch": 1,
        "clip_norm": 5.0,
        "leak": 0.1,
        "max_age": 9.0,
        "schedule": {"name": "cosine", "steps": 50, "warmup": 2, "floor": 0.1},
        "guard": {"max_loss": 1e9, "ratio": 50.0, "smooth_s": 1.0, "for_s": 1.0},
    }
    made = spec(3, {"name": "adam", "lr": 0.1, "eps": 1e-8}, param, dtype="float64", clock="wall", **settings)
    moving = {"params": ["x"], "immediate": True}
    bodies = {
        **{op: {} for op in ("open", "spec", "snapshots")},
        "status": {"full": True},
        "get": {"binary": True},
        "step": {"gradient": random.choice([[1.0] * 3, {"x": [1.0] * 3}]), "loss": 1.0},
        "share": {"set_id": 1},
        "freeze": {"params": ["x"]},
        "resume": {"params": ["x"], "clear_guard": True},
        "assign": {"values": {"x": [1.0, 2.0, 3.0]}, "immediate": True},
        "reset": moving,
        "configure": {"changes": random.choice([{"lr": 0.5}, {"params": {"x": param}}, settings, made])},
        "create": {"set": "made", "spec": made},
        "delete": {"set": "made"},
        "snapshot": {"name": "x", "values": {"x": [1.0, 2.0, 3.0]}},
        "delete_snapshot": {"name": "y"},
        "snapshot_values": {"name": "x"},
        "restore": {"name": "x", **moving},
        "rollback": {"ago": 1.0, **moving},
        "diff": {"name": "x", "other": "x"},
        "history": {"limit": 5},
    }
    op = random.choice([*bodies, *["create", "delete", "configure"] * 3, "resume", "resume"])
    request = {"op": op, "by": "fuzz", "set": random.choice([*names, "made"]), **bodies[op]}
    for _ in range(random.choice([0, 1, 1, 1, 2])):
        request = mutated_tree(request, random)
    return request
