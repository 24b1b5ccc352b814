"""Measured and predicted outputs, on data that was not learned from."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from adaptd.identify.verdict import Errors


class Comparison(NamedTuple):
    names: Sequence[str]
    units: Sequence[str]
    times: np.ndarray  # (samples,)
    measured: np.ndarray  # (samples, outputs)
    predicted: dict[str, np.ndarray]  # of that shape, by model; among them "before" and "after"
    counted: np.ndarray  # of that shape: what is scored
    sizes: np.ndarray  # for each output, what its errors are divided by before all are added up
    mean_squares: np.ndarray  # of each output's own signal, against which errors are given in percent
    still: Sequence[str] = ()  # outputs that show only noise, and so do not count when all are added up

    def errors(self, before: str = "before", after: str = "after") -> Errors:
        signal = self.mean_squares * self.counted.sum(axis=0)
        squares = (signal, self._squares(self.predicted[before]), self._squares(self.predicted[after]))
        moves = [name not in self.still for name in self.names]
        return Errors(self.names, *(np.where(moves, each / self.sizes**2, 0.0) for each in squares))

    def report(self) -> dict[str, Any]:
        """Its part of what `--json` prints. An output that was never counted has errors of NaN."""
        counts = np.where(self.counted.any(axis=0), self.counted.sum(axis=0), np.nan)
        rms = {model: np.sqrt(self._squares(each) / counts) for model, each in self.predicted.items()}
        return {
            "outputs": {
                name: {"unit": unit, "rms_error": {model: rms[model][index] for model in rms}}
                for index, (name, unit) in enumerate(zip(self.names, self.units, strict=True))
            },
            "percent_error": {model: self.percent_error(model) for model in self.predicted},
            "worse": self.errors().worse(),
        }

    def percent_error(self, model: str) -> float:
        errors = self.errors(after=model)
        return errors.percent(errors.after)

    def _squares(self, predicted: np.ndarray) -> np.ndarray:
        """A prediction that is missing, as after a simulation has diverged, is infinitely wrong."""
        with np.errstate(over="ignore"):
            squares = np.square(predicted - self.measured)
            return np.where(self.counted, np.where(np.isnan(squares), np.inf, squares), 0.0).sum(axis=0)
