"""What a rollout is given."""

import numpy as np

from adaptd.client import Values
from adaptd.protocol.layout import Layout


class Proposal(Values):
    """Values to try, read as `latest()`'s are. It can be pickled, and a copy can be told.

    seed: for the simulator; trials that are compared with each other have the same
    number: counts a tuner's trials from 0
    """

    __slots__ = ("number", "owner", "seed")

    def __init__(self, layout: Layout, values: np.ndarray, seed: int, number: int = 0, owner: str = "") -> None:
        values.flags.writeable = False
        super().__init__(layout, values, values)
        self.seed, self.number, self.owner = seed, number, owner
