"""Where compiled code is kept between runs.

Numba's cache misses changes in other files, raises on a file that a power cut shortened, and raises where
nothing is writable. So each kernel gets a private folder, under a hash of all that shapes its code, and is
loaded only while that folder matches its checksum.
"""

import atexit
import fcntl
import hashlib
import os
import shutil
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import llvmlite
import llvmlite.binding as llvm
import numba
import numpy as np
from numba.core.caching import UserProvidedCacheLocator
from numba.core.compiler_lock import global_compiler_lock

from adaptd.native.sources import compiled_sources
from adaptd.protocol.folders import cache_folder

_config: Any = numba.config


def _fingerprint() -> str:
    machine = (llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), _config.CPU_NAME)
    tools = (numba.__version__, llvmlite.__version__, np.__version__, sys.version)
    sources = compiled_sources(Path(__file__).resolve().parents[1])
    return hashlib.sha256(repr((machine, tools, sources)).encode()).hexdigest()[:20]


# Taken as the code is imported: by the time a kernel is needed, an upgrade may have replaced the files.
_FINGERPRINT = _fingerprint()


class Locator(UserProvidedCacheLocator):
    """Leaves the installed files out of it, so that copies of the same code share a build, and may be replaced."""

    @classmethod
    def from_function(cls, py_func: Any, py_file: str) -> "Locator":
        return cls(py_func, py_file)

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return "numba"

    def get_source_stamp(self) -> Any:
        return _FINGERPRINT


def build_folder() -> Path:
    """The private folder for this code on this machine; a temporary one where there can be no other."""
    try:
        return _private_folder(cache_folder())
    except OSError:
        return _private_folder(_temporary_root())


def _private_folder(root: Path) -> Path:
    """Made anew if it has been deleted."""
    root.mkdir(mode=0o700, parents=True, exist_ok=True)
    folder = root / _FINGERPRINT
    folder.mkdir(mode=0o700, exist_ok=True)
    # Its files are unpickled and run, so nobody else may have written them.
    status = folder.lstat()
    if status.st_uid != os.geteuid() or status.st_mode & 0o022:
        raise PermissionError(f"other users can write to {folder}")
    with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
        probe.write(b"room")
    return folder


@cache
def _temporary_root() -> Path:
    root = tempfile.mkdtemp(prefix="adaptd-cache-")
    atexit.register(shutil.rmtree, root, ignore_errors=True)
    return Path(root)


def _checksum(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*/*")))).digest()


def is_cached(folder: Path) -> bool:
    """Whether a kernel's folder holds a whole build."""
    return (folder / "checksum").is_file() and (folder / "checksum").read_bytes() == _checksum(folder)


@contextmanager
def caching(name: str) -> Iterator[None]:
    """Points Numba's cache at this kernel's folder, with other processes kept out."""
    folder = build_folder() / name
    with open(folder.with_name(f"{name}.lock"), "w") as lock, global_compiler_lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_cached(folder):
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        users_own = _config.CACHE_DIR, _config.CACHE_LOCATOR_CLASSES
        _config.CACHE_DIR, _config.CACHE_LOCATOR_CLASSES = str(folder), f"{__name__}.{Locator.__name__}"
        try:
            yield
        finally:
            _config.CACHE_DIR, _config.CACHE_LOCATOR_CLASSES = users_own
        if not is_cached(folder):
            (folder / "checksum").write_bytes(_checksum(folder))
