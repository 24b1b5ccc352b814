"""What the saved plots share. Titles and labels hold users' names, so Matplotlib must not read a $ in them as TeX."""

from matplotlib.axes import Axes
from matplotlib.figure import Figure


def new_figure(width: float, height: float) -> Figure:
    """In inches. It is not pyplot's, so it needs no display."""
    return Figure(figsize=(width, height), dpi=110, layout="constrained")


def title_and_grid(axes: Axes, title: str) -> None:
    axes.set_title(title, loc="left", fontsize="medium", parse_math=False)
    axes.grid(alpha=0.3)


def legend_below(figure: Figure, columns: int) -> None:
    """One entry for each label, however many panels use it."""
    lines = {str(line.get_label()): line for axes in figure.axes for line in axes.get_lines()}
    legend = figure.legend(lines.values(), lines.keys(), loc="outside lower center", ncols=columns, frameon=False)
    for text in legend.get_texts():
        text.set_parse_math(False)
