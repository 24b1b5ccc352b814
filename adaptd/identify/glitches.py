"""Finds where a sensor has briefly given nonsense, such as -9999. A few such numbers would outweigh a whole log."""

from itertools import pairwise

import numpy as np

_JUMP = 20.0  # times the 90th percentile of a signal's steps
_LONGEST = 10  # measurements


def drop_glitches(outputs: np.ndarray, inputs: np.ndarray) -> None:
    """Writes NaN where an output jumps away and soon back. Both arrays have a row for each sample.

    If that lasts several measurements and the inputs have just jumped twice, it is kept, as the response to a pulse.
    """
    input_steps = np.abs(np.diff(inputs, axis=0, prepend=inputs[:1]))
    input_jumps = (input_steps > _JUMP * np.quantile(input_steps, 0.9, axis=0)).any(axis=1).cumsum()
    for column in outputs.T:
        measured = np.flatnonzero(np.isfinite(column))
        steps = np.diff(column[measured])
        if (moves := np.abs(steps[steps != 0])).size <= 2:
            continue
        for away, back in pairwise(np.flatnonzero(np.abs(steps) > _JUMP * np.quantile(moves, 0.9)).tolist()):
            is_response = input_jumps[measured[back + 1]] - input_jumps[measured[max(away - _LONGEST, 0)]] >= 2
            if np.sign(steps[away]) != np.sign(steps[back]) and back - away <= (1 if is_response else _LONGEST):
                column[measured[away + 1 : back + 1]] = np.nan
