"""python -m benchmarks.tuning [PART...]: prints the tables of results.md."""

import argparse
import gc
import json
from contextlib import suppress
from pathlib import Path

import numpy as np

from adaptd.tuning.options import Options
from adaptd.tuning.results import RolloutResult
from adaptd.tuning.search.search import Search
from benchmarks.tuning import first_half, identification, machine, overhead, second_half
from benchmarks.tuning.peers import PEERS
from benchmarks.tuning.task import Finished, Score

PEERS_FILE = Path(__file__).parents[2] / "build" / "tuning_peers.json"  # a cache, since the peers are slow
SEEDS = 5


def adaptd(score, seed):
    """The search that the command runs, with its defaults."""
    space = score.task.space
    search = Search(space, Options(seed))
    score.answer = lambda: space.values(search.best.point)
    while True:
        step = search.propose()
        jobs = zip(step.points, step.seeds, strict=True)
        search.learn(step, [RolloutResult(score.run(space.values(point), seed)) for point, seed in jobs])


def rollouts(method, task, seed):
    score = Score(task)
    with suppress(Finished):
        method(score, seed)
    gc.collect()  # ends Nevergrad's threads
    return score.rollouts


def peers_rollouts(name, task, seed):
    known = json.loads(PEERS_FILE.read_text()) if PEERS_FILE.exists() else {}
    if (key := f"{task.name}|{name}|{seed}") not in known:
        known[key] = rollouts(PEERS[name], task, seed)
        PEERS_FILE.parent.mkdir(exist_ok=True)
        PEERS_FILE.write_text(json.dumps(known))
    return known[key]


def geometric_mean(numbers, axis=None):
    return np.exp(np.mean(np.log(numbers), axis=axis))


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def compare(tasks):
    heading("Task", "Size", "adaptd", *PEERS, "Over the best peer")
    table = []
    for task in tasks:
        ours = [rollouts(adaptd, task, seed) for seed in range(SEEDS)]
        theirs = [[peers_rollouts(name, task, seed) for seed in range(SEEDS)] for name in PEERS]
        table.append(means := geometric_mean([ours, *theirs], axis=1))
        name = task.name + " (noisy)" * (task.noisy and "Noisy" not in task.name)
        row(name, task.space.size, *(f"{mean:.0f}" for mean in means), f"{means[0] / means[1:].min():.2f}")
    means = geometric_mean(table, axis=0)
    row("Geometric mean", "", *(f"{mean:.0f}" for mean in means), f"{means[0] / means[1:].min():.2f}")


def fit():
    heading("Method", "Simulations", "Worst error")
    for name, method in (("adaptd", identification.with_adaptd), ("`mujoco.sysid`", identification.with_sysid)):
        simulations, errors = np.array([identification.run(method, seed) for seed in range(SEEDS)]).T
        row(name, f"{np.median(simulations):.0f} (at most {simulations.max():.0f})", f"{np.median(errors):.2%}")


def live():
    heading("Plant", "Size", "Unsafe share of the box", "Unsafe trials", "Cost over the best known", "Ended unsafe")
    for task in machine.PLANTS:
        unsafe, costs, ended = np.array([machine.run(task, seed) for seed in range(100, 150)]).T
        spreads = f"{np.median(unsafe):g} (at most {unsafe.max():g})", f"{np.median(costs):.2f} ({costs.max():.2f})"
        row(
            task.name,
            task.space.size,
            f"{machine.unsafe_share(task):.0%}",
            *spreads,
            f"{ended.sum():g} of {ended.size}",
        )


def timing():
    heading("Workers", "Rollouts", "Overhead", "Starting and stopping")
    for workers in (1, 2):
        count, share, fixed = overhead.measure(workers)
        row(workers, count, f"{share:.1%}", f"{fixed:.1f} s")


PARTS = {
    "first": lambda: compare(first_half.TASKS),
    "second": lambda: compare(second_half.TASKS),
    "fit": fit,
    "live": live,
    "overhead": timing,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    for part in parser.parse_args().parts or PARTS:
        PARTS[part]()
