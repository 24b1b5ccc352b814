"""Scores a fit by simulating data that it has not seen."""

import numpy as np

from adaptd.identify.comparison import Comparison
from adaptd.identify.simulation.fit import Fit, refit
from adaptd.identify.simulation.recording import Recording, held, spreads
from adaptd.identify.simulation.signals import Signals
from adaptd.identify.simulation.stretches import Stretches
from adaptd.identify.verdict import Errors
from adaptd.protocol.errors import Invalid

_MOST_NOISE = 0.75  # of a signal's variance; with random inputs, a wrong model's errors look like noise too
_AS_NOISE = 2.0  # the factor within which a still output's mean squared error equals its variance
_EXACT = 1e-12  # that error, for one without noise


def compare(found: Fit, unseen: Recording, signals: Signals) -> Comparison:
    """Only each stretch's first state is fitted to `unseen`, for the starting values and the learned ones alike."""
    model = found.solution.stretches.model
    solutions = {"before": refit(found, unseen, model.init), "after": refit(found, unseen, found.solution.values)}
    stretches, shown = solutions["after"].stretches, [index for index, name in enumerate(signals.names) if name]
    if not stretches.is_measured.any():
        raise Invalid("the part that is to check the result has no outputs")
    # Each stretch starts from a fitted state, so errors are compared only with the motion within a stretch.
    sizes = _motion_within(stretches) if found.longest else unseen.sizes
    is_still = _is_still(unseen, solutions["after"].errors, stretches.is_measured)
    still = [signals.names[index] for index in shown if is_still[index]]
    return Comparison(
        names=[signals.names[index] for index in shown],
        units=[signals.units[index] for index in shown],
        times=unseen.samples.t[stretches.indices] + unseen.start,
        measured=stretches.measured[:, shown],
        predicted={label: (stretches.measured - each.errors)[:, shown] for label, each in solutions.items()},
        counted=stretches.is_measured[:, shown],
        sizes=sizes[shown],
        mean_squares=sizes[shown] ** 2,
        still=still if len(still) < len(shown) else [],
    )


def beyond_noise(comparison: Comparison) -> Errors:
    """The errors less the sensors' noise, which is estimated from the differences of successive errors."""
    errors, misses = comparison.errors(), (comparison.measured - comparison.predicted["after"]) / comparison.sizes
    noise = np.array([_noise(each[counted]) for each, counted in zip(misses.T, comparison.counted.T, strict=True)])
    noise = np.minimum.reduce([noise, _MOST_NOISE * errors.signal, errors.before, errors.after])
    return Errors(errors.names, errors.signal - noise, errors.before - noise, errors.after - noise)


def _is_still(recording: Recording, errors: np.ndarray, is_measured: np.ndarray) -> np.ndarray:
    """For each output, whether it is a constant with noise, in the log and the model alike, as an idle joint is."""
    measured = [column[np.isfinite(column)] for column in recording.samples.outputs.T]
    noise = np.array([_noise(each) / max(each.size, 1) for each in measured])
    squares = np.sum(errors**2, axis=0) / np.maximum(is_measured.sum(axis=0), 1)
    variances = spreads(recording.samples.outputs) ** 2
    is_white = (noise >= _MOST_NOISE * variances) & (variances <= _AS_NOISE * squares)
    return np.where(noise > 0, is_white & (squares <= _AS_NOISE * variances), squares <= _EXACT)


def _noise(series: np.ndarray) -> float:
    """The sum of squares of its white part."""
    return np.nansum(np.diff(series) ** 2) / 2


def _motion_within(stretches: Stretches) -> np.ndarray:
    """Each output's standard deviation within a stretch, where an angle's wrap is no motion."""
    parts = np.split(stretches.measured, stretches.lengths.cumsum()[:-1])
    wrapped, sizes = stretches.recording.angles.wrapped, stretches.recording.sizes
    within = np.sqrt(np.mean([spreads(wrapped(part - held(part)[-1])) ** 2 for part in parts], axis=0))
    return np.where(within > 0, within, sizes)
