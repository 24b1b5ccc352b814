"""What a rollout is given."""

import numpy as np

from adaptd.client import Values
from adaptd.protocol.layout import Layout


class Proposal(Values):
    """The values of one trial, read like those of `latest()`. It can be pickled, and `tell` accepts a copy.

    seed: for the simulator; trials that are compared with each other share it
    number: counts a tuner's trials from 0
    """

    __slots__ = ("number", "owner", "seed")

    def __init__(self, layout: Layout, values: np.ndarray, seed: int, number: int = 0, owner: str = "") -> None:
        values.flags.writeable = False
        super().__init__(layout, values, values)
        self.seed, self.number, self.owner = seed, number, owner
