"""Puts the figures into docs/performance.md, between its markers, and draws its chart."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import FuncFormatter, NullLocator

from benchmarks.harness.results import Group, summary
from benchmarks.harness.rows import HEADER, Row

CHART = "images/performance.png"
_CHARTED = ("round_trip", "frameworks", "throughput", "lateness", "control_loop", "cpp")
_MET, _MISSED, _NEUTRAL = "#2a78b5", "#d9702c", "#a9b4be"
_LINES = {"float64": "-", "float32": "--"}


def write_docs(groups: Mapping[str, Group], order: Sequence[str], folder: Path) -> None:
    """A group that has not been run keeps the table that it has."""
    groups = {name: groups[name] for name in order if name in groups}
    blocks = {name: "\n".join([HEADER, *map(Row.markdown, group.rows)]) for name, group in groups.items()}
    machines = "; ".join(dict.fromkeys(group.machine for group in groups.values()))
    verdict = summary([row for group in groups.values() for row in group.rows])
    blocks["summary"] = f"![adaptd against its peers and floors]({CHART})\n\nMeasured on {machines}.\n\n{verdict}"
    page = folder / "performance.md"
    page.write_text(filled(page.read_text(), blocks))
    (folder / CHART).parent.mkdir(exist_ok=True)
    _chart(groups).savefig(folder / CHART, dpi=110)


def filled(text: str, blocks: Mapping[str, str]) -> str:
    for name, block in blocks.items():
        opening, closing = f"<!-- figures: {name} -->", "<!-- end -->"
        if not (found := re.search(f"{opening}(.*?){closing}", text, re.DOTALL)):
            raise ValueError(f"the page has no {opening}")
        text = f"{text[: found.start(1)]}\n\n{block}\n\n{text[found.end(1) :]}"
    return text


def _chart(groups: Mapping[str, Group]) -> Figure:
    figure = Figure(figsize=(13, 5.4), layout="constrained")
    left, right = figure.subplots(1, 2)
    charted = [(name, row) for name in _CHARTED if name in groups for row in groups[name].rows if row.advantage]
    _bars(left, [row for name, row in charted if row.met is not None or name == "frameworks"])
    _curves(right, [row for group in groups.values() for row in group.rows if row.point])
    for axes in (left, right):
        axes.spines[["top", "right"]].set_visible(False)
    return figure


def _bars(axes: Any, rows: list[Row]) -> None:
    for place, row in enumerate(rows):
        advantage, target = row.advantage or 1.0, row.better or (row.within and 1 / row.within)
        colour = {True: _MET, False: _MISSED, None: _NEUTRAL}[row.met]
        axes.barh(place, advantage - 1, 0.6, left=1, color=colour)
        label, end = f"{advantage:.3g}×", max(advantage, target or 1, 1)
        axes.annotate(label, (end, place), (6, 0), textcoords="offset points", va="center", fontsize=9)
        if target:
            axes.plot(target, place, "k|", markersize=17, markeredgewidth=1.5)
    names = [f"{row.measure.replace('`', '').partition(' against ')[0]}\nagainst: {row.peer}" for row in rows]
    axes.set_yticks(range(len(rows)), names, fontsize=8)
    axes.invert_yaxis()
    axes.set_xscale("log")
    axes.margins(x=0.15)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(
        title="Through the daemon, 16 parameters",
        xlabel="times better than the peer; a tick is the target, orange a miss",
    )
    _plain_ratios(axes.xaxis)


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
    axes.set(xscale="log", yscale="log", title="One step with the envelope, on one core", xlabel="parameters")
    axes.set_ylabel("times faster than the faster of torch and optax")
    axes.set_yticks([1, 2, 5, 10, 20])
    _plain_ratios(axes.yaxis)


def _plain_ratios(axis: Any) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: f"{value:g}×"))
    axis.set_minor_locator(NullLocator())
