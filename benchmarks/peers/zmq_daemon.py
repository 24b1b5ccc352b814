"""The daemon that one would write with pyzmq and msgpack. It neither publishes nor saves.

A request is [wants a reply, floats or nil], and a reply [steps so far, values].
"""

import sys
from collections.abc import Callable

import msgpack
import numpy as np
import zmq


def learner(name: str, size: int) -> tuple[Callable[[bytes], bool], np.ndarray]:
    """A function that steps on a payload, and the array that it changes."""
    if name == "numpy":
        from benchmarks.peers.numpy_adam import NumpyAdam

        adam = NumpyAdam(size)
        return lambda payload: adam.step(np.frombuffer(payload)), adam.values
    if name == "torch":
        import torch

        from benchmarks.peers.torch_rules import TorchRule

        rule = TorchRule(size)
        return lambda payload: rule.step(torch.frombuffer(bytearray(payload), dtype=torch.float64)), rule.values
    from benchmarks.peers.least_squares import PadasipRule

    rls = PadasipRule(size)
    return lambda payload: rls.observe((row := np.frombuffer(payload))[:-1], row[-1]), rls.values


def main(name: str, size: str, address: str) -> None:
    step, values = learner(name, int(size))
    socket, pack, steps, more = zmq.Context().socket(zmq.ROUTER), msgpack.Packer().pack, 0, int(zmq.SNDMORE)
    socket.bind(address)
    print(address, flush=True)
    while True:
        sender = socket.recv()  # two calls are quicker than recv_multipart
        wants_reply, payload = msgpack.unpackb(socket.recv())
        if payload:
            steps += step(payload)
        if wants_reply:
            socket.send(sender, more)
            socket.send(pack([steps, values.tobytes()]))


if __name__ == "__main__":
    main(*sys.argv[1:])
