"""The work that every contender does: its sets and its inputs."""

import math
from collections.abc import Callable, Sequence
from itertools import cycle, starmap
from typing import Any

import numpy as np

from adaptd.protocol.frames import INPUT_HEADER, MAGIC, PROTOCOL, Kind
from adaptd.protocol.limits import SMALL_SET_ELEMENTS
from benchmarks.harness.timing import Call
from benchmarks.peers.settings import BOUND, CLIP_NORM, LR, MAX_RATE, RATE_HZ, SCALE

SIZE = 16
LARGEST_SIZE = 3_000_000
LIMITS = {"min": -BOUND, "max": BOUND, "scale": SCALE, "max_rate": MAX_RATE}
GUARD = {"max_loss": 1000.0}
LOSS = 1.0  # sent with every gradient, for the guard


def spec(size: int = SIZE, rate_hz: float = RATE_HZ, rule: str = "adam", names: int = 1) -> dict[str, Any]:
    """A set's table, with its elements shared among so many `names`."""
    params = {f"x{index}": {"init": 0.0, "shape": [size // names], **LIMITS} for index in range(names)}
    table = {"rate_hz": rate_hz, "max_age": math.inf, "guard": GUARD, "params": params}
    if rule == "rls":
        return {**table, "optimizer": rule}
    return {**table, "optimizer": {"name": rule, "lr": LR}, "clip_norm": CLIP_NORM}


def gradients(size: int = SIZE, dtype: str = "float64") -> list[np.ndarray]:
    """A gradient that needs clipping, and then its opposite, which keep the values moving and away from their bounds.

    A small set gets each many times in a row, since its screen would hold back a quick alternation as noise.
    """
    gradient = (1 + np.random.default_rng(0).random(size)).astype(dtype)
    run = 128 if size <= SMALL_SET_ELEMENTS else 1
    return [gradient] * run + [-gradient] * run


def with_losses(gradients: Sequence[Any]) -> list[tuple[Any, float]]:
    """The arguments for `push` or `step`."""
    return [(gradient, LOSS) for gradient in gradients]


def by_name(gradients: Sequence[np.ndarray], names: int) -> list[dict[str, np.ndarray]]:
    return [{f"x{index}": part for index, part in enumerate(np.split(gradient, names))} for gradient in gradients]


def observations(size: int = SIZE, rows: int = 1, count: int = 4096) -> list[tuple[np.ndarray, Any]]:
    """The arguments for `observe` or `fit`: noisy rows that excite every direction. A single row is flat."""
    random = np.random.default_rng(0)
    truth = random.uniform(-1, 1, size)
    regressors = random.normal(size=(count, size) if rows == 1 else (count, rows, size))
    targets = regressors @ truth + random.normal(0, 0.1, regressors.shape[:-1])
    return list(zip(regressors, targets.tolist() if rows == 1 else targets, strict=True))


def fed(call: Callable[..., Any], arguments: Sequence[Sequence[Any]]) -> Call:
    """A function that makes `call` with the next of `arguments`, round and round. It adds no Python frame."""
    return starmap(call, cycle(arguments)).__next__


def frame(description: dict[str, Any], payload: np.ndarray, rows: int = 0, flags: int = 0) -> bytes:
    """An input frame for the set that the `open` request described."""
    kind, set_id, stamp = Kind.OBSERVATION if rows else Kind.GRADIENT, description["set_id"], description["stamp"]
    return INPUT_HEADER.pack(MAGIC, PROTOCOL, kind, flags, set_id, 0, rows, 0, stamp, LOSS) + payload.tobytes()
