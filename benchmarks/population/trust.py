"""python -m benchmarks.population.trust [FIRST_SEED COUNT]

How well `trusted` tells values that are within their tolerance from those that are not. Every element is a parameter
with the default tolerance, every call of a run counts, and every problem counts alike.
"""

import argparse
from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numba
import numpy as np

from adaptd.native.memory import call, location
from adaptd.optim.learner import Learner
from adaptd.schema.sets import SetSpec
from benchmarks.population.learners import calls_of, settings_of
from benchmarks.population.problems import Problem, draw

_WELL_WITHIN = 0.25  # of the tolerance
_HEADINGS = (
    "Problems",
    "Count",
    "Trusted",
    "Of those, within tolerance",
    "Well within, and trusted",
    "Losses of trust",
)


class Shares(NamedTuple):
    """Of a problem's values, or the mean over several problems."""

    trusted: float
    trusted_and_within: float
    well_within: float
    trusted_and_well_within: float
    losses: float  # how often a parameter lost trust in the run

    @property
    def rightly_trusted(self) -> float:
        return self.trusted_and_within / self.trusted

    @property
    def recognised(self) -> float:
        return self.trusted_and_well_within / self.well_within


@numba.njit
def _follow(submit, learner, payloads, rows, stamps, output, verdicts):
    values, trusted = np.empty((len(payloads), output.size)), np.empty((len(payloads), output.size), np.bool_)
    for index in range(len(payloads)):
        call(submit, (learner, location(payloads[index]), rows, 1, np.nan, stamps[index]))
        for i in range(output.size):
            values[index, i], trusted[index, i] = output[i], verdicts[i].is_trusted
    return values, trusted


def shares(problem: Problem) -> Shares:
    limits = zip(problem.init, problem.low, problem.low + problem.span, strict=True)
    params = {f"x{i}": {"init": init, "min": low, "max": high} for i, (init, low, high) in enumerate(limits)}
    learner = Learner(SetSpec.check({**settings_of(problem), "params": params}))
    watched = learner.state.output, learner.state.arrays["verdicts"]
    values, trusted = _follow(int(learner.record["submit"]), learner.address, *calls_of(problem), *watched)
    errors = np.abs(values - problem.truth) / learner.priors["tolerance"]
    well_within, losses = errors <= _WELL_WITHIN, np.sum(trusted[:-1] & ~trusted[1:], axis=0)
    return Shares(*map(np.mean, (trusted, trusted & (errors <= 1), well_within, trusted & well_within, losses)))


def mean(found: Sequence[Shares]) -> Shares:
    return Shares(*np.mean(found, axis=0))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.population.trust", description=__doc__)
    parser.add_argument("first_seed", nargs="?", type=int, default=5000, help="develop on seeds below 1000")
    parser.add_argument("count", nargs="?", type=int, default=600)
    options, groups = parser.parse_args(), defaultdict(list)
    for problem in map(draw, range(options.first_seed, options.first_seed + options.count)):
        found = shares(problem)
        for name in ("All", *(f"{key}: {problem.traits[key]}" for key in ("complication", "change", "noise"))):
            groups[name].append(found)
    print(f"| {' | '.join(_HEADINGS)} |\n|{'---|' * len(_HEADINGS)}")
    for name in sorted(groups):
        m = mean(groups[name])
        figures = f"{m.trusted:.1%} | {m.rightly_trusted:.1%} | {m.recognised:.1%} | {m.losses:.2f}"
        print(f"| {name} | {len(groups[name])} | {figures} |")
    losses = [found.losses for found in groups["All"]]
    print(f"\nA parameter lost trust more than five times in {np.mean(np.greater(losses, 5)):.1%} of the problems.")


if __name__ == "__main__":
    main()
