"""torch.optim with a finite check, clipping and bounds: fused wherever torch has it, on one thread."""

import math
from functools import partial

import numpy as np
import torch
from torch import optim

from benchmarks.peers.settings import BOUND, CLIP_NORM, LR

torch.set_num_threads(1)

RULES = {
    "sgd": partial(optim.SGD, fused=True),
    "momentum": partial(optim.SGD, momentum=0.9, fused=True),
    "nesterov": partial(optim.SGD, momentum=0.9, nesterov=True, fused=True),
    "adagrad": partial(optim.Adagrad, eps=1e-8, fused=True),
    "rmsprop": optim.RMSprop,
    "adadelta": optim.Adadelta,
    "adam": partial(optim.Adam, fused=True),
    "adamw": partial(optim.AdamW, fused=True),
    "amsgrad": partial(optim.Adam, amsgrad=True, fused=True),
}


class TorchRule:
    prepare = staticmethod(torch.from_numpy)

    def __init__(self, size: int, rule: str = "adam", dtype: str = "float64") -> None:
        self.values = np.zeros(size, dtype)
        self._x = torch.from_numpy(self.values)
        self._x.grad = self._clipped = torch.zeros_like(self._x)
        self._optimizer = RULES[rule]([self._x], lr=LR)

    def step(self, gradient: torch.Tensor) -> bool:
        norm = math.sqrt(torch.dot(gradient, gradient).item())  # quicker than clip_grad_norm_
        if not math.isfinite(norm):
            return False
        torch.mul(gradient, CLIP_NORM / max(norm, CLIP_NORM), out=self._clipped)
        self._optimizer.step()
        self._x.clamp_(-BOUND, BOUND)
        return True
