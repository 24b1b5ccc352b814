"""python -m benchmarks.learning [DATA_EMPS.mat]"""

import argparse
import sys
from pathlib import Path

import numpy as np

from benchmarks.learning import emps
from benchmarks.learning.learners import Kalman, Padasip, adam, adaptd
from benchmarks.learning.plants import PLANTS
from benchmarks.learning.upsets import Plant

_FORGETTING = (0.99, 0.999, 0.9997, 0.9999, 0.99997, 0.99999, 1.0)
_PROCESS_NOISE = np.logspace(-14, -4, 11)  # variance for each sample, in squared ranges
_GATES = (3.0, 5.0, 8.0, 15.0, np.inf)
_ADAM_MASS = 10.0  # percent


def compare(plant: Plant, peers: bool) -> dict[str, float]:
    """Prints a table, and returns adaptd's scores. Each peer gets the one setting whose worst case is least."""
    columns = {"adaptd": plant.scores(adaptd)}
    if peers:
        for name, settings in (
            ("padasip's RLS", [Padasip(forgetting) for forgetting in _FORGETTING]),
            ("Gated Kalman filter", [Kalman(noise, gate) for noise in _PROCESS_NOISE for gate in _GATES]),
        ):
            setting, scores = min(((s, plant.scores(s)) for s in settings), key=lambda pair: max(pair[1].values()))
            columns[f"{name} ({setting})"] = scores
    print(f"\n### {plant.name}\n\n| Case | {' | '.join(columns)} |\n|---|{'---|' * len(columns)}")
    for case in columns["adaptd"]:
        print(f"| {case} | {' | '.join(f'{scores[case]:.2f}' for scores in columns.values())} |")
    print(f"| worst | {' | '.join(f'{max(scores.values()):.2f}' for scores in columns.values())} |", flush=True)
    return columns["adaptd"]


def on_recording(path: Path, peers: bool) -> list[str]:
    """Returns the targets that were missed."""
    plant = emps.plant(path)
    missed = [case for case, score in compare(plant, peers).items() if score > emps.TARGETS[case]]
    print("\n| Adam at lr 1e-4, the mass's largest error (%) | From rows | From gradients |\n|---|---|---|")
    for name in ("clean", "glitch", "parked"):
        case = plant.cases[name]
        masses = (adam(plant, case, from_gradients)[case.scored, 0] for from_gradients in (False, True))
        errors = [100 * np.abs(mass / case.truth[case.scored, 0] - 1).max() for mass in masses]
        print(f"| {name} | {errors[0]:.1f} | {errors[1]:.1f} |")
        missed += [f"Adam, {name}"] * bool(max(errors) > _ADAM_MASS)
    return missed


def main() -> None:
    parser = argparse.ArgumentParser(
        prog="python -m benchmarks.learning", description="Scores learning through upsets."
    )
    parser.add_argument("recording", nargs="?", type=Path, help="DATA_EMPS.mat; without it, the simulated plants")
    parser.add_argument("--no-peers", action="store_true", help="only adaptd, which takes seconds")
    options = parser.parse_args()
    if options.recording:
        missed = on_recording(options.recording, not options.no_peers)
        sys.exit(f"\nMissed: {', '.join(missed)}" if missed else 0)
    for make in PLANTS:
        compare(make(), not options.no_peers)


if __name__ == "__main__":
    main()
