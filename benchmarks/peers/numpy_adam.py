"""Adam with a finite check, clipping and bounds, in as few NumPy calls as it takes."""

import math

import numpy as np

from benchmarks.peers.settings import BOUND, CLIP_NORM, LR

BETA1, BETA2, EPS = 0.9, 0.999, 1e-8


class NumpyAdam:
    def __init__(self, size: int) -> None:
        self.values, self._m, self._v = np.zeros((3, size))
        self._t = 0

    def step(self, gradient: np.ndarray) -> bool:
        norm = math.sqrt(gradient.dot(gradient))
        if not math.isfinite(norm):
            return False
        gain = CLIP_NORM / max(norm, CLIP_NORM)
        x, m, v = self.values, self._m, self._v
        self._t += 1
        m *= BETA1
        m += gradient * (gain * (1 - BETA1))
        v *= BETA2
        v += gradient * gradient * (gain * gain * (1 - BETA2))
        root = math.sqrt(1 - BETA2**self._t)
        x -= m / (np.sqrt(v) + EPS * root) * (LR * root / (1 - BETA1**self._t))
        np.minimum(np.maximum(x, -BOUND, out=x), BOUND, out=x)  # quicker than clip, for short arrays
        return True
