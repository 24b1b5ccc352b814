"""The plot of measured and predicted outputs."""

import math
from typing import BinaryIO

import numpy as np

from adaptd.display.plots import legend_below, new_figure, title_and_grid
from adaptd.identify.comparison import Comparison

_MOST_POINTS, _MOST_PANELS = 5000, 24


def save_plot(comparison: Comparison, title: str, file: BinaryIO) -> None:
    count = min(len(comparison.names), _MOST_PANELS)
    columns = 1 if count < 4 else 2
    rows = -(-count // columns)
    figure = new_figure(11, height := 1.2 + 2 * rows)
    figure.set_layout_engine(None)  # fixed margins halve the time of drawing
    figure.subplots_adjust(left=0.08, right=0.98, bottom=0.9 / height, top=1 - 0.7 / height, wspace=0.2, hspace=0.4)
    percents = {model: comparison.percent_error(model) for model in ("before", "after")}
    for index in range(count):
        shown = np.flatnonzero(np.isfinite(comparison.measured[:, index]))
        shown = shown[:: 1 + shown.size // _MOST_POINTS]
        times, measured = comparison.times[shown], comparison.measured[shown, index]
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.plot(times, measured, color="0.7", linewidth=3, label="measured")
        for model, colour in (("before", "tab:orange"), ("after", "tab:blue")):
            predicted = np.where(comparison.counted[shown, index], comparison.predicted[model][shown, index], np.nan)
            label = f"{model}: {percents[model]:.1f}% off" if math.isfinite(percents[model]) else f"{model}: diverges"
            axes.plot(times, predicted, color=colour, linewidth=1.2, label=label)
        if shown.size and (span := np.ptp(measured)):  # a wild first guess must not squash the other curves
            low, high = axes.get_ylim()
            axes.set_ylim(max(low, measured.min() - span), min(high, measured.max() + span))
        title_and_grid(axes, comparison.names[index])
        axes.set_ylabel(comparison.units[index], parse_math=False)
        axes.set_xlabel("seconds" if index + columns >= count else "")
    figure.suptitle(title, y=1 - 0.1 / height)
    legend_below(figure, 3)
    figure.savefig(file, format="png", pil_kwargs={"compress_level": 3})
