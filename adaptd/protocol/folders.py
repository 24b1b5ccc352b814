"""Where a user's files go by default, after the XDG base directory convention."""

import os
from pathlib import Path


def _folder(variable: str, fallback: str) -> Path:
    return Path(os.environ.get(variable) or os.path.expanduser(f"~/{fallback}")) / "adaptd"


def cache_folder() -> Path:
    return Path(os.environ.get("ADAPTD_CACHE") or _folder("XDG_CACHE_HOME", ".cache"))


def state_folder() -> Path:
    return _folder("XDG_STATE_HOME", ".local/state")


def keys_folder() -> Path:
    return _folder("XDG_CONFIG_HOME", ".config") / "keys"
