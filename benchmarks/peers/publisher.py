"""A 1 kHz publisher in Python. It shares its process with adaptd's own control plane, so the load is the same."""

import ctypes
import sys
import time

import numpy as np
import zmq

import adaptd
from adaptd.protocol.frames import MAGIC, OUTPUT_HEADER, PROTOCOL, Kind

PERIOD = 1_000_000  # nanoseconds
PR_SET_TIMERSLACK = 29


def main(address: str, size: str, config: str, endpoint: str, state: str) -> None:
    socket, values = zmq.Context().socket(zmq.PUB), np.zeros(int(size))
    socket.bind(address)
    with adaptd.Daemon(config, endpoint, state):
        ctypes.CDLL(None).prctl(PR_SET_TIMERSLACK, 1, 0, 0, 0)
        print(address, flush=True)
        while True:
            time.sleep((PERIOD - time.monotonic_ns() % PERIOD) * 1e-9)
            header = OUTPUT_HEADER.pack(MAGIC, PROTOCOL, Kind.VALUES, 0, 1, 0, 0, 0, 0, time.monotonic_ns(), 0, 0, 0, 0)
            socket.send(header + values.tobytes())


if __name__ == "__main__":
    main(*sys.argv[1:])
