"""A replay's plot: the elements that moved furthest, and the loss."""

from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from adaptd.replay.playback import Playback
from adaptd.replay.run import Run

_MOST_PANELS, _MOST_MARKS = 8, 50
_LOSS_POINTS = 150


def save_plot(playback: Playback, path: Path) -> None:
    actual = playback.actual
    elements, has_loss = _elements(playback), any(window.loss_count for window in actual.timeline.windows)
    count = len(elements) + has_loss
    columns = 1 if count <= 4 else 2 if count <= 8 else 3
    rows = -(-count // columns)
    figure = Figure(figsize=(5 + 3.5 * columns, 1.2 + 2 * rows), layout="constrained")
    first = figure.add_subplot(rows, columns, 1)
    panels = [first, *(figure.add_subplot(rows, columns, index + 1, sharex=first) for index in range(1, count))]
    runs = [(label, run, f"C{index % 10}") for index, (label, run) in enumerate(playback.what_ifs.items())]
    for label, run, color in [*runs, ("as recorded", actual, "black")]:
        windows = run.timeline.windows
        # Between two windows the estimate stands still, for however long.
        times = [time for window in windows for time in (window.start, window.end)][1:]
        for axes, i in zip(panels, elements, strict=False):
            estimate, output = ([getattr(window, key)[i] for window in windows] for key in ("estimate", "output"))
            axes.plot(times, np.repeat(estimate, 2)[:-1], color=color, linewidth=1.2, label=label)
            if run is actual and output != estimate:
                axes.plot(
                    times, np.repeat(output, 2)[:-1], "--", color="0.5", linewidth=1.2, label="what controllers got"
                )
        if has_loss:
            panels[-1].plot(*_losses(run), color=color, linewidth=1.2, label=label)
    for axes, title in zip(panels, [*elements.values(), "loss before learning"], strict=False):
        axes.set_title(title, loc="left", fontsize=10, parse_math=False)
        axes.grid(alpha=0.3)
        _mark_events(axes, actual)
    if has_loss and min(_losses(actual)[1]) > 0:
        panels[-1].set_yscale("log")
    busy = [time for window in actual.timeline.windows if window.inputs for time in (window.start, window.end)]
    busy += [event.time for event in actual.events if event.action != "create"]
    if busy and (margin := 0.04 * (max(busy) - min(busy))):  # a set may have been idle for hours before or after
        first.set_xlim(min(busy) - margin, max(busy) + margin)
    for axes in panels[-columns:]:
        axes.set_xlabel("seconds")
    lines = {str(line.get_label()): line for axes in panels for line in axes.get_lines()}
    legend = figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=columns + 2, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
    figure.suptitle(playback.name, parse_math=False)
    figure.savefig(path, dpi=110)


def _elements(playback: Playback) -> dict[int, str]:
    """Titles by flat index. Each parameter gets a panel before any gets a second."""
    spec, ranked = playback.actual.learner.spec, []
    reach = np.max([np.ptp([window.estimate for window in run.timeline.windows], axis=0) for run in playback.runs], 0)
    for name, field in spec.layout.fields.items():
        relative = reach[field.start : field.stop] / spec.params[name].span
        for rank, offset in enumerate(np.argsort(-relative)[:_MOST_PANELS].tolist()):
            place = [int(index) for index in np.unravel_index(offset, field.shape)]
            title = f"{name}{place or ''}" + (f" ({field.unit})" if field.unit else "")
            ranked.append((rank, -relative[offset], field.start + offset, title))
    return dict(sorted((i, title) for *_, i, title in sorted(ranked)[:_MOST_PANELS]))


def _losses(run: Run) -> tuple[np.ndarray, np.ndarray]:
    """Means over groups of windows, since single inputs' losses are mostly noise."""
    scored = [(window.end, window.loss_sum, window.loss_count) for window in run.timeline.windows if window.loss_count]
    groups = np.array_split(np.array(scored).reshape(-1, 3), min(_LOSS_POINTS, max(len(scored), 1)))
    points = [(group[-1, 0], group[:, 1].sum() / group[:, 2].sum()) for group in groups if len(group)]
    times, losses = np.array(points).reshape(-1, 2).T
    return times, losses


def _mark_events(axes: Any, run: Run) -> None:
    styles = {
        "trip": ("tab:red", "guard trip"),
        "gap": ("tab:purple", "gap"),
        "change": ("tab:olive", "change noticed"),
    }
    for event in sorted(run.events, key=lambda event: event.action not in styles)[:_MOST_MARKS]:
        color, label = styles.get(event.action, ("0.6", "command"))
        axes.axvline(event.time, color=color, linestyle=":", linewidth=1.2, label=label)
