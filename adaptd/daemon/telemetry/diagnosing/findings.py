"""What a diagnosis consists of."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np

_NAMED = 5  # parameters that get a finding of one kind; the rest are only counted


class Finding(NamedTuple):
    code: str
    message: str
    setting: str | None = None
    param: str | None = None

    def table(self, set_name: str | None) -> dict[str, str | None]:
        return {"set": set_name, **self._asdict()}


def for_each(flagged: np.ndarray, describe: Callable[[int], Finding]) -> Iterator[Finding]:
    """Findings for the first few of the flagged parameters."""
    indices = flagged.nonzero()[0].tolist()
    for position, index in enumerate(indices[:_NAMED], 1):
        finding = describe(index)
        if position == _NAMED < len(indices):
            others = len(indices) - _NAMED
            finding = finding._replace(message=f"{finding.message} (and likewise {others:,} more of its parameters)")
        yield finding
