"""Adam with a finite check, scaling, clipping, a rate limit and bounds, in as few NumPy calls as it takes."""

import math

import numpy as np

from benchmarks.peers.limits import move_within_limits
from benchmarks.peers.settings import CLIP_NORM, LR, SCALE

BETA1, BETA2, EPS = 0.9, 0.999, 1e-8


class NumpyAdam:
    def __init__(self, size: int) -> None:
        self.values, self._m, self._v = np.zeros((3, size))
        self._t = 0

    def step(self, gradient: np.ndarray) -> bool:
        norm = SCALE * math.sqrt(gradient.dot(gradient))
        if not math.isfinite(norm):
            return False
        gain = SCALE * CLIP_NORM / max(norm, CLIP_NORM)
        m, v = self._m, self._v
        self._t += 1
        m *= BETA1
        m += gradient * (gain * (1 - BETA1))
        v *= BETA2
        v += gradient * gradient * (gain * gain * (1 - BETA2))
        root = math.sqrt(1 - BETA2**self._t)
        move_within_limits(self.values, m / (np.sqrt(v) + EPS * root) * (-LR * SCALE * root / (1 - BETA1**self._t)))
        return True
