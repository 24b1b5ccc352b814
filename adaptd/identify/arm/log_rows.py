"""A log's filtered rows, as arrays."""

from typing import NamedTuple

import numpy as np

from adaptd.identify.arm.joint_log import JointLog
from adaptd.identify.arm.row_products import SAMPLED_S, RowProducts
from adaptd.models.arm import Arm
from adaptd.models.priors import flat_stds

_CACHED_ROWS = 256  # so many stay in the cache while they are weighted and multiplied


class LogRows(NamedTuple):
    """About one sample in `SAMPLED_S` is kept, which loses nothing after the rows' 5 Hz filter."""

    samples: np.ndarray  # (kept,): their indices in the log
    times: np.ndarray  # (kept,)
    regressor: np.ndarray  # (kept, joints, elements)
    target: np.ndarray  # (kept, joints)
    known: np.ndarray  # (kept, joints): the torque that is not being learned, and is not in the target
    weights: np.ndarray  # (kept, joints): 1 while the joint slides and has a torque, and else 0
    interval_s: float

    @classmethod
    def of(cls, arm: Arm, log: JointLog) -> "LogRows":
        every = max(int(SAMPLED_S * log.rate_hz + 0.05), 1)  # a rate that is measured a little low counts in full
        most, count = (log.times.size // every + 1, len(arm.joints)), 0
        arrays = np.empty(most[0], int), np.empty((*most, flat_stds(arm.params).size)), *np.empty((3, *most))
        for batch in arm.observer().batches(log.times, log.states, every):
            for array, part in zip(arrays, batch, strict=True):
                array[count : count + len(part)] = part
            count += batch.samples.size
        samples, regressor, target, weights, known = (array[:count] for array in arrays)
        return cls(samples, log.times[samples], regressor, target, known, weights, every / log.rate_hz)

    def between(self, start: int, stop: int) -> "LogRows":
        """The rows of these samples of the log."""
        part = slice(*np.searchsorted(self.samples, (start, stop)))
        return self._replace(**{name: getattr(self, name)[part] for name in self._fields if name != "interval_s"})

    def products(self) -> RowProducts:
        products = RowProducts(*self.regressor.shape[1:])
        for start in range(0, self.times.size, _CACHED_ROWS):
            part = slice(start, start + _CACHED_ROWS)
            products.add_many(self.regressor[part], self.target[part], self.weights[part] * self.interval_s)
        return products
