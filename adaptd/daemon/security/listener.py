"""Claims the daemon's address, and binds its sockets there."""

import errno
import fcntl
import grp
import logging
import os
import socket as sockets
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path

import zmq

from adaptd.daemon.security.authentication import STREAMS, guarded_context, require_key
from adaptd.daemon.security.connections import Connections
from adaptd.daemon.security.keyring import Keyring
from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.errors import AdaptdError, Invalid, quoted
from adaptd.protocol.sockets import new_socket
from adaptd.protocol.starting import STARTING_SOCKET

log = logging.getLogger("adaptd")

SHARED_MEMORY_SOCKET = "shared"
_OUR_FILES = {SHARED_MEMORY_SOCKET, STARTING_SOCKET, *(port.name.lower() for port in Port)}


@contextmanager
def locked_folder(folder: Path, if_taken: str) -> Iterator[int]:
    """Gives its descriptor. The lock ends with the process, however that ends, and needs no room on the disk."""
    descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY)
    try:
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise AdaptdError(if_taken) from None
        yield descriptor
    finally:
        os.close(descriptor)


class Listener:
    def __init__(self, endpoint: Endpoint, keyring: Keyring | None, group: str | None, stack: ExitStack) -> None:
        """The claim lasts until `stack` closes. TCP port 0 picks free ports."""
        self.keyring, self._group = keyring, _group_id(group)
        self.streams = {port: Connections() for port in STREAMS}  # filled only where keys are required
        self._claims = stack.enter_context(ExitStack())
        self._claimed: os.stat_result | None = None  # the folder that it has locked
        self._files: dict[str, os.stat_result] = {}  # the sockets that it has bound there
        self._ports: dict[zmq.Socket, Port] = {}
        self._complaint = ""
        self.endpoint = endpoint
        try:
            if endpoint.folder:
                self._claim(endpoint.folder)
            else:
                self.endpoint = _with_free_ports(endpoint)
        except OSError as error:
            raise AdaptdError(f"cannot listen at {endpoint}: {error.strerror}") from None

    @contextmanager
    def starting(self) -> Iterator[None]:
        """Meanwhile, a client on ipc can tell this daemon from none."""
        with ExitStack() as stack:
            if self.endpoint.folder:
                path = self.endpoint.folder / STARTING_SOCKET
                with suppress(OSError):  # binding the real sockets will report what is wrong with the folder
                    path.unlink(missing_ok=True)
                    stack.enter_context(sockets.socket(sockets.AF_UNIX, sockets.SOCK_DGRAM)).bind(str(path))
                    stack.callback(path.unlink, missing_ok=True)
                    self._restrict(path, 0o600, 0o060)
            yield

    def reclaim(self) -> bool:
        """Claims the folder again if socket files are gone from it. True means that `bind_again` should follow."""
        folder = self.endpoint.folder
        if folder is None or all(_is_there(folder / name, file) for name, file in self._files.copy().items()):
            return False
        try:
            if not _is_there(folder, self._claimed):
                self._claim(folder)
        except (OSError, AdaptdError) as error:
            if self._complaint != (complaint := str(error)):
                log.error("the sockets in %s are gone, and no command can reach this daemon: %s", folder, complaint)
            self._complaint = complaint
            return False
        self._complaint = ""
        return True

    def has_lost(self, name: str) -> bool:
        """Whether a socket's file is gone from a folder that is still, or again, this daemon's."""
        folder = self.endpoint.folder
        return bool(folder and not _is_there(folder / name, self._files[name]) and _is_there(folder, self._claimed))

    def is_unreachable(self, socket: zmq.Socket) -> bool:
        return self.has_lost(self._ports[socket].name.lower())

    def bind_again(self, socket: zmq.Socket) -> None:
        """In the thread that owns `socket`. The old binding stays, since ending it would close its connections."""
        if self.is_unreachable(socket):
            with suppress(AdaptdError, OSError):  # deleted again just now; the next round finds that
                self._bind(socket)
                if self._ports[socket] == Port.CONTROL:
                    log.warning("the sockets in %s were deleted; listening there again", self.endpoint.folder)

    def context(self, *streams: Port) -> AbstractContextManager[zmq.Context]:
        """A context in which to bind these ports, and perhaps the control socket."""
        return guarded_context(self.keyring, {port: self.streams[port] for port in streams})

    def bind(self, context: zmq.Context, kind: int, port: Port, **options: int) -> zmq.Socket:
        socket = new_socket(context, kind, self.endpoint, backlog=1024, **options)
        self._ports[socket] = port
        try:
            require_key(socket, port, self.keyring)
            self._bind(socket)
        except BaseException:
            socket.close()
            raise
        return socket

    def adopt(self, path: Path) -> None:
        """Sets the permissions of a socket file that has just been made, and remembers it for `has_lost`."""
        self._restrict(path, 0o600, 0o060)
        self._files[path.name] = path.stat()

    def _bind(self, socket: zmq.Socket) -> None:
        port = self._ports[socket]
        address = self.endpoint.address(port)
        try:
            socket.bind(address)
        except zmq.ZMQError as error:
            raise AdaptdError(f"cannot listen at {address}: {os.strerror(error.errno or 0)}") from None
        if self.endpoint.folder:
            self.adopt(self.endpoint.folder / port.name.lower())

    def _claim(self, folder: Path) -> None:
        taken = f"another daemon is serving at {self.endpoint}; stop it, or choose another --endpoint"
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        with ExitStack() as claim:
            # An ipc bind would silently unlink a live daemon's socket.
            descriptor = claim.enter_context(locked_folder(folder, taken))
            self._prepare_folder(folder)
            claim.callback(_remove_sockets, descriptor)
            self._claimed = os.fstat(descriptor)
            self._claims.push(claim.pop_all())

    def _restrict(self, path: Path, owner_mode: int, group_mode: int) -> None:
        if self._group is not None:
            os.chown(path, -1, self._group)
        path.chmod(owner_mode | (0 if self._group is None else group_mode))

    def _prepare_folder(self, folder: Path) -> None:
        status = folder.stat()
        if status.st_uid == os.geteuid() and {path.name for path in folder.iterdir()} <= _OUR_FILES:
            self._restrict(folder, 0o700, 0o050)
        elif status.st_mode & 0o002 or status.st_uid not in (0, os.geteuid()):
            raise Invalid(f"other users could replace sockets in {folder}; give the daemon a folder of its own")
        for path in (folder / name for name in _OUR_FILES):
            if os.path.lexists(path) and not path.is_socket():
                raise Invalid(f"{path} is in the way of a socket; give the daemon a folder of its own")


def _is_there(path: Path, known: os.stat_result | None) -> bool:
    try:
        return known is not None and os.path.samestat(path.stat(), known)
    except OSError:
        return False


def _remove_sockets(folder: int) -> None:
    """By the folder's descriptor, since by now its path may lead to another daemon's folder."""
    for name in _OUR_FILES:
        with suppress(FileNotFoundError):
            os.unlink(name, dir_fd=folder)


def _group_id(group: str | None) -> int | None:
    if group is None:
        return None
    # A number need not be in this machine's list, as in a container.
    if group.isdecimal() and len(group) <= 10 and int(group) < 2**32 - 1:
        return int(group)
    try:
        return grp.getgrnam(group).gr_gid
    except (KeyError, ValueError):
        raise Invalid(f"no group {quoted(group)} on this machine") from None


def _with_free_ports(endpoint: Endpoint) -> Endpoint:
    """Picks ports for port 0, and resolves a host name, which ZeroMQ cannot bind.

    A port that is taken is thus reported before the first start spends time compiling.
    """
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
