"""Whether learned values deserve to be used, judged on data that they were not learned from."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from adaptd.protocol.errors import listing

_MOST_PERCENT = 50.0  # a model that is further off than this describes some other machine
_CHANCE, _TRIFLE = 0.1, 0.005  # an error is worse once it grows by this share of itself plus this share of the signal


class Errors(NamedTuple):
    """Sums of squares, with one number for each output."""

    names: Sequence[str]
    signal: np.ndarray  # of what was measured
    before: np.ndarray  # of the error without learning
    after: np.ndarray

    def percent(self, squares: np.ndarray) -> float:
        return float(100 * np.sqrt(squares.sum() / self.signal.sum()))

    def worse(self) -> list[str]:
        """The outputs that learning has made clearly worse."""
        grew = _has_grown(self.signal, self.before, self.after)
        return [name for name, is_worse in zip(self.names, grew, strict=True) if is_worse]

    def fault(self, start: str, must_improve: bool = True) -> str | None:
        """Why the values are of no use, if so. `start` names the model without learning."""
        before, after = self.percent(self.before), self.percent(self.after)
        if not after < before if must_improve else _has_grown(self.signal.sum(), self.before.sum(), self.after.sum()):
            problem = f"the fit is no better than {start}"
        elif after > _MOST_PERCENT:
            problem = "the fit explains too little"
        else:
            return None
        worse = f", and worse for {listing(self.worse())}" if self.worse() else ""
        return f"{problem}: on data that it has not seen it is {after:.3g}% off, against {before:.3g}%{worse}"


def _has_grown(signal: np.ndarray, before: np.ndarray, after: np.ndarray) -> np.ndarray:
    return np.sqrt(after) > (1 + _CHANCE) * np.sqrt(before) + _TRIFLE * np.sqrt(signal)
