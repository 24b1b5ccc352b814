"""Reads from the rows whether the signals are out of step, or the model is wrong.

Both are judged on blocks of samples, since the errors within one are correlated.
"""

import math
from collections import deque
from typing import NamedTuple

import numpy as np

from adaptd.client.tracking.model import Finding
from adaptd.models.horizon import Errors
from adaptd.models.kalman import mean_squares
from adaptd.models.simulated import Simulated

_BLOCK_SAMPLES, _BLOCK_S = 48, 0.5  # a block has at least as many samples, and lasts at least as long
_FEWEST_BLOCKS, _MOST_BLOCKS = 10, 32
_SIGNIFICANT = 6.0  # standard errors
_LEAST_SHIFT = 0.25  # the least delay that is reported, as a share of the time between samples
_TIMES_NOISE, _OF_SIGNAL = 3.0, 0.05  # a misfit is over this many times the noise, and this share of the signal


class _Block(NamedTuple):
    gram: np.ndarray  # of the rows' columns, with the errors restated for the values `init`
    squares: np.ndarray  # each output's mean squared error
    white: np.ndarray  # the part of that which changes from one measurement to the next
    effects: np.ndarray  # the mean square of what the values contribute to each output's prediction
    interval: float  # the mean time between samples


class Diagnosis:
    def __init__(self, model: Simulated) -> None:
        self._model, self.findings = model, list[Finding]()
        self._blocks: deque[_Block] = deque(maxlen=_MOST_BLOCKS)
        self._rows: list[np.ndarray] = []
        self._raw: list[np.ndarray] = []
        self._effects: list[np.ndarray] = []
        self._samples, self._seconds = 0, 0.0

    def add(self, errors: Errors, seconds: float, values: np.ndarray, signal_variances: np.ndarray) -> None:
        rows = errors.rows.reshape(-1, errors.rows.shape[2]).copy()
        rows[:, 0] += rows[:, 1 : 1 + values.size] @ (self._model.init - values)
        self._rows.append(rows)
        self._raw.append(errors.raw)
        self._effects.append(np.linalg.norm(errors.rows[..., 1 : 1 + values.size] * values, axis=2) * errors.deviations)
        self._samples, self._seconds = self._samples + len(errors.raw), self._seconds + seconds
        if self._samples < _BLOCK_SAMPLES or self._seconds < _BLOCK_S:
            return
        rows, raw = np.concatenate(self._rows), np.concatenate(self._raw)
        steps = [np.diff(each[~np.isnan(each)]) for each in raw.T]
        white = np.array([each @ each / (2 * each.size) if each.size else math.inf for each in steps])
        squares, effects = (mean_squares(each, ~np.isnan(raw)) for each in (raw, np.concatenate(self._effects)))
        self._blocks.append(_Block(rows.T @ rows, squares, white, effects, self._seconds / self._samples))
        self._rows, self._raw, self._effects, self._samples, self._seconds = [], [], [], 0, 0.0
        if len(self._blocks) >= _FEWEST_BLOCKS:
            self.findings = [found for found in (self._out_of_step(values), self._misfit(signal_variances)) if found]

    def _misfit(self, signal_variances: np.ndarray) -> Finding | None:
        """Reports an output whose errors, in most blocks, are far above its noise and large beside its signal."""
        squares, white, effects = np.array([block[1:4] for block in self._blocks]).transpose(1, 0, 2)
        # A tight filter hides errors, but shrinks the values' effects as much. So those also count as the signal.
        signals = np.minimum(signal_variances, effects.mean(axis=0))
        is_bad = (squares > _TIMES_NOISE**2 * white) & (squares > _OF_SIGNAL**2 * signals)
        stands = any(finding.kind == "misfit" for finding in self.findings)
        is_bad = (is_bad.mean(axis=0) >= (1 / 3 if stands else 2 / 3)) & (signals > 0)
        if not is_bad.any():
            return None
        errors = np.sqrt(np.median(squares, axis=0))
        shares = np.where(is_bad, errors / np.sqrt(signals), 0.0)
        worst = int(np.argmax(shares))
        message = (
            f"the model misses output {worst} by about {errors[worst]:.2g}, which is {shares[worst]:.0%} of its "
            "signal and far above its noise; the model lacks an effect or an input, or a value is at its bound"
        )
        return Finding("misfit", message, float(shares[worst]))

    def _out_of_step(self, values: np.ndarray) -> Finding | None:
        """Fits each possible delay in turn, together with the values, and reports the one that explains most."""
        model, grams = self._model, np.array([block.gram for block in self._blocks])
        free = list(range(1, 1 + values.size))
        if (own := model.delay_element) is not None and not model.low[own] < values[own] < model.high[own]:
            free.remove(1 + own)  # the model's own delay is at a bound, so it cannot absorb any more
            grams = _with_held(grams, 1 + own, values[own] - model.init[own])
        fits = [_fitted_delay(grams, free, column) for column in range(1 + values.size, grams.shape[1])]
        gains = [gain for gain, _, _ in fits]
        # A delay of all outputs looks the same as one of the inputs, which is easier to mend and so is preferred.
        best = 0 if gains[0] >= 0.8 * max(gains) else int(np.argmax(gains))
        _, delay, error = fits[best]
        if not abs(delay) > max(_SIGNIFICANT * error, _LEAST_SHIFT * self._blocks[-1].interval):
            return None
        amount = f"about {1e3 * abs(delay):.2g} ms" if abs(delay) < 0.0995 else f"about {abs(delay):.2g} s"
        if best:
            fault = f"output {best - 1} is stamped {amount} too {'late' if delay > 0 else 'early'}; mend its stamps"
        else:
            advice = "mend the stamps, or " + ("learn a delay" if own is None else "widen the delay's bounds")
            fault = f"the inputs act {amount} {'later' if delay > 0 else 'earlier'} than the model has it; {advice}"
        return Finding("out_of_step", f"the signals are out of step: {fault}", delay)


def _with_held(grams: np.ndarray, column: int, offset: float) -> np.ndarray:
    """The Gram matrices after `offset` times this column is added to the errors."""
    mixing = np.eye(grams.shape[1])
    mixing[0, column] = offset
    return mixing @ grams @ mixing.T


def _fitted_delay(grams: np.ndarray, free: list[int], column: int) -> tuple[float, float, float]:
    """The squared error that this column removes, its coefficient, and that one's standard error.

    The standard error comes from how the blocks disagree (the cluster-robust, or sandwich, estimate).
    """
    total = grams.sum(axis=0)
    sizes = np.sqrt(np.maximum(np.diag(total)[free], 1e-300))
    inverse = np.linalg.pinv(total[np.ix_(free, free)] / np.outer(sizes, sizes), 1e-10) / np.outer(sizes, sizes)
    # Combinations of the columns: the error and the delay's slope, each less what the values explain of it.
    error, slope = np.eye(len(total))[[0, column]]
    error[free], slope[free] = -inverse @ total[free, 0], -inverse @ total[free, column]
    information = slope @ total @ slope
    if not information > 1e-6 * total[column, column]:
        return 0.0, 0.0, math.inf
    delay = float(-(slope @ total @ error) / information)
    scores = slope @ grams @ (error + delay * slope)
    # A block that holds most of the information would agree with itself, so each is judged by the others' fit.
    others = np.maximum(information - slope @ grams @ slope, 1e-9 * information)
    return delay**2 * information, delay, float(np.linalg.norm(scores / others))
