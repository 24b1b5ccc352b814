"""python -m benchmarks.tuning [PART...]: prints the tables of results.md."""

import argparse
import dbm.dumb
import gc
import shelve
from contextlib import suppress

import numpy as np

from benchmarks.tuning import development, held_out, identification, machine, overhead, unseen
from benchmarks.tuning.contenders import PEERS, adaptd
from benchmarks.tuning.score import SEEDINGS, Finished, Score

SEEDS = 5


def rollouts(contender, task, seeding, seed):
    score = Score(task, seeding, seed)
    with suppress(Finished):
        contender(score, seed)
    return score.rollouts


def peers_rollouts(name, task, seeding, seed, known):
    seed = 0 if name == "COBYQA" and not task.noisy else seed  # it draws no random numbers
    if (key := f"{task.name}|{name}|{seeding}|{seed}") not in known:
        known[key] = rollouts(PEERS[name], task, seeding, seed)
        gc.collect()  # ends Nevergrad's threads
    return known[key]


def geometric_mean(numbers, axis=None):
    return np.exp(np.mean(np.log(numbers), axis=axis))


def heading(*cells):
    print()
    row(*cells)
    print("|---" * len(cells) + "|")


def row(*cells):
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def compare(tasks, peers, seeds, known):
    """A table of the tasks without noise, and one of the noisy tasks for each way of seeding them."""
    groups = [("Without noise", False, "shared"), *((f"Noisy, {seeding} seeds", True, seeding) for seeding in SEEDINGS)]
    for title, noisy, seeding in groups:
        if not (chosen := [task for task in tasks if task.noisy == noisy]):
            continue
        heading(title, "Size", "adaptd", *peers)
        table = []
        for task in chosen:
            ours = [rollouts(adaptd, task, seeding, seed) for seed in seeds]
            theirs = [[peers_rollouts(name, task, seeding, seed, known) for seed in seeds] for name in peers]
            table.append(geometric_mean([ours, *theirs], axis=1).min(axis=1))  # by the answer that suits each best
            row(task.name, task.space.size, *(f"{mean:.0f}" for mean in table[-1]))
        row("Geometric mean", "", *(f"{mean:.0f}" for mean in geometric_mean(table, axis=0)))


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


COMPARISONS = {"development": development.TASKS, "held-out": held_out.TASKS, "unseen": unseen.TASKS}
OTHER_PARTS = {"fit": fit, "live": live, "overhead": timing}


def main():
    parts = [*COMPARISONS, *OTHER_PARTS]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=list(PEERS))
    parser.add_argument("--seeds", type=int, default=SEEDS, help="how many runs each comparison averages")
    parser.add_argument("--cache", metavar="FILE", help="keep the peers' results here, and use them again")
    options = parser.parse_args()
    with shelve.Shelf(dbm.dumb.open(options.cache) if options.cache else {}) as known:
        for part in options.parts or parts:
            if part in COMPARISONS:
                compare(COMPARISONS[part], options.peers, range(options.seeds), known)
            else:
                OTHER_PARTS[part]()


if __name__ == "__main__":
    main()
