"""python -m benchmarks.layers [FIRST_SEED COUNT]"""

import argparse

import numpy as np

from benchmarks.layers import learners, problems

SIZES = ((32, 3), (64, 6), (128, 12))
_HEADINGS = (
    *("Features and outputs", "Error", "Over the Kalman filter's", "The worst seed"),
    *("Between the changes", "Over the Kalman filter's", "The oracle's over the Kalman filter's"),
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.layers", description=__doc__)
    parser.add_argument("first_seed", nargs="?", type=int, default=5000, help="develop on seeds below 1000")
    parser.add_argument("count", nargs="?", type=int, default=12)
    options = parser.parse_args()
    print(f"| {' | '.join(_HEADINGS)} |\n|{'---|' * len(_HEADINGS)}")
    for features, outputs in SIZES:
        seeds = range(options.first_seed, options.first_seed + options.count)
        drawn = [problems.draw(features, outputs, seed) for seed in seeds]
        ours, kalman, oracle = (
            np.array([problems.errors(problem, learner(problem)) for problem in drawn])
            for learner in (learners.adaptd, learners.best_kalman, learners.oracle)
        )
        errors, ratios, best = (np.exp(np.log(each).mean(axis=0)) for each in (ours, ours / kalman, oracle / kalman))
        whole = f"{errors[0]:.3f} | {ratios[0]:.2f} | {(ours / kalman)[:, 0].max():.2f}"
        print(f"| {features} by {outputs} | {whole} | {errors[1]:.3f} | {ratios[1]:.2f} | {best[1]:.2f} |")


if __name__ == "__main__":
    main()
