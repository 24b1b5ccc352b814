"""The demo's plot."""

from itertools import pairwise
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from adaptd.display.plots import new_figure
from adaptd.sim.arm import JOINTS, RATE_HZ, Array
from adaptd.sim.demo.node import PHASES, SETTLED, STEPS, Trace

_RED, _BLUE, _GREY, _INK = "#d1495b", "#1f6fd0", "#8a9099", "#2b2f36"
_AMBER = "#f2c14e"
_JOINT_COLOURS = ("#0b8f7a", "#e08a00", "#7a55c7")
_WINDOW_STEPS = RATE_HZ // 4
_CAPTIONS = {
    step: phase.caption
    for (_, before), (step, phase) in pairwise(PHASES.items())
    if phase.is_upset or not np.array_equal(phase.true, before.true)
}


def save_plot(fixed: Trace, adapted: Trace, path: Path) -> None:
    figure = new_figure(9, 5.6)
    error, payload, friction = figure.subplots(3, sharex=True, height_ratios=(2.1, 1, 1.2))
    seconds = np.arange(STEPS) / RATE_HZ

    for trace, name, colour in ((fixed, "fixed", _RED), (adapted, "adapted", _BLUE)):
        error.semilogy(seconds, 1e3 * _running_rms(trace.loss), color=colour, linewidth=1.8)
        _label(error, 1e3 * trace.rms_error(), f"{name}\n{1e3 * trace.rms_error():.2f} mrad", colour)
    error.set_ylim(0.01, 200)
    error.yaxis.set_major_formatter("{x:g}")
    error.minorticks_off()
    error.axvspan(SETTLED.start / RATE_HZ, SETTLED.stop / RATE_HZ, color=_GREY, alpha=0.1, linewidth=0)
    for step, caption in {**_CAPTIONS, SETTLED.start: "errors compared"}.items():
        error.text(step / RATE_HZ + 0.12, 0.93, caption, color=_INK, size=9, transform=error.get_xaxis_transform())

    panels = [(payload, "learned", _BLUE), *zip([friction] * len(JOINTS), JOINTS, _JOINT_COLOURS, strict=True)]
    for column, (axes, name, colour) in enumerate(panels):
        axes.plot(seconds, adapted.true[:, column], color=_GREY, linewidth=1, linestyle="--", label="true")
        axes.plot(seconds, adapted.believed[:, column], color=colour, linewidth=1.8)
        _label(axes, adapted.believed[-1, column], name, colour)
    payload.legend(loc="lower right", frameon=False, labelcolor=_INK)

    _tidy(error, "tracking error\n(mrad, RMS)")
    _tidy(payload, "payload\n(kg)")
    _tidy(friction, "friction\n(N·m·s/rad)")
    friction.set_xlim(0, STEPS / RATE_HZ)
    friction.set_xticks(range(0, STEPS // RATE_HZ + 1, 2))
    friction.set_xlabel("seconds", color=_INK)
    error.set_title(
        "A simulated arm learns its payload and friction at 1 kHz, with nothing tuned",
        loc="left",
        color=_INK,
        weight="bold",
    )
    figure.align_ylabels()
    figure.savefig(path)


def _running_rms(loss: Array) -> Array:
    """Over the window that ends at each step."""
    counts = np.minimum(np.arange(1, loss.size + 1), _WINDOW_STEPS)
    return np.sqrt(np.convolve(loss, np.ones(_WINDOW_STEPS))[: loss.size] / counts)


def _label(axes: Axes, height: float, text: str, colour: str) -> None:
    axes.text(1.01, height, text, color=colour, va="center", weight="bold", transform=axes.get_yaxis_transform())


def _tidy(axes: Axes, label: str) -> None:
    axes.set_ylabel(label, color=_INK)
    axes.spines[["top", "right"]].set_visible(False)
    axes.spines[["left", "bottom"]].set_color(_GREY)
    axes.tick_params(color=_GREY, labelcolor=_INK)
    axes.grid(axis="y", color=_GREY, alpha=0.2)
    for (step, phase), (end, _) in pairwise(PHASES.items()):
        if phase.is_upset:
            axes.axvspan(step / RATE_HZ, end / RATE_HZ, color=_AMBER, alpha=0.25, linewidth=0)
    for step in _CAPTIONS:
        axes.axvline(step / RATE_HZ, color=_GREY, linewidth=0.8, alpha=0.6)
