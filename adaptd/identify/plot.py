"""The plot of measured and predicted torques."""

from typing import BinaryIO

import numpy as np

from adaptd.display.plots import legend_below, new_figure, title_and_grid
from adaptd.identify.learning import Validation
from adaptd.models import Arm

_MOST_POINTS = 5000


def save_plot(arm: Arm, validation: Validation, file: BinaryIO) -> None:
    columns = 1 if len(arm.joints) < 4 else 2
    rows = -(-len(arm.joints) // columns)
    figure = new_figure(11, 1.2 + 2 * rows)
    shown = slice(None, None, 1 + validation.times.size // _MOST_POINTS)
    times = validation.times[shown] - validation.times[0]
    for index, joint in enumerate(arm.joints):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.plot(times, validation.measured[shown, index], color="0.7", linewidth=3, label="measured")
        for model, colour in (("before", "tab:orange"), ("after", "tab:blue")):
            predicted = np.where(validation.sliding[shown, index], validation.predicted[model][shown, index], np.nan)
            label = f"{model}: {validation.percent_error(model):.1f}% off"
            axes.plot(times, predicted, color=colour, linewidth=1.2, label=label)
        title_and_grid(axes, joint)
        axes.set(ylabel=arm.torque_units[index], xlabel="seconds" if index + columns >= len(arm.joints) else "")
    figure.suptitle("Torques on data that was not learned from, predicted while each joint moves")
    legend_below(figure, 3)
    figure.savefig(file, format="png")
