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

import llvmlite.binding as llvm
import numba
from numba.core.caching import UserProvidedCacheLocator
from numba.core.compiler_lock import global_compiler_lock

from adaptd.protocol.folders import cache_folder

_PACKAGE = Path(__file__).resolve().parents[1]
_SOURCES = ("native/*.py", "optim/*.py", "engine/*.py", "protocol/frames.py", "protocol/channel.py")
_config: Any = numba.config


class Locator(UserProvidedCacheLocator):
    """Leaves the install's path out, so that every copy of the same code shares one build."""

    @classmethod
    def get_suitable_cache_subpath(cls, py_file: str) -> str:
        return "numba"


@cache
def build_folder() -> Path:
    """The private folder for this code on this machine; a temporary one where there can be no other."""
    try:
        root = cache_folder()
        root.mkdir(mode=0o700, parents=True, exist_ok=True)
        folder = root / _fingerprint()
        folder.mkdir(mode=0o700, exist_ok=True)
        # Its files are unpickled and run, so nobody else may have written them.
        status = folder.lstat()
        if status.st_uid == os.geteuid() and not status.st_mode & 0o022:
            with tempfile.TemporaryFile(dir=folder, buffering=0) as probe:
                probe.write(b"room")
            return folder
    except OSError:
        pass
    temporary = tempfile.mkdtemp(prefix="adaptd-cache-")
    atexit.register(shutil.rmtree, temporary, ignore_errors=True)
    folder = Path(temporary, _fingerprint())
    folder.mkdir(mode=0o700)
    return folder


def _fingerprint() -> str:
    machine = (llvm.get_host_cpu_name(), llvm.get_host_cpu_features().flatten(), _config.CPU_NAME)
    digest = hashlib.sha256(repr((machine, numba.__version__, sys.version)).encode())
    for path in sorted(path for pattern in _SOURCES for path in _PACKAGE.glob(pattern)):
        digest.update(path.read_bytes())
    return digest.hexdigest()[:20]


def _checksum(folder: Path) -> bytes:
    return hashlib.sha256(b"".join(path.read_bytes() for path in sorted(folder.glob("*/*")))).digest()


def is_cached(name: str) -> bool:
    folder = build_folder() / name
    return (folder / "checksum").is_file() and (folder / "checksum").read_bytes() == _checksum(folder)


@contextmanager
def caching(name: str) -> Iterator[None]:
    """Points Numba's cache at this kernel's folder, with other processes kept out."""
    folder = build_folder() / name
    with open(build_folder() / f"{name}.lock", "w") as lock, global_compiler_lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not is_cached(name):
            shutil.rmtree(folder, ignore_errors=True)
        folder.mkdir(exist_ok=True)
        users_own = _config.CACHE_DIR, _config.CACHE_LOCATOR_CLASSES
        _config.CACHE_DIR, _config.CACHE_LOCATOR_CLASSES = str(folder), f"{__name__}.{Locator.__name__}"
        try:
            yield
        finally:
            _config.CACHE_DIR, _config.CACHE_LOCATOR_CLASSES = users_own
        if not is_cached(name):
            (folder / "checksum").write_bytes(_checksum(folder))
