"""A replay's plot: the elements that moved furthest, and the loss."""

from pathlib import Path

import numpy as np
from matplotlib.axes import Axes

from adaptd.display.plots import legend_below, new_figure, title_and_grid
from adaptd.display.values import local_time, subscript
from adaptd.replay.playback import Playback
from adaptd.replay.player import Player

_MOST_PANELS, _MOST_MARKS = 8, 50
_LOSS_POINTS = 150


def save_plot(playback: Playback, path: Path) -> None:
    actual = playback.actual
    elements, has_loss = _elements(playback), any(segment.loss_count for segment in actual.timeline.segments)
    count = len(elements) + has_loss
    columns = 1 if count <= 4 else 2 if count <= 8 else 3
    rows = -(-count // columns)
    figure = new_figure(5 + 3.5 * columns, 1.2 + 2 * rows)
    first = figure.add_subplot(rows, columns, 1)
    panels = [first, *(figure.add_subplot(rows, columns, index + 1, sharex=first) for index in range(1, count))]
    players = [(label, player, f"C{index % 10}") for index, (label, player) in enumerate(playback.what_ifs.items())]
    for label, player, color in [*players, ("as recorded", actual, "black")]:
        segments = player.timeline.segments
        # Two points for each segment, since the estimate stands still from one's end to the next one's start.
        times = [time for segment in segments for time in (segment.start, segment.end)][1:]
        for axes, i in zip(panels, elements, strict=False):
            estimate, output = ([getattr(segment, key)[i] for segment in segments] for key in ("estimate", "output"))
            axes.plot(times, np.repeat(estimate, 2)[:-1], color=color, linewidth=1.2, label=label)
            if player is actual and output != estimate:
                axes.plot(
                    times, np.repeat(output, 2)[:-1], "--", color="0.5", linewidth=1.2, label="what controllers got"
                )
        if has_loss:
            panels[-1].plot(*_losses(player), color=color, linewidth=1.2, label=label)
    for axes, title in zip(panels, [*elements.values(), "loss before learning"], strict=False):
        title_and_grid(axes, title)
        _mark_events(axes, actual)
    if has_loss and np.nanmin(_losses(actual)[1]) > 0:
        panels[-1].set_yscale("log")
    busy = [time for segment in actual.timeline.segments if segment.inputs for time in (segment.start, segment.end)]
    busy += [event.time for event in actual.events if event.action != "create"]
    if busy and (margin := 0.04 * (max(busy) - min(busy))):  # a set may have been idle for hours before or after
        first.set_xlim(min(busy) - margin, max(busy) + margin)
    for axes in panels[-columns:]:
        axes.set_xlabel(f"seconds from {local_time((actual.started or 0) * 1e-9)}")
    legend_below(figure, columns + 2)
    figure.suptitle(playback.name, parse_math=False)
    figure.savefig(path)


def _elements(playback: Playback) -> dict[int, str]:
    """Titles by flat index. Each parameter gets a panel before any gets a second."""
    spec, ranked = playback.actual.learner.spec, []
    reach = np.max(
        [np.ptp([segment.estimate for segment in player.timeline.segments], axis=0) for player in playback.players], 0
    )
    for name, field in spec.layout.fields.items():
        relative = reach[field.start : field.stop] / spec.params[name].span
        for rank, offset in enumerate(np.argsort(-relative)[:_MOST_PANELS].tolist()):
            title = name + subscript(field.shape, offset) + (f" ({field.unit})" if field.unit else "")
            ranked.append((rank, -relative[offset], field.start + offset, title))
    return dict(sorted((i, title) for *_, i, title in sorted(ranked)[:_MOST_PANELS]))


def _losses(player: Player) -> tuple[np.ndarray, np.ndarray]:
    """Means over groups of segments, since single inputs' losses are mostly noise."""
    scored = [
        (segment.end, segment.loss_sum, segment.loss_count)
        for segment in player.timeline.segments
        if segment.loss_count
    ]
    groups = np.array_split(np.array(scored).reshape(-1, 3), min(_LOSS_POINTS, max(len(scored), 1)))
    points = [(group[-1, 0], group[:, 1].sum() / group[:, 2].sum()) for group in groups if len(group)]
    times, losses = np.array(points).reshape(-1, 2).T
    # The line breaks where nothing was scored for longer than a point spans, as in a rest.
    segments = player.timeline.segments
    unscored = np.cumsum([0 if segment.loss_count else segment.inputs for segment in segments])
    before = unscored[np.searchsorted([segment.end for segment in segments], times).clip(max=len(segments) - 1)]
    breaks = 1 + np.flatnonzero(np.diff(before) > player.timeline.inputs / _LOSS_POINTS)
    return np.insert(times, breaks, times[breaks]), np.insert(losses, breaks, np.nan)


def _mark_events(axes: Axes, player: Player) -> None:
    styles = {
        "trip": ("tab:red", "guard trip"),
        "gap": ("tab:purple", "gap"),
        "change": ("tab:olive", "change noticed"),
    }
    for event in sorted(player.events, key=lambda event: event.action not in styles)[:_MOST_MARKS]:
        color, label = styles.get(event.action, ("0.6", "command"))
        axes.axvline(event.time, color=color, linestyle=":", linewidth=1.2, label=label)
