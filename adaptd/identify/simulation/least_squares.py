"""Fits the values and each stretch's first state, by the Levenberg-Marquardt method within the bounds.

Slopes cost one simulation for each unknown, so they are kept for as long as they predict what a step does. Each output
is weighted by the inverse of its own mean squared error.
"""

from typing import NamedTuple

import numpy as np

from adaptd.identify.fitting import bounded_step, long_run_variance
from adaptd.identify.simulation.stretches import Linearised, Stretches

_MOST_STEPS = 60
_LEAST_DAMPING = 1e-3
_STALE = 0.1  # slopes are taken anew once the outputs have left their prediction by this share of its size
_EXACT = 1e-6  # of an output's size; errors below this come from the integrator, so no noise is taken to be smaller


class Precision(NamedTuple):
    """A fit ends once the next step would be within both of these."""

    stds: float  # the values' move, in standard errors
    gain: float  # the share by which the cost falls, which is what decides for the first states


class Solution(NamedTuple):
    stretches: Stretches
    values: np.ndarray
    states: np.ndarray  # each stretch's first
    errors: np.ndarray  # not finite, if the simulation diverges where the fit starts
    linear: Linearised  # at a point nearby


class _Step(NamedTuple):
    values: np.ndarray
    states: np.ndarray
    gain: float  # by how much the cost should fall
    gain_by_values: float  # the part of that which moving only the first states would not reach


def solve(stretches: Stretches, values: np.ndarray, prior_stds: np.ndarray | None, precision: Precision) -> Solution:
    """The prior is centred on `init`. Without `prior_stds`, only the first states are fitted."""
    model, guesses, learns = stretches.model, stretches.first_states(values), prior_stds is not None
    value_weights = np.zeros(0) if prior_stds is None else prior_stds**-2.0
    free, linear = slice(value_weights.size), stretches.linearised(values, guesses, learns)
    best = anchor = Solution(stretches, values, guesses, linear.errors, linear)  # the slopes are taken at the anchor
    # A weak prior on the first states keeps one that hardly affects the outputs from running away.
    state_weights, damping = np.where(linear.state_sizes > 0, linear.state_sizes, 1.0) ** -2.0, 0.0

    def cost(point: Solution, variances: np.ndarray) -> float:
        by_priors = value_weights @ (point.values - model.init)[free] ** 2
        return np.sum(point.errors**2 / variances) + np.sum(state_weights * (point.states - guesses) ** 2) + by_priors

    for _ in range(_MOST_STEPS if linear.is_finite else 0):
        variances, persistences = noise_levels(stretches, best.errors)
        products = stretches.products(np.dstack([best.linear.slopes, best.errors]) / np.sqrt(variances)[:, None])
        _add_prior(products, 0, state_weights, guesses - best.states)
        _add_prior(products[:1], state_weights.size, value_weights, (model.init - best.values)[None, free])
        room, before = ((model.low - best.values)[free], (model.high - best.values)[free]), cost(best, variances)
        step, least_gain = _step(products, 0.0, *room), precision.stds**2 * min(persistences.min(), before / 100)
        if step.gain_by_values <= least_gain and step.gain <= precision.gain * before:
            break
        if damping and (step := _step(products, damping, *room)).gain <= least_gain:
            break

        values, states = best.values.copy(), best.states + step.states
        values[free] = np.clip(values[free] + step.values, model.low[free], model.high[free])
        tried = best._replace(values=values, states=states, errors=stretches.errors(values, states))
        if cost(tried, variances) < before:
            best, damping = tried, damping / 10 if damping > _LEAST_DAMPING else 0.0
            if _is_as_predicted(anchor, best, variances, persistences):
                continue
        elif best is anchor:
            damping = max(10 * damping, _LEAST_DAMPING)
            continue
        if not (linear := stretches.linearised(best.values, best.states, learns)).is_finite:
            break
        best = anchor = best._replace(linear=linear)
    return best


def _is_as_predicted(anchor: Solution, point: Solution, variances: np.ndarray, persistences: np.ndarray) -> bool:
    """Whether the anchor's slopes miss by only a small share of the change, or by less than a standard error."""
    slopes = anchor.linear.slopes
    moves = np.hstack([point.states - anchor.states, np.tile(point.values - anchor.values, (len(point.states), 1))])
    predicted = (slopes @ np.repeat(moves[:, : slopes.shape[2], None], point.stretches.lengths, axis=0))[..., 0]
    missed = np.sum((anchor.errors - predicted - point.errors) ** 2 / variances)
    return missed < max(_STALE**2 * np.sum(predicted**2 / variances), persistences.min())


def noise_levels(stretches: Stretches, errors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each output's mean squared error, and for how many measurements an error persists."""
    variances, persistences = np.square(_EXACT * stretches.recording.sizes), np.full(errors.shape[1], np.inf)
    for output, (column, is_measured) in enumerate(zip(errors.T, stretches.is_measured.T, strict=True)):
        if (series := column[is_measured]).size:
            variances[output] += series @ series / series.size
            persistences[output] = max(long_run_variance(series) / variances[output], 1.0)
    return variances, persistences


def without_states(products: np.ndarray, states: int) -> tuple[np.ndarray, np.ndarray]:
    """Solves each stretch's products for its first state. Returns the sum of what is left, and the solutions."""
    solved = np.linalg.solve(products[:, :states, :states], products[:, :states, states:])
    return (products[:, states:, states:] - products[:, states:, :states] @ solved).sum(axis=0), solved


def _add_prior(products: np.ndarray, first: int, weights: np.ndarray, errors: np.ndarray) -> None:
    """As if each unknown from the column `first` on had been measured, and were off by `errors`."""
    columns = first + np.arange(weights.size)
    products[:, columns, columns] += weights
    products[:, columns, -1] += weights * errors
    products[:, -1, columns] += weights * errors
    products[:, -1, -1] += errors**2 @ weights


def _step(products: np.ndarray, damping: float, down: np.ndarray, up: np.ndarray) -> _Step:
    """`down` and `up` are how far each value may move."""
    damped, unknowns = products.copy(), np.arange(products.shape[1] - 1)
    damped[:, unknowns, unknowns] *= 1 + max(damping, 1e-12)
    reduced, solved = without_states(damped, unknowns.size - down.size)
    step = bounded_step(reduced[:-1, :-1], reduced[:-1, -1], down, up)
    state_steps = solved[..., -1] - solved[..., :-1] @ step
    mixing = np.hstack([-state_steps, np.tile(np.append(-step, 1.0), (len(products), 1))])
    gain = products[:, -1, -1].sum() - np.einsum("gi,gij,gj->", mixing, products, mixing)
    return _Step(step, state_steps, gain, step @ (2 * reduced[:-1, -1] - reduced[:-1, :-1] @ step))
