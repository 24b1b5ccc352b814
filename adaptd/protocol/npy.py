"""Tells what a .npy file holds from its header, so that its size can be checked before it is loaded."""

import math
from typing import IO

import numpy as np

from adaptd.protocol.errors import Invalid


def read_header(file: IO[bytes]) -> tuple[int, np.dtype]:
    """The number of elements, and their type."""
    try:
        major, _ = np.lib.format.read_magic(file)
        read = np.lib.format.read_array_header_2_0 if major > 1 else np.lib.format.read_array_header_1_0
        shape, _, dtype = read(file)
    except OSError:
        raise
    except Exception:  # the header is Python source, and NumPy passes on whatever its parser raises
        raise Invalid("not an array of numbers from numpy.save") from None
    if not all(type(length) is int and 0 <= length < 2**62 for length in shape) or dtype.shape:
        raise Invalid("not an array of numbers from numpy.save")
    return math.prod(shape), dtype
