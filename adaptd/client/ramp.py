"""How the values that a controller reads catch up with the daemon's, after a gap or a restart."""

import math
from typing import Any, NamedTuple

import numpy as np

from adaptd.protocol.frames import LAST_JUMP_BIT
from adaptd.protocol.layout import Layout, converted, mismatch


class Envelope(NamedTuple):
    """What limits a ramp. Each array has one entry for each element."""

    max_rate: np.ndarray
    low: np.ndarray
    high: np.ndarray
    frozen_at: np.ndarray  # the stamp of the element's freeze, or 0 if it is not frozen
    jump_bits: np.ndarray  # which bit of a frame's `jumped` stands for the element's parameter

    @classmethod
    def of(cls, description: dict[str, Any], layout: Layout) -> "Envelope | None":
        """In the order of `layout`. None if nothing limits the set's rate."""
        params = {
            param["name"]: {**param, "jump_bit": min(index, LAST_JUMP_BIT)}
            for index, param in enumerate(description["params"])
        }
        if description["clock"] != "wall" or all(param["max_rate"] is None for param in params.values()):
            return None

        def flat(key: str, default: float, dtype: type = float) -> np.ndarray:
            array: np.ndarray = np.full(layout.size, default, dtype)
            for name, field in layout.fields.items():
                if (given := params[name].get(key)) is not None:
                    array[field.start : field.stop] = given
            return array

        dtype = np.dtype(description["dtype"])
        low, high = -_rounded_down(-flat("min", -math.inf), dtype), _rounded_down(flat("max", math.inf), dtype)
        return cls(flat("max_rate", math.inf), low, high, flat("frozen_at", 0), flat("jump_bit", 0, np.int8))


def _rounded_down(bounds: np.ndarray, dtype: np.dtype) -> np.ndarray:
    nearest = converted(bounds, dtype)
    with np.errstate(over="ignore"):
        return np.where(nearest > bounds, np.nextafter(nearest, dtype.type(-math.inf)), nearest)


class Ramp:
    """Moves values towards a goal at `max_rate`. A freeze holds them, but even then they go inside the bounds."""

    def __init__(self, shown: np.ndarray, shown_layout: Layout, layout: Layout, stamp: int) -> None:
        """Starts from the values `shown`, by name. A freeze from before `stamp` does not stop it."""
        # In float64, since float32 would round small moves away. NaN is for what has never been shown.
        self._position = np.full(layout.size, math.nan) if shown_layout.fields else shown.astype(float)
        for name, old in shown_layout.fields.items():
            if not mismatch(name, layout.fields.get(name), old):
                new = layout.fields[name]
                self._position[new.start : new.stop] = shown[old.start : old.stop]
        self._goal_moved_after: Any = float(stamp)
        self.froze_at = self.lagged_at = 0  # when a frame last turned to frozen, and when a read last lagged

    def note_new_goal(self, goal: np.ndarray, old_goal: np.ndarray, old_stamp: int) -> None:
        """Releases the frozen elements whose goal has moved, since only a command can have moved them."""
        self._goal_moved_after = np.where(goal != old_goal, float(old_stamp), self._goal_moved_after)

    def advance(
        self, goal: np.ndarray, envelope: Envelope, seconds: float, jumped: int, is_paused: bool
    ) -> tuple[np.ndarray, float]:
        """Returns the values to show, which are `goal` itself once it is reached, and how many seconds they lag.

        What a freeze holds does not count as lagging.
        """
        held = envelope.frozen_at > self._goal_moved_after
        reach = envelope.max_rate * max(seconds, 1e-9)
        reach[(held | is_paused) & (reach < math.inf)] = 0
        if jumped:
            reach[(np.int64(jumped) >> envelope.jump_bits) & 1 == 1] = math.inf
        start = np.where(np.isnan(self._position), goal, self._position)
        moved = np.clip(goal, start - reach, start + reach)
        # A goal outside the bounds that we know means that the daemon has just widened them.
        self._position = np.clip(moved, np.minimum(envelope.low, goal), np.maximum(envelope.high, goal))
        lag = float(np.max(np.abs(goal - self._position) / envelope.max_rate, where=~held, initial=0))
        return self._shown(goal), lag

    def go_straight(self, goal: np.ndarray, envelope: Envelope, seconds: float) -> np.ndarray:
        """The way back from a trial, as the daemon takes it: all elements arrive together, and no freeze holds them."""
        start = np.where(np.isnan(self._position), goal, self._position)
        needed = float(np.max(np.abs(goal - start) / envelope.max_rate))
        self._position = goal.astype(float) if seconds >= needed else start + (goal - start) * (seconds / needed)
        return self._shown(goal)

    def _shown(self, goal: np.ndarray) -> np.ndarray:
        if np.array_equal(self._position, goal):
            return goal
        values = self._position.astype(goal.dtype)
        values.flags.writeable = False
        return values
