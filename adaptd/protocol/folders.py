"""Where a user's files go by default, after the XDG base directory convention."""

import os
from pathlib import Path

from adaptd.protocol.errors import Invalid, quoted


def user_path(given: str | os.PathLike) -> Path:
    """A path as a user wrote it, which may start with `~`."""
    path = Path(given)
    if "\0" in str(path):
        raise Invalid(f"the path {quoted(path)} holds a null character")
    try:
        return path.expanduser()
    except RuntimeError:
        raise Invalid(f"{quoted(path)}: there is no home folder {quoted(path.parts[0])}; give the whole path") from None


def _folder(variable: str, fallback: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{fallback}")) / "adaptd"


def cache_folder() -> Path:
    chosen = os.environ.get("ADAPTD_CACHE")
    return (user_path(chosen) if chosen else _folder("XDG_CACHE_HOME", ".cache")).absolute()


def state_folder() -> Path:
    return _folder("XDG_STATE_HOME", ".local/state")


def keys_folder() -> Path:
    return _folder("XDG_CONFIG_HOME", ".config") / "keys"
