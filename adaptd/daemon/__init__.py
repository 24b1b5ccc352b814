"""The control plane: start-up, the config file, commands, saved state, telemetry and keys."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from adaptd.daemon.daemon import Daemon

__all__ = ["Daemon"]


def __getattr__(name: str) -> Any:
    """Checking a config or making a key should not wait for Numba."""
    if name == "Daemon":
        from adaptd.daemon.daemon import Daemon

        return Daemon
    raise AttributeError(f"module 'adaptd.daemon' has no attribute {name!r}")
