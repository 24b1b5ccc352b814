"""What `adaptd identify` was asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from adaptd.protocol.errors import Invalid


@dataclass(frozen=True)
class IdentifyOptions:
    model: Path
    log: Path
    output: Path
    validate: Path | None
    columns: Sequence[str]
    start_s: float  # after the log's first sample
    stop_s: float
    force: bool

    # For a model that is simulated.
    model_name: str  # in a Python file
    inputs: Sequence[str]
    outputs: Sequence[str]
    params: Sequence[str]  # of an MJCF file

    # For an arm.
    scales: Sequence[float]  # each joint's torque for a unit of logged current; empty where the log has torques
    trusts_scale: bool
    joints: Sequence[str] | None
    locked: dict[str, float]
    gravity: Sequence[float]
    payload_of: Path | None
    topic: str | None

    def chosen(self, elapsed: np.ndarray) -> np.ndarray | slice:
        """Which of the log's samples are between --from and --to."""
        is_outside = (elapsed < self.start_s) | (elapsed > self.stop_s)
        if not is_outside.any():
            return slice(None)  # which copies nothing
        if is_outside[np.isfinite(elapsed)].all():
            problem = f"it lasts {np.nanmax(elapsed):.4g} s, and has nothing between --from and --to"
            raise Invalid(f"{problem}, which count from its first sample")
        return ~is_outside


def since_start(times: np.ndarray) -> np.ndarray:
    return times - next((t for t in times if np.isfinite(t)), 0.0)
