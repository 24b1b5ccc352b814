"""python -m benchmarks.tuning [--overhead]: `adaptd tune` against Optuna and CMA-ES, or its cost in time."""

import argparse
import logging
import tempfile
import time
from pathlib import Path

import numpy as np

from adaptd.daemon.config import load_config
from adaptd.protocol.sets import SetSpec
from adaptd.tuning.pairs import DEFAULT_SIGMA
from adaptd.tuning.rollout import Target
from adaptd.tuning.run import Plan
from adaptd.tuning.session import Tuning
from benchmarks import tuning_tasks

ROOT = Path(__file__).parents[1]
ARM = load_config(ROOT / "configs" / "arm_gains.toml").sets["gains"]
# The quadrotor gets the settings that were chosen on the arm.
TASKS = {"arm": ARM, "quadrotor": SetSpec.check({**ARM.table(), "params": tuning_tasks.QUADROTOR})}
CMA_SIGMA = 0.2  # of each range, as the arm's learning rate is
SMALL_STEPS = 0.1


def flat(spec, key):
    return np.concatenate([np.broadcast_to(param.flat(key), param.size) for param in spec.params.values()])


def tune(task, spec, seed, rollouts, folder, workers=1, on_progress=lambda _: None):
    """What the command runs, with its defaults."""
    target = Target(str(ROOT), tuning_tasks.__name__, task)
    tuning = Tuning(task, spec, target, Plan(rollouts, seed, None, DEFAULT_SIGMA, 1), Path(folder), workers=workers)
    tuning.run(on_progress=on_progress)
    return tuning.history


def with_adaptd(task, seed, budgets, step=1.0):
    """The cost of the values that it keeps. Its checks count as rollouts."""
    table = TASKS[task].table()
    table["optimizer"]["lr"] *= step
    with tempfile.TemporaryDirectory() as folder:
        return [tune(task, SetSpec.check(table), seed, budget, folder).best.cost for budget in budgets]


def with_optuna(task, seed, budgets):
    import optuna

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    spec, cost = TASKS[task], getattr(tuning_tasks, task)
    bounds = {f"x{i}": ends for i, ends in enumerate(zip(flat(spec, "min"), flat(spec, "max"), strict=True))}

    def objective(trial):
        return cost(spec.layout.split(np.array([trial.suggest_float(name, *ends) for name, ends in bounds.items()])))

    study = optuna.create_study(sampler=type(optuna.create_study().sampler)(seed=seed))
    study.enqueue_trial(dict(zip(bounds, flat(spec, "init"), strict=True)))
    study.optimize(objective, budgets[-1])
    return [min(trial.value for trial in study.trials[:budget]) for budget in budgets]


def with_cma(task, seed, budgets, step=1.0):
    from cmaes import CMA

    spec, cost = TASKS[task], getattr(tuning_tasks, task)
    low, span = flat(spec, "min"), flat(spec, "max") - flat(spec, "min")
    cma = CMA((flat(spec, "init") - low) / span, CMA_SIGMA * step, np.tile([0.0, 1.0], (low.size, 1)), seed=seed)
    costs = [cost(spec.layout.split(flat(spec, "init")))]
    while len(costs) < budgets[-1]:
        points = [cma.ask() for _ in range(cma.population_size)]
        costs += [cost(spec.layout.split(low + span * point)) for point in points]
        cma.tell(list(zip(points, costs[-len(points) :], strict=True)))
    return [min(costs[:budget]) for budget in budgets]


METHODS = {
    "Optuna": with_optuna,
    "`adaptd tune`": with_adaptd,
    "CMA-ES": with_cma,
    "`adaptd tune`, a tenth of the step": lambda *run: with_adaptd(*run, SMALL_STEPS),
    "CMA-ES, a tenth of the step": lambda *run: with_cma(*run, SMALL_STEPS),
}


def compare(task, seeds, rollouts):
    spec, budgets = TASKS[task], (rollouts // 2, rollouts)
    first = getattr(tuning_tasks, task)(spec.layout.split(flat(spec, "init")))
    print(f"\n{task}: starts at {first:.3g}; median (least to most) of {seeds} seeds\n")
    print(f"| Method | After {budgets[0]} | After {budgets[1]} | Seeds at Optuna's final cost by {budgets[0]} |")
    print("|---|---|---|---|")
    goal = None
    for name, method in METHODS.items():
        costs = np.array([method(task, seed, budgets) for seed in range(seeds)])
        goal = goal or np.median(costs[:, 1])
        cells = [f"{np.median(column):.3g} ({column.min():.3g} to {column.max():.3g})" for column in costs.T]
        print(f"| {name} | {' | '.join(cells)} | {np.sum(costs[:, 0] <= goal)} of {seeds} |", flush=True)


def overhead(workers):
    """From the end of the first rollout to the end of the last, against workers that are never idle."""
    times, started = [], time.perf_counter()
    with tempfile.TemporaryDirectory() as folder:
        history = tune("busy", ARM, 0, 134 * workers, folder, workers, lambda _: times.append(time.perf_counter()))
    ideal = (len(history.costs) - 1) * tuning_tasks.BUSY_SECONDS / workers
    fixed = time.perf_counter() - times[-1] + times[0] - started - tuning_tasks.BUSY_SECONDS
    print(
        f"| {workers} | {len(history.costs)} | {(times[-1] - times[0]) / ideal - 1:.1%} | {fixed:.1f} s |", flush=True
    )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--overhead", action="store_true", help="time 50 ms rollouts instead; needs a quiet machine")
    parser.add_argument("--task", choices=TASKS)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--rollouts", type=int, default=400)
    options = parser.parse_args()
    logging.getLogger("adaptd").setLevel(logging.ERROR)
    if options.overhead:
        print("| Workers | Rollouts | Overhead | Starting and stopping |\n|---|---|---|---|")
        for workers in (1, 2):
            overhead(workers)
    else:
        for task in [options.task] if options.task else TASKS:
            compare(task, options.seeds, options.rollouts)


if __name__ == "__main__":
    main()
