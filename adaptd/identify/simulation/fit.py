"""Fits a model to a recording, in stretches that are as long as the model can be simulated.

It starts with a few short stretches, which are cheap and lead the right way even from a poor guess, and makes them four
times longer each round. They stop growing where the machine is unstable, or drifts away from any simulation of it.
"""

import math
from typing import NamedTuple

import numpy as np

from adaptd.identify.simulation.least_squares import Precision, Solution, solve
from adaptd.identify.simulation.recording import Recording
from adaptd.identify.simulation.stretches import Stretches
from adaptd.models.simulated import Simulated
from adaptd.protocol.errors import Invalid
from adaptd.schema.params import ParamSpec

_SHORTEST, _LONGER = 16, 4
_TRIED_STRETCHES, _TRIED_SHARE = 8, 1 / 6  # the most that a round simulates, in number and of the recording
_ROUGH, _FINE = Precision(stds=3.0, gain=0.1), Precision(stds=0.1, gain=0.01)  # of a round, and of the last fit
_UNSTABLE, _REMEMBERS = 10.0, 0.5  # factors by which an error in the first state grows over a stretch
_ADRIFT = 0.25  # an error above this share of the outputs' sizes means that the simulation has left the log
_MOST_NUMBERS = 10**8


class Fit(NamedTuple):
    solution: Solution
    longest: int | None  # the samples in a stretch, if the recording had to be cut into stretches


def fit(model: Simulated, recording: Recording) -> Fit:
    unknowns, signals = 2 + model.state.size + model.init.size, model.state.size + recording.sizes.size
    if recording.count > (most := _MOST_NUMBERS // (unknowns * signals)):
        raise Invalid(
            f"{recording.count:,} samples are past this model's limit of {most:,}; choose with --from and --to"
        )
    stds, rounds, length = prior_stds(model), list[Solution](), _SHORTEST
    with np.errstate(all="ignore"):
        while (tried := _few_stretches(model, recording, length)) is not None:
            solution = solve(tried, _best_start(tried, rounds), stds, _ROUGH)
            if rounds and _is_too_long(solution, rounds[0]):
                break
            rounds, length = [*rounds, solution], _LONGER * length
        lengths = [*(int(each.stretches.lengths[0]) for each in rounds), *([None] if tried is None else [])]
        while lengths:
            stretches = Stretches.covering(model, recording, (longest := lengths.pop()) or recording.count)
            solution = solve(stretches, _best_start(stretches, rounds), stds, _FINE)
            if not (lengths and _is_too_long(solution, rounds[0])):
                break
    if not solution.linear.is_finite:
        raise Invalid(
            "the simulation diverges, or gives no finite numbers; check the model's init and state, and the units"
        )
    return Fit(solution, longest)


def refit(earlier: Fit, recording: Recording, values: np.ndarray | None = None) -> Solution:
    """Goes on from an earlier fit on another recording. With `values`, it finds only the first states for these."""
    model = earlier.solution.stretches.model
    stretches = Stretches.covering(model, recording, earlier.longest or recording.count)
    with np.errstate(all="ignore"):
        if values is None:
            return solve(stretches, earlier.solution.values, prior_stds(model), _FINE)
        return solve(stretches, values, None, _FINE)


def prior_stds(model: Simulated) -> np.ndarray:
    """The stds that a daemon's set with these parameters would start from."""
    specs = (ParamSpec.check(param) for param in model.params.values())
    stds = (
        spec.prior_std(screen=True) * (spec.flat("init") if spec.log else 1.0) * np.ones(spec.size) for spec in specs
    )
    return np.concatenate(list(stds))


def _few_stretches(model: Simulated, recording: Recording, length: int) -> Stretches | None:
    """Spread evenly over the motion. None if there is no room for two."""
    count = min(_TRIED_STRETCHES, int(_TRIED_SHARE * recording.count / length))
    fitting = [piece for piece in recording.pieces if piece.stop - piece.start >= length]
    if count < 2 or not fitting:
        return None
    wanted = recording.motion_reached_at((np.arange(count) + 0.5) / count)[:, None] - length // 2
    nearest = np.clip(wanted, [piece.start for piece in fitting], [piece.stop - length for piece in fitting])
    starts = np.take_along_axis(nearest, np.abs(nearest - wanted).argmin(axis=1)[:, None], axis=1)
    return Stretches(model, recording, [(np.unique(starts), length)])


def _best_start(stretches: Stretches, rounds: list[Solution]) -> np.ndarray:
    """The last round's values, unless they fit these stretches badly and `init` fits them better."""
    if not rounds:
        return stretches.model.init

    def share(values: np.ndarray) -> float:
        return _share(stretches, stretches.errors(values, stretches.first_states(values)))

    learned, init = rounds[-1].values, stretches.model.init
    is_good = (missed := share(learned)) <= _ADRIFT or missed <= share(init)
    return learned if is_good else init


def _is_too_long(solution: Solution, shortest: Solution) -> bool:
    growth = np.quantile(solution.linear.growths, 0.75, method="higher")
    share = _share(solution.stretches, solution.errors)
    drifts = growth > _REMEMBERS and share > max(_ADRIFT, 2 * _share(shortest.stretches, shortest.errors))
    return bool(growth > _UNSTABLE or drifts or math.isinf(share))


def _share(stretches: Stretches, errors: np.ndarray) -> float:
    """The errors' root mean square, as a share of the outputs' sizes."""
    share = math.sqrt(np.sum(np.square(errors / stretches.recording.sizes)) / max(stretches.is_measured.sum(), 1))
    return share if math.isfinite(share) else math.inf
