"""adaptd and its peers. A peer gets the bounds, the start and the log scales that adaptd uses, as a unit box."""

import math
import warnings

import numpy as np

from adaptd.tuning.options import Options
from adaptd.tuning.results import RolloutResult
from adaptd.tuning.search.search import Search

SPREAD = 0.25  # of the box, as pycma's manual advises
FIRST_RADIUS = 0.1  # of the box, as Powell advises for this family of methods


def adaptd(score, seed, **options):
    """The search that the command runs. A step's trials share a seed."""
    space = score.task.space
    search = Search(space, Options(seed, **options))
    score.answer = lambda: space.values(search.best.point)
    while True:
        step = search.propose()
        jobs = zip(step.points, step.seeds, strict=True)
        search.learn(step, [RolloutResult(score.run(space.values(point), seed)) for point, seed in jobs])


class Box:
    """A peer's cost function. A rollout that fails costs 100 times the first cost, since NaN derails some peers."""

    def __init__(self, score):
        self._score, self._space, self.seed = score, score.task.space, score.new_seed()
        self._span, self._first = self._space.high - self._space.low, None
        self.start, self.size = -self._space.low / self._span, self._space.size

    def values(self, unit):
        return self._space.values(self._space.low + np.asarray(unit) * self._span)

    def __call__(self, unit):
        cost = self._score.run(self.values(unit), self.seed)
        if math.isfinite(cost):
            self._first = self._first or abs(cost)
            return cost
        return 100 * (self._first or 1e4)


def pycma(score, seed):
    """With its restarts. A generation shares a seed, and the answer is the distribution's mean."""
    import cma

    box, options = Box(score), {"bounds": [0, 1], "seed": seed + 1, "verbose": -9}
    box(box.start)
    while True:
        search = cma.CMAEvolutionStrategy(box.start, SPREAD, options)
        score.answer = lambda search=search: box.values(search.result.xfavorite)
        while not search.stop():
            points, box.seed = search.ask(), score.new_seed()
            search.tell(points, [box(point) for point in points])
        options = {**options, "popsize": 2 * search.popsize, "seed": options["seed"] + 1000}


def optuna(score, seed):
    """It compares each trial with all earlier ones, so the whole run shares a seed."""
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    box = Box(score)
    study = optuna.create_study(sampler=type(optuna.create_study().sampler)(seed=seed))
    study.enqueue_trial({f"x{i}": first for i, first in enumerate(box.start)})
    while True:
        trial = study.ask()
        study.tell(trial, box([trial.suggest_float(f"x{i}", 0, 1) for i in range(box.size)]))


def cobyqa(score, seed):
    """Its model needs one seed. Whenever it has converged, it starts again from its best point on another."""
    from scipy.optimize import minimize

    box = Box(score)
    point, options = box.start, {"initial_tr_radius": FIRST_RADIUS}
    while True:
        point = minimize(box, point, method="COBYQA", bounds=[(0, 1)] * box.size, options=options).x
        box.seed = score.new_seed()


def nevergrad(score, seed):
    """NGOpt, told the budget and whether the same values can give two costs. The whole run shares a seed."""
    import nevergrad as ng

    # Its surrogate calls float() on an array of one element, which NumPy 2.4 refuses.
    ng.optimization.metamodel.float = lambda array: np.asarray(array).item()
    box = Box(score)
    np.random.seed(seed)
    domain = ng.p.Array(init=box.start, lower=0.0, upper=1.0)
    domain.random_state.seed(seed)
    domain.function.deterministic = score.shares_seeds or not score.task.noisy
    search = ng.optimizers.NGOpt(domain, budget=score.task.budget)
    score.answer = lambda: box.values(search.provide_recommendation().value)
    search.suggest(box.start)
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")
            while True:
                candidate = search.ask()
                search.tell(candidate, box(candidate.value))
    finally:
        score.answer = None  # some of its methods keep a thread for as long as they are referred to


PEERS = {"pycma": pycma, "Optuna": optuna, "COBYQA": cobyqa, "Nevergrad": nevergrad}
