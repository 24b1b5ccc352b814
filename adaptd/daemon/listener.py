"""Claims the daemon's address, and binds its sockets there."""

import errno
import fcntl
import grp
import os
import socket as sockets
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import zmq

from adaptd.daemon.access import Admission, access_options, guarded_context
from adaptd.daemon.keyring import Keyring
from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.errors import AdaptdError, Invalid, quoted
from adaptd.protocol.keys import Role
from adaptd.protocol.sockets import new_socket

SHARED_MEMORY_SOCKET = "shared"
_OUR_FILES = {SHARED_MEMORY_SOCKET, *(port.name.lower() for port in Port)}


@contextmanager
def locked_folder(folder: Path, if_taken: str) -> Iterator[None]:
    """The lock ends with the process, however that ends, and needs no room on the disk."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AdaptdError(if_taken) from None
        yield
    finally:
        os.close(descriptor)


class Listener:
    def __init__(self, endpoint: Endpoint, keyring: Keyring | None, group: str | None, stack: ExitStack) -> None:
        """The claim lasts until `stack` closes. TCP port 0 picks free ports."""
        self.keyring, self._group = keyring, _group_id(group)
        self.admissions: set[Admission] = set()
        taken = f"another daemon is serving at {endpoint}; stop it, or choose another --endpoint"
        try:
            if endpoint.folder:
                endpoint.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
                # An ipc bind would silently unlink a live daemon's socket.
                stack.enter_context(locked_folder(endpoint.folder, taken))
                self._prepare_folder(endpoint.folder)
                stack.callback(_remove_sockets, endpoint.folder)
            else:
                endpoint = _with_free_ports(endpoint)
        except OSError as error:
            raise AdaptdError(f"cannot listen at {endpoint}: {error.strerror}") from None
        self.endpoint = endpoint

    def context(self) -> AbstractContextManager[zmq.Context]:
        return guarded_context(self.keyring, self.admissions)

    def bind(self, context: zmq.Context, kind: int, port: Port, least: Role, **options: int) -> zmq.Socket:
        socket = new_socket(
            context, kind, self.endpoint, backlog=1024, **access_options(self.keyring, least), **options
        )
        try:
            socket.bind(self.endpoint.address(port))
        except zmq.ZMQError as error:
            socket.close()
            raise AdaptdError(
                f"cannot listen at {self.endpoint.address(port)}: {os.strerror(error.errno or 0)}"
            ) from None
        if self.endpoint.folder:
            self.restrict(self.endpoint.folder / port.name.lower())
        return socket

    def restrict(self, path: Path, owner_mode: int = 0o600, group_mode: int = 0o060) -> None:
        if self._group is not None:
            os.chown(path, -1, self._group)
        path.chmod(owner_mode | (0 if self._group is None else group_mode))

    def _prepare_folder(self, folder: Path) -> None:
        status = folder.stat()
        if status.st_uid == os.geteuid() and {path.name for path in folder.iterdir()} <= _OUR_FILES:
            self.restrict(folder, 0o700, 0o050)
        elif status.st_mode & 0o002 or status.st_uid not in (0, os.geteuid()):
            raise Invalid(f"other users could replace sockets in {folder}; give the daemon a folder of its own")
        for path in (folder / name for name in _OUR_FILES):
            if os.path.lexists(path) and not path.is_socket():
                raise Invalid(f"{path} is in the way of a socket; give the daemon a folder of its own")


def _remove_sockets(folder: Path) -> None:
    for name in _OUR_FILES:
        (folder / name).unlink(missing_ok=True)


def _group_id(group: str | None) -> int | None:
    try:
        return None if group is None else int(group) if group.isdigit() else grp.getgrnam(group).gr_gid
    except KeyError:
        raise Invalid(f"no group {quoted(group)} on this machine") from None


def _with_free_ports(endpoint: Endpoint) -> Endpoint:
    """Finds a port in use before the first start spends time compiling. ZeroMQ binds no host names."""
    family = sockets.AF_INET6 if endpoint.is_ipv6 else sockets.AF_INET
    for _ in range(100):
        with ExitStack() as probes:
            host, first = endpoint.host, endpoint.port
            try:
                for port in Port:
                    probe = probes.enter_context(sockets.create_server((host, first + port), family=family))
                    host, first = host if endpoint.is_ipv6 else probe.getsockname()[0], first or probe.getsockname()[1]
            except OverflowError:
                continue
            except OSError as error:
                cause = str(error.strerror).partition(" (while")[0]
                if error.errno != errno.EADDRINUSE:
                    advice = "give an address of this machine, and a port that this user may open"
                    raise AdaptdError(f"cannot listen at {endpoint}: {cause}; {advice}") from None
                if not endpoint.port:
                    continue
                raise AdaptdError(
                    f"cannot listen at {endpoint}, which takes {len(Port)} ports in a row: {cause}; "
                    "is another daemon serving there?"
                ) from None
            return replace(endpoint, host=host, port=first)
    raise AdaptdError(f"found no {len(Port)} free ports in a row on {endpoint.host}")
