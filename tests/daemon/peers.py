"""For peers that speak below the client, and for looking at a daemon's process."""

import os
from pathlib import Path

import numpy as np

from adaptd.protocol.frames import INPUT_HEADER, MAGIC, PROTOCOL, Kind

# A DEALER's greeting and READY command in ZMTP 3.0 (RFC 23), without security.
_GREETING = (b"\xff" + bytes(8) + b"\x7f\x03\x00NULL").ljust(64, b"\0")
_READY = b"\x05READY\x0bSocket-Type\x00\x00\x00\x06DEALER"
ZMTP_DEALER = _GREETING + bytes([4, len(_READY)]) + _READY


def shake_hands(raw):
    """On a plain socket. ZeroMQ hangs up on a peer that sends a message before both are ready."""
    raw.sendall(ZMTP_DEALER)
    heard = b""
    while b"READY" not in heard:
        heard += (part := raw.recv(256))
        assert part


def gradient_frame(opened, gradient, flags=0):
    """`opened` is the reply to "open"."""
    header = INPUT_HEADER.pack(MAGIC, PROTOCOL, Kind.GRADIENT, flags, opened["set_id"], 1, 0, 0, opened["stamp"], 0.0)
    return header + np.asarray(gradient, opened["dtype"]).tobytes()


def resident_mib(served):
    pages = int(Path(f"/proc/{served.process.pid}/statm").read_text().split()[1])
    return round(pages * os.sysconf("SC_PAGE_SIZE") / 2**20, 1)


def open_files(served):
    return len(os.listdir(f"/proc/{served.process.pid}/fd"))
