"""The chart on the performance page: the headline ratios, and each rule's by size."""

from collections import defaultdict
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, LogLocator, NullLocator

from benchmarks.harness.rows import Row

_MET, _MISSED = "#2a78b5", "#d9702c"
_LINES = {"float64": "-", "float32": "--"}


def chart(rows: list[Row]) -> Figure:
    figure = Figure(figsize=(13, 5.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    _bars(left, [row for row in rows if row.headline and row.advantage])
    _curves(right, [row for row in rows if row.point])
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _bars(axes: Any, rows: list[Row]) -> None:
    for place, row in enumerate(rows):
        advantage, target = row.advantage or 1.0, row.needed_advantage
        axes.barh(place, advantage - 1, 0.6, left=1, color=_MISSED if row.met is False else _MET)
        label, end = f"{advantage:.3g}×", max(advantage, target or 1, 1)
        axes.annotate(label, (end, place), (6, 0), textcoords="offset points", va="center", fontsize=9)
        if target:
            axes.plot(target, place, "k|", markersize=17, markeredgewidth=1.5)
    names = [f"{row.measure.replace('`', '')}\nagainst: {row.peer}" for row in rows]
    axes.set_yticks(range(len(rows)), names, fontsize=8)
    axes.invert_yaxis()
    axes.set_xscale("log")
    axes.use_sticky_edges = False
    axes.margins(x=0.1)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(title="Against peers", xlabel="times better than the peer; a tick is the target, orange a miss")
    _plain_ratios(axes.xaxis, (1, 3))


def _curves(axes: Any, rows: list[Row]) -> None:
    series = defaultdict(list)
    for row in rows:
        assert row.point
        series[row.point[0]].append((row.point[1], row.advantage))
    rules = list(dict.fromkeys(name.split()[0] for name in series))
    for name, points in series.items():
        rule, dtype = name.split()
        axes.plot(*zip(*points, strict=True), _LINES[dtype], color=f"C{rules.index(rule)}", linewidth=1.2, marker=".")
    handles = [Line2D([], [], color=f"C{index}", label=rule) for index, rule in enumerate(rules)]
    handles += [Line2D([], [], color="black", linestyle=line, label=dtype) for dtype, line in _LINES.items()]
    axes.legend(handles=handles, frameon=False, fontsize=9, ncols=2)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", yscale="log", title="One step with the whole envelope", xlabel="parameters")
    axes.set_ylabel("times faster than the faster of torch and optax")
    _plain_ratios(axes.yaxis, (1, 2, 5))


def _plain_ratios(axis: Any, digits: tuple[int, ...]) -> None:
    axis.set_major_locator(LogLocator(subs=digits))
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))
    axis.set_minor_locator(NullLocator())
