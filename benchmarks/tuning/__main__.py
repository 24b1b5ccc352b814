"""python -m benchmarks.tuning [PART...]: prints the tables of results.md."""

import argparse
import gc
import json
from contextlib import suppress
from pathlib import Path

import numpy as np

from benchmarks.tuning import development, held_out, identification, machine, overhead
from benchmarks.tuning.contenders import PEERS, adaptd
from benchmarks.tuning.score import SEEDINGS, Finished, Score

PEERS_FILE = Path(__file__).parents[2] / "build" / "tuning_peer_rollouts.json"  # a cache, since the peers are slow
SEEDS = 5


def rollouts(contender, task, seeding, seed):
    score = Score(task, seeding, seed)
    with suppress(Finished):
        contender(score, seed)
    return score.rollouts


def peers_rollouts(name, task, seeding, seed):
    known = json.loads(PEERS_FILE.read_text()) if PEERS_FILE.exists() else {}
    seed = 0 if name == "COBYQA" and not task.noisy else seed  # it draws no random numbers
    if (key := f"{task.name}|{name}|{seeding}|{seed}") not in known:
        known[key] = rollouts(PEERS[name], task, seeding, seed)
        gc.collect()  # ends Nevergrad's threads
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
    "first": lambda: compare(development.TASKS),
    "second": lambda: compare(held_out.TASKS),
    "fit": fit,
    "live": live,
    "overhead": timing,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(PARTS)}; by default all")
    for part in parser.parse_args().parts or PARTS:
        PARTS[part]()
