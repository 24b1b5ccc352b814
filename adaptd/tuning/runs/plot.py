"""The cost plot of a tuning run."""

from pathlib import Path

import numpy as np
from matplotlib.ticker import LogFormatter

from adaptd.display.plots import legend_below, new_figure, title_and_grid
from adaptd.tuning.runs.loop import TuningLoop


def save_plot(run: TuningLoop, title: str, path: Path) -> None:
    figure, record = new_figure(8, 4.5), run.search.record
    axes, costs, purposes = figure.subplots(), record.usable_costs(len(record)), np.array(record.purposes)
    rollouts, worked = np.arange(1, costs.size + 1), np.isfinite(costs)
    for purpose in dict.fromkeys(record.purposes):
        own = worked & (purposes == purpose)
        axes.plot(rollouts[own], costs[own], ".", markersize=4, alpha=0.6, label=purpose)
    at, best = np.array(run.best_costs).T
    axes.plot(at, best, color="black", linewidth=1, drawstyle="steps-post", label=f"best: {best[-1]:.4g}")
    if not worked.all():
        failed, top = rollouts[~worked], axes.get_xaxis_transform()
        axes.plot(failed, np.full(failed.size, 0.98), "|", color="darkred", transform=top, label="failed or diverged")
    if costs.min() > 0 and costs[worked].max() > 10 * costs.min():
        axes.set_yscale("log")
        axes.yaxis.set_minor_formatter(LogFormatter(minor_thresholds=(2, 0.5)))
        axes.yaxis.set_major_formatter("{x:g}")
    axes.set(xlabel="rollouts", ylabel="cost")
    title_and_grid(axes, title)
    legend_below(figure, 6)
    figure.savefig(path)
