"""Requests of every operation, with every key filled in, and values that fit few of those keys."""

import msgpack
import numpy as np

from tests.support import spec

ODDITIES = [None, True, False, b"", b"\xff", [], {}, [[]], [[1.0], [1.0, 2.0]], msgpack.ExtType(1, b"\x08\0\0\0")]
ODDITIES += [np.zeros((3, 1)), np.ones(3, np.float32), np.full(3, np.nan), msgpack.Timestamp(1)]


def valid_requests(name):
    """For a set of that name with three elements in "x". What they create is called "made"."""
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
    moving = {"params": ["x"], "immediate": True, "for_s": 5.0}
    bodies = [
        *((op, {}) for op in ("open", "spec", "snapshots", "own_values", "dump")),
        ("status", {"full": True}),
        ("get", {"binary": True}),
        *(("step", {"gradient": gradient, "loss": 1.0}) for gradient in ([1.0] * 3, {"x": [1.0] * 3})),
        ("share", {"set_id": 1}),
        ("freeze", {"params": ["x"]}),
        ("resume", {"params": ["x"], "clear_guard": True}),
        ("assign", {"values": {"x": [1.0, 2.0, 3.0]}, "immediate": True}),
        *((op, moving) for op in ("promote", "reset")),
        *((op, {"trial": 1}) for op in ("trial", "keep", "end_trial")),
        *(("configure", {"changes": changes}) for changes in ({"lr": 0.5}, {"params": {"x": param}}, settings, made)),
        ("create", {"set": "made", "spec": made}),
        ("delete", {"set": "made"}),
        ("snapshot", {"name": "x", "values": {"x": [1.0, 2.0, 3.0]}}),
        ("delete_snapshot", {"name": "y"}),
        ("snapshot_values", {"name": "x"}),
        ("restore", {"name": "x", **moving}),
        ("rollback", {"ago": 1.0, **moving}),
        ("diff", {"name": "x", "other": "x"}),
        ("snapshots", {"saves_of": ["x"]}),
        ("history", {"limit": 5}),
    ]
    inputs = {"op": "inputs", "by": "fuzz", "cursors": {name: {"set_id": 1, "position": 0}}, "last": True}
    return [*({"op": op, "by": "fuzz", "set": name, **body} for op, body in bodies), inputs]
