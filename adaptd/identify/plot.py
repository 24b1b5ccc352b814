"""The plot of measured and predicted torques."""

from typing import BinaryIO

import numpy as np
from matplotlib.figure import Figure

from adaptd.identify.learning import Validation
from adaptd.models import Arm

_MOST_POINTS = 5000


def save_plot(arm: Arm, validation: Validation, file: BinaryIO) -> None:
    columns = 1 if len(arm.joints) < 4 else 2
    rows = -(-len(arm.joints) // columns)
    figure = Figure(figsize=(11, 1.2 + 2 * rows), layout="constrained")
    shown = slice(None, None, 1 + validation.times.size // _MOST_POINTS)
    times = validation.times[shown] - validation.times[0]
    for index, joint in enumerate(arm.joints):
        axes = figure.add_subplot(rows, columns, index + 1)
        axes.plot(times, validation.measured[shown, index], color="0.7", linewidth=3, label="measured")
        for model, colour in (("before", "tab:orange"), ("after", "tab:blue")):
            predicted = np.where(validation.sliding[shown, index], validation.predicted[model][shown, index], np.nan)
            label = f"{model}: {validation.percent_error(model):.1f}% off"
            axes.plot(times, predicted, color=colour, linewidth=1.2, label=label)
        axes.set_title(joint, parse_math=False, fontsize="medium")
        axes.set(ylabel=arm.torque_units[index], xlabel="seconds" if index + columns >= len(arm.joints) else "")
        axes.grid(alpha=0.3)
    figure.suptitle("Torques on data that was not learned from, predicted while each joint moves")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(file, format="png", dpi=110)
