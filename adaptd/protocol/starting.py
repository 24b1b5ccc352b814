"""A socket by which a daemon shows, in its folder, that it is starting. Unlike a file, it cannot outlive the daemon."""

import socket
from pathlib import Path

STARTING_SOCKET = "starting"


def is_starting(folder: Path) -> bool:
    try:
        with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as probe:
            probe.connect(str(folder / STARTING_SOCKET))
    except OSError:
        return False
    return True
