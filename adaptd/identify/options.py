"""What `adaptd identify` was asked to do."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class IdentifyOptions:
    model: str
    log: Path
    output: Path
    validate: Path | None
    columns: Sequence[str]
    force: bool

    # For an arm.
    scales: Sequence[float]  # each joint's torque for a unit of logged current; empty where the log has torques
    trusts_scale: bool
    joints: Sequence[str] | None
    locked: dict[str, float]
    gravity: Sequence[float]
    payload_of: Path | None
    topic: str | None
