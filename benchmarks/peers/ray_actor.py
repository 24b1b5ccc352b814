"""A parameter server as a Ray actor."""

import numpy as np
import ray

from benchmarks.peers.numpy_adam import NumpyAdam


@ray.remote(enable_task_events=False)
class AdamActor:
    """Arrays travel as bytes, which Ray serialises faster."""

    def __init__(self, size: int) -> None:
        self._adam = NumpyAdam(size)

    def step(self, gradient: bytes) -> bytes:
        self._adam.step(np.frombuffer(gradient))
        return self._adam.values.tobytes()
