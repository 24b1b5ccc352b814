"""The result of `adaptd tune` as data, as `--json` prints it."""

import math
from collections.abc import Iterator
from typing import Any

from adaptd.tuning.runs.loop import TuningLoop

_MOST_LISTED = 10_000  # elements; the trials of a larger set are listed without their values


def trials(run: TuningLoop) -> Iterator[dict[str, Any]]:
    record, space = run.search.record, run.search.space
    for number, (point, cost) in enumerate(zip(record.points, record.costs, strict=True)):
        named = space.layout.split(space.values(point)) if space.layout.size <= _MOST_LISTED else None
        yield {
            "number": number,
            "method": record.purposes[number],
            "seed": record.seeds[number],
            "cost": cost if cost < math.inf else None,
            "error": run.errors.get(number),
            "values": named and {name: value.tolist() for name, value in named.items()},
        }


def summary(run: TuningLoop) -> dict[str, Any]:
    search, space, best = run.search, run.search.space, run.search.best
    why, fit = search.shortfall(), {}
    if why and search.record.least == math.inf:
        why = f"{why}: {run.errors[max(run.errors)]}"
    if (posterior := search.uncertainty) and (table := search.uncertainty_table()):
        fit = {"std": table["std"], "undetermined": posterior.undetermined, "converged": search.is_finished}
    return {
        "found": why is None,
        "why_not": why,
        "methods": search.methods,
        "noisy": search.record.is_noisy,
        "rollouts": len(search.record),
        "resumed": run.resumed,
        "failed": search.record.failed,
        "steps": run.steps,
        "first_cost": search.first_cost,
        "best_cost": best.cost,
        "best": space.layout.split(space.values(best.point)),
        **fit,
        "checks": [{"rollouts": rollouts, "cost": cost} for rollouts, cost in run.best_costs],
        "trials": list(trials(run)),
    }
