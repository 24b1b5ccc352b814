"""What a learner has learned: one block of memory, and named views of it."""

from typing import Any

import numpy as np

from adaptd.native.memory import zeroed
from adaptd.optim.records import PARAM_STATE, PROGRESS
from adaptd.optim.rules import RULES
from adaptd.protocol.sets import SetSpec


def _array_shapes(spec: SetSpec) -> dict[str, tuple[int, np.dtype]]:
    wanted = {
        "estimate": True,
        "output": spec.rate_limited,
        **RULES[spec.optimizer.name].moments._asdict(),
        "batch_mean": spec.batch > 1,
        "good": spec.guard,
        "candidate": spec.guard,
    }
    size = spec.layout.size
    shapes = {name: (size, spec.numpy_dtype) for name, used in wanted.items() if used}
    if spec.optimizer.name == "rls":
        shapes["factor"] = (size * (size + 1), np.dtype(np.float64))
    return shapes


class StateLayout:
    """Where everything lies in the block of a set with this spec."""

    def __init__(self, spec: SetSpec) -> None:
        self.counters_bytes = self.total_bytes = PROGRESS.itemsize + len(spec.params) * PARAM_STATE.itemsize
        self.arrays: dict[str, tuple[slice, np.dtype]] = {}
        for name, (count, dtype) in _array_shapes(spec).items():
            start = (self.total_bytes // 64 + 1) * 64
            self.total_bytes = start + count * dtype.itemsize
            self.arrays[name] = (slice(start, self.total_bytes), dtype)


class State:
    """A learner's own state, or a copy. A copy of only `counters_bytes` has no arrays."""

    def __init__(self, layout: StateLayout, block: np.ndarray | None = None) -> None:
        self.block = zeroed(layout.total_bytes) if block is None else block
        self.progress: Any = self.block[: PROGRESS.itemsize].view(PROGRESS)[0]
        self.params: Any = self.block[PROGRESS.itemsize : layout.counters_bytes].view(PARAM_STATE)
        self.arrays: dict[str, np.ndarray] = {}
        if self.block.size == layout.total_bytes:
            self.arrays = {name: self.block[where].view(dtype) for name, (where, dtype) in layout.arrays.items()}

    @property
    def output(self) -> np.ndarray:
        return self.arrays.get("output", self.arrays["estimate"])
