"""Keeps the rows' weights up after a change of the machine, so that the learner sees its errors jump.

A change raises the fitted noise levels within a few samples, and rows that were weighted by those would look as good as
ever. So when an output's level jumps after a calm, its rows keep the calm's weight for a while.

They keep it only up to a point. A row's linearisation is wrong in proportion to its error, so at full weight the rows
of a large change would outweigh the better ones that follow, and pin the values where they first landed. Errors that no
values explain are more noise or a misfit, and get less weight still.
"""

import math

import numpy as np

from adaptd.models.horizon import Errors
from adaptd.models.kalman import mean_squares

_JUMP = 2.0**2  # of an output's variance, over its usual one
_LOUDEST = 20.0**2  # the errors' mean square, in variances, beyond which the weights do fall
_NOISIEST = 3.0**2  # the same for the part of them that no values explain
_LIVELIER = 4.0**2  # errors that rise along with such a rise of the squared slopes come from motion, not from a change

# Times count for less where samples are few, since the learner's blocks are longer there too.
_SAMPLES_PER_S = 16
_CALM_S = 2.0  # without a jump, before one is taken for a change
_HOLD_S = 3.0  # twice what the learner needs to believe a change. Errors that last longer count as noise
_USUAL_S = 4.0  # the memory of the usual variance and slopes
_PEAK_S = 0.5  # the memory of the largest errors, so that a row gets no more weight where its error crosses zero


class HeldWeights:
    """Every array has an entry for each output."""

    def __init__(self, outputs: int, elements: int) -> None:
        self._usual_variances = np.full(outputs, math.inf)
        self._usual_slopes, self._peak_errors, self._calm_s, self._held_s = np.zeros((4, outputs))
        # Fading sums over a hold's rows: their count, and the products of their errors and slopes.
        self._counts, self._grams = np.zeros(outputs), np.zeros((outputs, 1 + elements, 1 + elements))

    def end_calm(self) -> None:
        """The next jump needs no showing, since the learner has been told of it."""
        self._calm_s[:] = 0.0

    def factors(self, errors: Errors, seconds: float, sizes: np.ndarray) -> np.ndarray:
        """For the weights of the next rows, which span `seconds`. `sizes` has the values' scales."""
        measured = np.isfinite(errors.raw)
        is_seen, spans = measured.any(axis=0), np.minimum(seconds, measured.sum(axis=0) / _SAMPLES_PER_S)
        variances = np.where(measured, errors.deviations, math.inf).min(axis=0) ** 2  # the least, which is no spike's
        slopes = np.linalg.norm(errors.rows[..., 1 : 1 + sizes.size] * sizes, axis=2) / errors.gains
        slopes, squares = mean_squares(slopes, measured), mean_squares(errors.rows[..., 0], measured)
        kept = np.exp(-spans / _PEAK_S)
        self._peak_errors = np.maximum(squares * np.where(is_seen, variances, 0.0), kept * self._peak_errors)

        rises = np.where(is_seen, variances / self._usual_variances, 1.0)
        has_jumped = rises > _JUMP
        holds = has_jumped & (self._calm_s >= _CALM_S) & (self._held_s < _HOLD_S)
        holds &= (self._held_s > 0) | (slopes <= _LIVELIER * self._usual_slopes)
        is_free, shares = is_seen & ~holds, np.minimum(spans / _USUAL_S, 1.0)

        self._held_s = np.where(is_free, 0.0, self._held_s + spans)
        self._calm_s = np.where(is_free & has_jumped, 0.0, self._calm_s + spans * is_free)
        # The usual variance rises slowly, but falls at once, as it does while the values converge.
        usual = np.where(has_jumped | (rises < 1), variances, self._usual_variances * rises**shares)
        self._usual_variances = np.where(is_free, usual, self._usual_variances)
        self._usual_slopes = np.where(
            is_free, np.maximum(slopes, self._usual_slopes * (1 - shares)), self._usual_slopes
        )

        rows = (errors.rows[..., : 1 + sizes.size] * np.r_[1.0, sizes]).transpose(1, 0, 2)
        self._counts[is_free], self._grams[is_free] = 0.0, 0.0
        factors = np.ones(len(holds))
        for i in np.flatnonzero(holds):
            self._counts[i] = kept[i] * self._counts[i] + measured[:, i].sum()
            self._grams[i] = kept[i] * self._grams[i] + variances[i] * rows[i].T @ rows[i]
            noise = _unexplained(self._grams[i]) / self._counts[i]
            factors[i] = np.clip(variances[i] * min(_LOUDEST / self._peak_errors[i], _NOISIEST / noise), 1.0, rises[i])
        return factors


def _unexplained(gram: np.ndarray) -> float:
    """The least sum of squared errors that any values reach."""
    move = np.linalg.lstsq(gram[1:, 1:], gram[1:, 0], rcond=1e-10)[0]
    return max(gram[0, 0] - gram[0, 1:] @ move, 1e-300)
