"""A state's parts and their fields by name, so that a later release can read a block whatever its own layout is."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from adaptd.optim.state.parts import StateLayout


def described_parts(layout: StateLayout) -> dict[str, list[Any]]:
    """Each part's first byte, end and type."""
    return {
        name: [at.start, at.stop, _described(np.dtype(layout.parts[name].dtype))] for name, at in layout.places.items()
    }


def parts_in(block: Any, parts: Mapping[str, list[Any]]) -> dict[str, np.ndarray]:
    return {name: np.frombuffer(memoryview(block)[start:stop], kind) for name, (start, stop, kind) in parts.items()}


def _described(dtype: np.dtype) -> Any:
    """As `np.dtype` takes it back."""
    if not dtype.names:
        return f"{dtype.shape}{dtype.base.str}" if dtype.shape else dtype.str
    formats, offsets = zip(*((_described(f[0]), f[1]) for f in (dtype.fields or {}).values()), strict=True)
    return {"names": dtype.names, "formats": formats, "offsets": offsets, "itemsize": dtype.itemsize}
