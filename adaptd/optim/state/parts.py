"""What a learner has learned: one block of memory, made of the parts that its stages declare."""

from collections.abc import Callable
from enum import Enum
from typing import Any, NamedTuple

import numpy as np

from adaptd.native.memory import zeroed
from adaptd.schema.params import ParamSpec
from adaptd.schema.sets import SetSpec


class Per(Enum):
    """What a part has one entry for. That says how it follows a set whose parameters have changed."""

    SET = "set"
    LAYOUT = "layout"  # as SET, but it means something only beside exactly these parameters
    PARAM = "param"
    ELEMENT = "element"
    PAIR = "pair"  # of elements: a triangular system


class Part(NamedTuple):
    """One array of the state. It starts as zeros, and does so again whenever it cannot be carried over."""

    dtype: Any
    per: Per
    length: int = 1  # for SET, LAYOUT and PAIR
    basis: object = None  # it carries over to other settings only while this stays equal
    param_basis: Callable[[ParamSpec], tuple] | None = None  # likewise, for each parameter's share of it
    resets: bool = False  # `reset` clears the named parameters' shares; the rest when it names them all
    is_values: bool = False  # it holds values of the set, so it starts as a copy of the output rather than as zeros
    is_counter: bool = False  # it is small, and in every copy that a monitor takes
    lasts_restart: bool = True

    def count(self, spec: SetSpec) -> int:
        return {Per.PARAM: len(spec.params), Per.ELEMENT: spec.layout.size}.get(self.per, self.length)


def unpacked(system: np.ndarray, size: int) -> np.ndarray:
    """A PAIR part, which holds each row from its diagonal on, as a matrix of `size` rows and one column more."""
    matrix = np.zeros((size, size + 1))
    matrix[np.triu_indices(size, m=size + 1)] = system
    return matrix


def packed(matrix: np.ndarray) -> np.ndarray:
    return matrix[np.triu_indices(len(matrix), m=len(matrix) + 1)]


class StateLayout:
    """Where each part lies in the block. The counters come first."""

    def __init__(self, spec: SetSpec, parts: dict[str, Part]) -> None:
        self.parts, self.counters_bytes, self.total_bytes = parts, 0, 0
        self.places: dict[str, slice] = {}
        for name, part in sorted(parts.items(), key=lambda item: not item[1].is_counter):
            start = self.total_bytes if part.is_counter else (self.total_bytes // 64 + 1) * 64
            start += -start % 8
            self.total_bytes = start + part.count(spec) * np.dtype(part.dtype).itemsize
            self.places[name] = slice(start, self.total_bytes)
            self.counters_bytes = self.total_bytes if part.is_counter else self.counters_bytes


class Arrays:
    """A state's parts by name."""

    def __init__(self, arrays: dict[str, np.ndarray]) -> None:
        self.arrays = arrays

    def record(self, name: str) -> Any:
        return self.arrays[name][0]

    @property
    def progress(self) -> Any:
        return self.record("progress")

    @property
    def tallies(self) -> Any:
        return self.arrays["tallies"]

    def count(self, name: str) -> int:
        return int(self.arrays[name][0])

    @property
    def is_tripped(self) -> bool:
        return bool(self.record("trip")["cause"])

    @property
    def output(self) -> np.ndarray:
        return self.arrays.get("output", self.arrays["estimate"])

    @property
    def goal(self) -> np.ndarray:
        return self.arrays.get("goal", self.arrays["estimate"])

    @property
    def candidate(self) -> np.ndarray:
        """What a shadow set has learned."""
        return self.arrays["estimate"]

    @property
    def shows_trial(self) -> bool:
        """Whether the output has a trial's values, or is on its way to or from them."""
        return bool(self.record("trial")["running"] or self.record("ramp")["returning"])


class State(Arrays):
    """A learner's own state, or a copy. A copy of only `counters_bytes` has only the counters."""

    def __init__(self, layout: StateLayout, block: np.ndarray | None = None) -> None:
        self.block = zeroed(layout.total_bytes) if block is None else block
        self.is_whole = self.block.size == layout.total_bytes
        places = {name: place for name, place in layout.places.items() if place.stop <= self.block.size}
        super().__init__({name: self.block[place].view(layout.parts[name].dtype) for name, place in places.items()})

    def undo_trial(self) -> None:
        """Makes a whole copy what it would be without the trial that it shows, if any."""
        if self.record("trial")["running"]:
            self.goal[:] = self.arrays["before_trial"]
        if self.shows_trial:
            self.output[:] = self.goal
            self.record("trial")["running"] = self.record("ramp")["returning"] = False


class Scratch(NamedTuple):
    """An array that holds nothing from one input to the next, or only settings."""

    length: int
    dtype: Any = np.float64


class Stage(NamedTuple):
    """A field of `record` that is named like a part or a scratch array, of any stage, gets that array's address."""

    record: np.dtype
    settings: dict[str, Any]  # the other fields; a Kernel stands for its address
    parts: dict[str, Part]
    scratch: dict[str, Scratch]
