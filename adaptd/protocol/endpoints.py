"""One address names a daemon; this derives its sockets from it."""

import ipaddress
import os
import re
from dataclasses import dataclass
from enum import IntEnum
from pathlib import Path

from adaptd.protocol.errors import AdaptdError, Invalid, quoted
from adaptd.protocol.folders import user_path

_MAX_SOCKET_PATH = 107
_TCP = re.compile(r"tcp://(\*|[a-z0-9][\w.-]*|\[[0-9a-f.]*:[0-9a-f:.]*(?:%[\w.-]+)?\]):(\*|\d{1,5})/*", re.ASCII | re.I)


class Port(IntEnum):
    """A daemon's sockets: over ipc a file of that name in its folder, and over TCP its port plus this number."""

    CONTROL = 0
    TELEMETRY = 1
    SMALL_IN = 2
    SMALL_OUT = 3
    LARGE_IN = 4
    LARGE_OUT = 5


def engine_ports(large: bool) -> tuple[Port, Port]:
    """Where an engine takes gradients, and where it publishes values."""
    return (Port.LARGE_IN, Port.LARGE_OUT) if large else (Port.SMALL_IN, Port.SMALL_OUT)


@dataclass(frozen=True)
class Endpoint:
    folder: Path | None = None  # ipc
    host: str = ""  # TCP
    port: int = 0

    @classmethod
    def parse(cls, text: str | None = None) -> "Endpoint":
        """`text`, else $ADAPTD_ENDPOINT, else this user's own folder."""
        text = text or os.environ.get("ADAPTD_ENDPOINT")
        if not text:
            return cls(folder=_default_folder())
        if text.startswith("ipc://") and len(text) > len("ipc://"):
            return cls(folder=_socket_folder(text.removeprefix("ipc://")))
        if text.startswith("tcp://"):
            return cls._parse_tcp(text)
        raise Invalid(f"endpoint {quoted(text)} must look like ipc:///some/folder or tcp://host:port")

    @classmethod
    def _parse_tcp(cls, text: str) -> "Endpoint":
        highest = 65536 - len(Port)
        match = _TCP.fullmatch(text.strip())
        if not match or (port := int(match[2].replace("*", "0"))) > highest:
            raise Invalid(f"endpoint {quoted(text)} must look like tcp://host:port, with a port up to {highest}")
        host = match[1].strip("[]") if "%" in match[1] else match[1].strip("[]").lower()
        return cls(host={"localhost": "127.0.0.1", "*": "0.0.0.0"}.get(host, host), port=port)

    @property
    def is_local(self) -> bool:
        """Whether only this machine can reach it."""
        try:
            return self.folder is not None or ipaddress.ip_address(self.host).is_loopback
        except ValueError:
            return False

    @property
    def is_ipv6(self) -> bool:
        return ":" in self.host

    def address(self, port: Port) -> str:
        if self.folder is not None:
            return f"ipc://{self.folder / port.name.lower()}"
        return f"tcp://{f'[{self.host}]' if self.is_ipv6 else self.host}:{self.port + port}"

    def __str__(self) -> str:
        return f"ipc://{self.folder}" if self.folder is not None else self.address(Port.CONTROL)


def _socket_folder(text: str) -> Path:
    folder = user_path(text).absolute()
    room = _MAX_SOCKET_PATH - 1 - max(len(port.name) for port in Port)
    if len(os.fsencode(folder)) > room:
        raise Invalid(f"{folder} is too long for a folder of ipc sockets; choose one of at most {room} bytes")
    return folder


def _default_folder() -> Path:
    if runtime := os.environ.get("XDG_RUNTIME_DIR"):
        return _socket_folder(f"{runtime}/adaptd")
    # Anyone may create this name first, and would then be feeding parameters to this user's robot.
    folder = Path(f"/tmp/adaptd-{os.getuid()}")
    folder.mkdir(mode=0o700, exist_ok=True)
    if folder.lstat().st_uid != os.getuid():
        raise AdaptdError(f"{folder} belongs to another user; set ADAPTD_ENDPOINT to a folder of your own")
    return folder
