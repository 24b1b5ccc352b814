"""python -m benchmarks.population [FIRST_SEED COUNT]"""

import argparse
import math
from collections import defaultdict

from benchmarks.population.problems import draw
from benchmarks.population.scores import mean, score

_HEADINGS = (
    *("Problems", "Count", "Far worse than least squares", "Error over that of least squares"),
    *("Over the Kalman filter's", "Truth within two std", "Sure and wrong", "False change"),
)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.population", description=__doc__)
    parser.add_argument("first_seed", nargs="?", type=int, default=5000, help="develop on seeds below 1000")
    parser.add_argument("count", nargs="?", type=int, default=600)
    options, groups = parser.parse_args(), defaultdict(list)
    for problem in map(draw, range(options.first_seed, options.first_seed + options.count)):
        found = score(problem)
        for name in ("All", *(f"{key}: {problem.traits[key]}" for key in ("complication", "change", "noise"))):
            groups[name].append(found)
    print(f"| {' | '.join(_HEADINGS)} |\n|{'---|' * len(_HEADINGS)}")
    for name in sorted(groups):
        m = mean(groups[name])
        ratios = f"{math.exp(m.log_ratio):.2f} | {math.exp(m.log_kalman_ratio):.2f}"
        shares = f"{m.covered:.0%} | {m.misled:.1%} | {m.false_change:.1%}"
        print(f"| {name} | {len(groups[name])} | {m.far_worse:.1%} | {ratios} | {shares} |")


if __name__ == "__main__":
    main()
