"""How the commands print, for a person or as JSON."""

import json
import math
import sys
import time
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import typer

from adaptd.client.managing import Receipt
from adaptd.monitor.wording import number

_NOT_SAVED = 3  # exit code: the command took effect, but is not on disk


def plain(value: Any) -> Any:
    """For strict JSON, which has no arrays of NumPy's and no infinity: that becomes null."""
    if isinstance(value, np.ndarray | np.generic):
        return value.tolist() if np.isfinite(value).all() else plain(value.tolist())
    if isinstance(value, dict):
        return {key: plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(data: Any) -> None:
    print(json.dumps(plain(data), indent=2 if sys.stdout.isatty() else None))


def short(value: Any) -> str:
    """A number, an array or a summary, for a person."""
    if isinstance(value, dict):
        return f"{short(value['min'])} .. {short(value['max'])} (median {short(value['median'])})"
    flat = np.ravel(value)
    if np.ndim(value) == 0:
        return number(flat[0], 6)
    return f"[{' '.join(number(each, 4) for each in flat[:6])}{f' ... {flat.size:,} in all' if flat.size > 6 else ''}]"


def moment(seconds: float) -> str:
    return time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    """Plain columns: no name is read as markup, and no number is cut to fit."""
    from rich.cells import cell_len

    lines = [list(header), *([str(cell) for cell in row] for row in rows)]
    widths = [max(cell_len(line[column]) for line in lines) for column in range(len(header))]
    for line in lines:
        print(
            "  ".join(cell + " " * (width - cell_len(cell)) for cell, width in zip(line, widths, strict=True)).rstrip()
        )


def report(receipt: Receipt, done: str, as_json: bool) -> None:
    """The client has already logged why a command is not on disk."""
    print_json(receipt) if as_json else print(done)
    if receipt.get("warning"):
        raise typer.Exit(_NOT_SAVED)
