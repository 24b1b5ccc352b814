"""A robot on two driven wheels."""

import math
from typing import Any

import numpy as np

from adaptd.models.equations import Dynamics
from adaptd.protocol.errors import Invalid, quoted

_RADIUS_RANGE, _TRACK_RANGE = 1.25, 2.0  # as factors; wheels that skid act as if they were much further apart
_LONGEST_DELAY_S = 0.5


def _change(x: np.ndarray, u: np.ndarray, p: Any) -> tuple[float, float, float]:
    left, right = p["left_radius"] * u[0], p["right_radius"] * u[1]
    return (left + right) / 2 * math.cos(x[2]), (left + right) / 2 * math.sin(x[2]), (right - left) / p["track"]


class DiffDrive(Dynamics):
    """Learns `left_radius`, `right_radius` and `track` in metres, and the `delay` of the pose's stamps in seconds.

    The inputs are the left and the right wheel's angles in radians, which rise as the robot goes forwards, and must not
    wrap. The outputs are x, y and heading of the point midway between the wheels, from something other than the wheels.

    radius, track: the nominal sizes
    """

    def __init__(self, radius: float, track: float) -> None:
        for name, size in (("radius", radius), ("track", track)):
            if not isinstance(size, int | float) or not 0 < size < math.inf:
                raise Invalid(f"{name} must be a length in metres, above 0, not {quoted(size)}")
        # The sizes change in steps, with a load or a new tyre. Slow errors are slip, and must not be followed as drift.
        length = {"unit": "m", "drift": 0.0}
        wheel = {"init": radius, "min": radius / _RADIUS_RANGE, "max": radius * _RADIUS_RANGE, **length}
        params = {
            "left_radius": wheel,
            "right_radius": dict(wheel),
            "track": {"init": track, "min": track / _TRACK_RANGE, "max": track * _TRACK_RANGE, **length},
            "delay": {"init": 0.0, "min": -_LONGEST_DELAY_S, "max": _LONGEST_DELAY_S, "unit": "s"},
        }
        super().__init__(_change, params, state=[0.0, 0.0, 0.0], delay="delay")

    def check_inputs(self, inputs: np.ndarray) -> None:
        if inputs.size != 2:
            raise Invalid(f"DiffDrive needs two inputs, the left and the right wheel's angles, not {inputs.size}")

    def advance(self, t: np.ndarray, inputs: np.ndarray, *rest: Any) -> np.ndarray:
        """Turns the angles into the speeds that hold between them, so that no tick is lost."""
        speeds = np.diff(inputs, axis=0) / np.diff(t)[:, None]
        return super().advance(t, np.vstack([speeds, speeds[-1:]]), *rest)
