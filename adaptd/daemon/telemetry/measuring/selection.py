"""The elements of a set that are looked at: all of a small parameter, and a fixed sample of a large one."""

from typing import Any

import numpy as np

from adaptd.optim.learner import Learner

_IN_A_SET = 2**14  # elements of all parameters together
_AT_LEAST = 4  # of one parameter, however many share the set


class Selection:
    def __init__(self, learner: Learner, most: int) -> None:
        """At most `most` elements of each parameter."""
        self.learner = learner
        self.names = list(learner.spec.params)
        self.sizes = learner.params["stop"] - learner.params["start"]
        if np.minimum(self.sizes, most).sum() > _IN_A_SET:
            most = min(most, max(_AT_LEAST, _IN_A_SET // len(self.names)))
        self.counts = np.minimum(self.sizes, most)
        self.starts = np.cumsum(self.counts) - self.counts
        self.owners = np.repeat(np.arange(len(self.names)), self.counts)
        # At random, since a stride could fall on one column of a matrix.
        random = np.random.default_rng(0)
        picks = [
            np.arange(size) if size <= most else np.sort(random.choice(size, most, replace=False))
            for size in self.sizes.tolist()
        ]
        self.within = np.concatenate(picks)  # each one's flat index in its parameter
        self.where = learner.params["start"][self.owners] + self.within

    def setting(self, key: str) -> np.ndarray:
        """Each selected element's "min", "max", "scale" or "max_rate", as declared."""
        values = np.empty(self.where.size)
        for index, param in enumerate(self.learner.spec.params.values()):
            part, declared = self.part(index), param.flat(key)
            values[part] = declared if isinstance(declared, float) else declared[self.within[part]]
        return values

    def part(self, index: Any) -> slice:
        return slice(self.starts[index], self.starts[index] + self.counts[index])

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Sums a value of each selected element over each parameter."""
        return np.add.reduceat(values, self.starts, dtype=float)
