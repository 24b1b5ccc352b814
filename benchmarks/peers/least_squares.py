"""padasip's and filterpy's filters with a finite check. Their values follow the estimate within the limits."""

import math

import numpy as np
from filterpy.kalman import KalmanFilter
from padasip.filters import FilterNLMS, FilterRLS

from benchmarks.peers.limits import move_within_limits
from benchmarks.peers.settings import FORGETTING


class PadasipRule:
    def __init__(self, size: int, rule: str = "rls") -> None:
        self._filter = FilterRLS(size, mu=FORGETTING, w="zeros") if rule == "rls" else FilterNLMS(size, w="zeros")
        self.values = np.zeros(size)

    def observe(self, regressor: np.ndarray, target: float) -> bool:
        if not math.isfinite(regressor.dot(regressor) + target):
            return False
        self._filter.adapt(target, regressor)
        move_within_limits(self.values, self._filter.w - self.values)
        return True


class FilterpyRls:
    """A Kalman filter whose state is the parameters. Fading its covariance is quicker than its `predict`."""

    def __init__(self, size: int) -> None:
        self._filter = KalmanFilter(dim_x=size, dim_z=1)
        self._filter.x, self.values = np.zeros((2, size))

    def observe(self, regressor: np.ndarray, target: float) -> bool:
        if not math.isfinite(regressor.dot(regressor) + target):
            return False
        self._filter.P /= FORGETTING
        self._filter.update(target, H=regressor[None])
        move_within_limits(self.values, self._filter.x - self.values)
        return True
