"""Memory to share with a client. It asks libc, since Python from conda-forge or uv lacks `os.memfd_create`."""

import ctypes
import fcntl
import os

from adaptd.native.foreign import libc

# From Linux's headers, where they are the same for every processor.
_MFD_CLOEXEC, _MFD_ALLOW_SEALING = 1, 2
_F_ADD_SEALS, _F_SEAL_SEAL, _F_SEAL_SHRINK, _F_SEAL_GROW = 1033, 1, 2, 4


def sealed_memory(name: str, size: int) -> int:
    """A descriptor of a file that nobody can resize. A client that shrank it would crash the engine with SIGBUS."""
    descriptor = libc.memfd_create(name.encode(), _MFD_CLOEXEC | _MFD_ALLOW_SEALING)
    if descriptor < 0:
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
    try:
        os.ftruncate(descriptor, size)
        fcntl.fcntl(descriptor, _F_ADD_SEALS, _F_SEAL_SHRINK | _F_SEAL_GROW | _F_SEAL_SEAL)
    except OSError:
        os.close(descriptor)
        raise
    return descriptor
