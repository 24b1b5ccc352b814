"""python -m benchmarks.tracking [PART ...] [--data FOLDER]"""

import argparse
import itertools
import logging
from pathlib import Path

import numpy as np

import adaptd
from benchmarks.tracking import costs, unseen
from benchmarks.tracking.kalman_peer import extended_kalman, tuned
from benchmarks.tracking.misfits import MISFITS
from benchmarks.tracking.plants import PLANTS
from benchmarks.tracking.problems import RECORDED, SIMULATED, Problem

SEEDS = range(100, 105)
_PLAIN = {"optimizer": {"name": "rls", "forgetting": 1.0}}
_names = (f"set{number}" for number in itertools.count())


def tracked(client, model, t, inputs, outputs, **settings):
    """One pass. Returns the values after each sample, and the tracker."""
    rate_hz = round(1 / np.median(np.diff(t)), 1)
    tracker, history = client.track(next(_names), model, clock="steps", rate_hz=rate_hz, **settings), []
    for sample in zip(t, inputs, outputs, strict=True):
        tracker.add(*sample)
        history.append(tracker.latest().values)
    history[-1] = tracker.flush().values
    client.delete(tracker.opened.name)
    return np.array(history), tracker


def cell(figures):
    return f"{figures[0]:.3g}" if len(figures) == 1 else f"{np.median(figures):.3g} ({max(figures):.3g})"


def compare(client, name: str, problems: list[Problem], learners: list[str]) -> None:
    columns = {}
    if "tracker" in learners:
        for column, settings in {"track": {}, **({"forgetting = 1": _PLAIN} if name in RECORDED else {})}.items():
            runs = [tracked(client, each.model, each.t, each.inputs, each.outputs, **settings) for each in problems]
            columns[column] = [each.scores(history) for each, (history, _) in zip(problems, runs, strict=True)]
            cores = max(tracker.status()["cpu_s"] for _, tracker in runs) / np.ptp(problems[0].t)
            findings = [finding.kind for _, tracker in runs for finding in tracker.findings]
            print(f"\n{name}, {column}: {cores:.1%} of a core; findings: {', '.join(findings) or 'none'}")
    if "filter" in learners:
        tuning = tuned(problems[0])
        columns["Kalman filter"] = [each.scores(extended_kalman(each, tuning)) for each in problems]
        print(f"\n{name}: the filter's {tuning}")
    print(f"\n| {name} | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for score in next(iter(columns.values()))[0]:
        print(
            f"| {score} | {' | '.join(cell([run[score] for run in runs]) for runs in columns.values())} |", flush=True
        )


def plants(client) -> None:
    print("\n| Worst element's error (%) | Undisturbed | Disturbed |\n|---|---|---|")
    for name, plant in PLANTS.items():
        cells = []
        for pushed in (False, True):
            runs = [plant.run(seed, pushed) for seed in SEEDS]
            cells.append(
                cell([100 * np.abs(tracked(client, plant.model, *log)[0][-1] / true - 1).max() for *log, true in runs])
            )
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def misfits(client) -> None:
    print("\n| Error over batch least squares' | `track` | `forgetting = 1` |\n|---|---|---|")
    for name, machine in MISFITS.items():
        problems, cells = [machine(seed) for seed in SEEDS], []
        for settings in ({}, _PLAIN):
            runs = [tracked(client, each.model, each.t, each.inputs, each.outputs, **settings)[0] for each in problems]
            cells.append(cell([max(each.scores(run).values()) for each, run in zip(problems, runs, strict=True)]))
        print(f"| {name} | {' | '.join(cells)} |", flush=True)


def unseen_machines(client) -> None:
    print("\n| Machine | Each element's error (%) | Findings |\n|---|---|---|")
    for machine in unseen.MACHINES:
        model, *log, true = machine()
        history, tracker = tracked(client, model, *log)
        errors = model.layout.split(100 * (history[-1] / model.flat(true) - 1))
        findings = "; ".join(finding.message for finding in tracker.findings) or "none"
        print(
            f"| {machine.__name__} | {', '.join(f'{k} {v:+.2f}' for k, v in errors.items())} | {findings} |", flush=True
        )


def main() -> None:
    others = {"plants": plants, "misfits": misfits, "unseen": unseen_machines}
    others |= {"speed": costs.speed, "deadlines": costs.deadlines}
    parts = [*RECORDED, *SIMULATED, *others]
    parser = argparse.ArgumentParser(prog="python -m benchmarks.tracking", description="Scores client.track.")
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"of {', '.join(parts)}; by default all")
    parser.add_argument("--data", type=Path, help="a folder with the folders optiodom, tclab and crazyflie")
    parser.add_argument("--only", choices=["tracker", "filter"], help="tuning the filter takes most of the time")
    options = parser.parse_args()
    available = [part for part in parts if options.data or part not in RECORDED]
    if wrong := set(options.parts) - set(available):
        parser.error(f"{', '.join(wrong)}: the parts are {', '.join(parts)}, and the first three need --data")
    learners = [options.only] if options.only else ["tracker", "filter"]
    logging.getLogger("adaptd").setLevel(logging.ERROR)  # the findings are printed with the scores
    with adaptd.Daemon() as daemon, adaptd.connect(daemon.endpoint) as client:
        for part in options.parts or available:
            if part in others:
                others[part](client)
            elif part in RECORDED:
                whole = RECORDED[part](options.data)  # a score can hang on small things, so there are five starts
                compare(client, part, [whole.without_first(samples) for samples in range(5)], learners)
            else:
                compare(client, part, [SIMULATED[part](seed) for seed in SEEDS], learners)


if __name__ == "__main__":
    main()
