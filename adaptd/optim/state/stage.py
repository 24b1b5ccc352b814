"""What a stage of the learner declares about itself, once, for building, resetting and carrying over."""

from typing import Any, NamedTuple

import numpy as np

from adaptd.optim.state.parts import Part


class Scratch(NamedTuple):
    """An array that holds nothing from one input to the next, or only settings."""

    length: int
    dtype: Any = np.float64


class Stage(NamedTuple):
    """A field of `record` that is named like a part or a scratch array, of any stage, gets that array's address."""

    record: np.dtype
    settings: dict[str, Any]  # the other fields; a Kernel stands for its address
    parts: dict[str, Part]
    scratch: dict[str, Scratch]
