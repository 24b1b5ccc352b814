"""torch.optim with a finite check, scaling, clipping, a rate limit and bounds, fused wherever torch has it."""

import math
from functools import partial

import numpy as np
import torch
from torch import optim

from benchmarks.peers.settings import BOUND, CLIP_NORM, LR, MAX_MOVE, SCALE

RULES = {
    "sgd": partial(optim.SGD, fused=True),
    "momentum": partial(optim.SGD, momentum=0.9, fused=True),
    "nesterov": partial(optim.SGD, momentum=0.9, nesterov=True, fused=True),
    "adagrad": partial(optim.Adagrad, eps=1e-8, fused=True),
    "rmsprop": optim.RMSprop,
    "adadelta": optim.Adadelta,
    "adam": partial(optim.Adam, fused=True),
    "adamw": partial(optim.Adam, fused=True),  # TorchRule adds the decay
    "amsgrad": partial(optim.Adam, amsgrad=True, fused=True),
}


class TorchRule:
    """The optimizer works on the move, not on the values, so that the rate limit needs no copy of them."""

    prepare = staticmethod(torch.from_numpy)

    def __init__(self, size: int, rule: str = "adam", dtype: str = "float64") -> None:
        self.values = np.zeros(size, dtype)
        self._x = torch.from_numpy(self.values)
        self._move = torch.zeros_like(self._x)
        self._move.grad = self._clipped = torch.zeros_like(self._x)
        self._optimizer = RULES[rule]([self._move], lr=LR * SCALE)
        self._decay = 0.01 * LR if rule == "adamw" else 0.0

    def step(self, gradient: torch.Tensor) -> bool:
        norm = SCALE * math.sqrt(torch.dot(gradient, gradient).item())  # quicker than clip_grad_norm_
        if not math.isfinite(norm):
            return False
        torch.mul(gradient, SCALE * CLIP_NORM / max(norm, CLIP_NORM), out=self._clipped)
        if self._decay:
            torch.mul(self._x, -self._decay, out=self._move)
        else:
            self._move.zero_()
        self._optimizer.step()
        self._x.add_(self._move.clamp_(-MAX_MOVE, MAX_MOVE)).clamp_(-BOUND, BOUND)
        return True
