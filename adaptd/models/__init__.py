"""Models of machines, which turn raw signals into a set's rows. `client.track` takes any of them."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from adaptd.models.arm import Arm
    from adaptd.models.diff_drive import DiffDrive
    from adaptd.models.equations import Dynamics, Equation
    from adaptd.models.mujoco_model import MuJoCo

__all__ = ["Arm", "DiffDrive", "Dynamics", "Equation", "MuJoCo"]

# Each is imported on first use, since they need different libraries: Pinocchio, Numba or MuJoCo.
_MODULES = {
    "Arm": "arm",
    "DiffDrive": "diff_drive",
    "Dynamics": "equations",
    "Equation": "equations",
    "MuJoCo": "mujoco_model",
}


def __getattr__(name: str) -> Any:
    if name in _MODULES:
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
