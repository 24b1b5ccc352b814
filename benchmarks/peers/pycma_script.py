"""The script that one would write to tune with pycma, and the cost that it shares with adaptd."""

import sys
from typing import Any

import numpy as np

BOUND = 3.0


def cost(p: Any) -> float:
    x = p["x"]
    return float(np.sum(30 * (x[1:] - np.sin(2 * x[:-1])) ** 2 + np.log1p((x[:-1] - 1.3) ** 2)))


def main(size: str, rollouts: str) -> None:
    import cma

    options = {"bounds": [-BOUND, BOUND], "maxfevals": int(rollouts), "seed": 1, "verbose": -9}
    cma.CMAEvolutionStrategy(np.zeros(int(size)), BOUND / 2, options).optimize(lambda x: cost({"x": x}))


if __name__ == "__main__":
    main(*sys.argv[1:])
