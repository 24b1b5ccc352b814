"""padasip's filters with a finite check and bounds."""

import math

import numpy as np
from padasip.filters import FilterNLMS, FilterRLS

from benchmarks.peers.settings import BOUND, FORGETTING


class PadasipRule:
    def __init__(self, size: int, rule: str = "rls") -> None:
        self._filter = FilterRLS(size, mu=FORGETTING, w="zeros") if rule == "rls" else FilterNLMS(size, w="zeros")
        self.values = self._filter.w

    def observe(self, regressor: np.ndarray, target: float) -> bool:
        if not math.isfinite(regressor.dot(regressor) + target):
            return False
        self._filter.adapt(target, regressor)
        np.minimum(np.maximum(self.values, -BOUND, out=self.values), BOUND, out=self.values)
        return True
