"""The control plane: start-up, requests, saved state, telemetry and keys."""

from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from adaptd.daemon.daemon import Daemon

__all__ = ["Daemon"]


def __getattr__(name: str) -> Any:
    """Imports `Daemon` on first use, so that making a key does not wait for Numba."""
    if name == "Daemon":
        try:
            from adaptd.daemon.daemon import Daemon
        except AttributeError as error:  # Python would take it to mean that there is no such name, and drop it
            raise ImportError(f"the daemon cannot be imported: {error}") from error
        return Daemon
    raise AttributeError(f"module 'adaptd.daemon' has no attribute {name!r}")
