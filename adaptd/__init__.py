"""Real-time online adaptation of robot controller parameters."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from adaptd.client import Client, OpenedSet, Values, connect
from adaptd.protocol.errors import AdaptdError, Invalid, Refused, Unavailable

if TYPE_CHECKING:
    from adaptd.daemon import Daemon

__all__ = [
    "AdaptdError",
    "Client",
    "Daemon",
    "Invalid",
    "OpenedSet",
    "Refused",
    "Unavailable",
    "Values",
    "connect",
]

# A robot node that only connects should not pay for importing Numba.
_ON_FIRST_USE = {"Daemon": "adaptd.daemon", "Tuner": "adaptd.tuning.tuner"}


def __getattr__(name: str) -> Any:
    if name in ("models", "optim"):
        return import_module(f"adaptd.{name}")
    if name in _ON_FIRST_USE:
        return getattr(import_module(_ON_FIRST_USE[name]), name)
    raise AttributeError(f"module 'adaptd' has no attribute {name!r}")
