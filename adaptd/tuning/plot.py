"""The cost plot of a tuning run."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import LogFormatter

from adaptd.tuning.run import History


def save_plot(history: History, title: str, path: Path) -> None:
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    axes, costs = figure.subplots(), np.array(history.costs)
    rollouts = np.arange(1, costs.size + 1)
    axes.plot(rollouts, costs, ".", color="0.65", markersize=3, label="each rollout")
    at, checked = np.array([(check.rollouts, check.cost) for check in history.checks]).T
    axes.plot(at, checked, "o-", color="tab:blue", markersize=3, label="the set's values, on fixed seeds")
    if best := history.best:
        axes.plot(best.rollouts, best.cost, "*", color="tab:orange", markersize=14, label=f"best: {best.cost:.4g}")
    if history.failed:
        failed, top = rollouts[np.isnan(costs)], axes.get_xaxis_transform()
        axes.plot(failed, np.full(failed.size, 0.98), "|", color="tab:red", transform=top, label="failed")
    if np.nanmin(costs) > 0 and np.nanmax(costs) > 10 * np.nanmin(costs):
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
        axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="rollouts", ylabel="cost")
    axes.set_title(title, parse_math=False)
    axes.grid(alpha=0.3)
    figure.legend(loc="outside lower center", ncols=4, frameon=False)
    figure.savefig(path, dpi=120)
