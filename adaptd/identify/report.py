"""Prints what `adaptd identify` has found."""

import math
from typing import Any

import numpy as np

from adaptd.display.text import print_table
from adaptd.display.values import number, short
from adaptd.protocol.errors import listing, printable

_MODELS = {"before": "before", "after": "after", "urdf": "new URDF"}


def print_report(found: dict[str, Any]) -> None:
    """`found` is what `--json` prints."""
    _print_values(found)
    if "directions" in found:
        every, visible, identified = found["directions"].values()
        print(f"\nThe log identifies {identified} independent combinations of the {every} numbers.", end=" ")
        print(
            f"Richer motion could show {max(visible - identified, 0)} more, and no motion can show {every - visible}."
        )
    for name, position in found.get("locked", {}).items():
        how = "moves, but was taken" if name in found["moving"] else "was left out, and taken"
        print(f"{printable(name)} {how} to stand at {position:g}.")
    _print_errors(found)
    worse = [f"the fit makes {listing(found['worse'])} worse; the model may lack an effect there"] * bool(
        found["worse"]
    )
    for warning in (*worse, *found.get("warnings", ())):
        print(f"\nWarning: {warning}.")
    print(f"\nSaved {', '.join(found['files'])}")


def _print_values(found: dict[str, Any]) -> None:
    unidentified = [name.partition("[")[0] for name in found["unidentified"]]
    rows = []
    for name, param in found["params"].items():
        size, unknown, std = np.size(param["value"]), unidentified.count(name), float(np.max(param["std"]))
        if unknown < size and name not in found["unidentified"]:
            which = f"{size - unknown} of {size}" if unknown else "all" if size > 1 else "yes"
            decimals = 1 - math.floor(math.log10(max(np.min(param["std"]), 1e-15)))  # down to the std's second digit
            before, after = (short(np.round(param[key], decimals) + 0.0) for key in ("before", "value"))
            rows.append([name, before, after, number(float(f"{std:.2g}")), param["unit"], which])
    if rows:
        print_table(["identified", "before", "after", "std", "unit", "elements"], rows)
    if left := [name for name in found["params"] if name not in {row[0] for row in rows}]:
        print(f"\nNot identified on their own: {printable(', '.join(left))}")


def _print_errors(found: dict[str, Any]) -> None:
    def shown(error: float, pattern: str) -> str:
        return "no data" if math.isnan(error) else "diverges" if math.isinf(error) else pattern.format(error)

    samples = found["samples"]
    learned = f"{samples['learned']:,} samples" + (
        f", {found['interval_s']:.3g} s apart" if "interval_s" in found else ""
    )
    print(f"\nLearned from {learned}. Error (RMS) on {samples['checked']:,} that were held out:")
    rows = [
        [
            name,
            *(
                shown(error, "{:.3g} ") + output["unit"] * math.isfinite(error)
                for error in output["rms_error"].values()
            ),
        ]
        for name, output in found["outputs"].items()
    ]
    rows.append(["all, of the signal", *(shown(error, "{:.2f}%") for error in found["percent_error"].values())])
    print_table(["output", *(_MODELS[model] for model in found["percent_error"])], rows)
    if found.get("still"):
        print(f"Only noise was seen in {listing(found['still'])}, which the last row leaves out.")
    if found.get("stretch_s"):
        print(f"A long simulation leaves the log, so it was started afresh every {found['stretch_s']:.2g} s.")
