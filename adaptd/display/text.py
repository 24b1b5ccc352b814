"""Text for a terminal."""

from collections.abc import Iterable, Sequence

from adaptd.protocol.errors import printable


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns: no name is read as markup, and no number is cut to fit."""
    from rich.cells import cell_len

    lines = [[printable(str(cell)) for cell in row] for row in (header, *rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    for line in lines:
        padded = (cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True))
        print("  ".join(padded).rstrip())
