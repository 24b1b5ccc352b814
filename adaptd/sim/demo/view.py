"""The demo in a terminal: its progress while it runs, and its result."""

import math
import sys
from typing import Any

from rich.console import Console
from rich.live import Live
from rich.text import Text
from typing_extensions import Self

from adaptd.sim.arm import JOINTS, LAP_STEPS, RATE_HZ
from adaptd.sim.demo.node import PHASES, STEPS, Trace

_BAR_WIDTH = 40
_RECENT_STEPS = RATE_HZ // 2
_LABELS = ("payload (kg)", *(f"{joint} friction" for joint in JOINTS))


class Progress:
    """On standard error: redrawn in place on a terminal, and elsewhere a line every two seconds."""

    def __init__(self, fixed: Trace) -> None:
        self._fixed = fixed
        console = Console(stderr=True)
        self._live = Live(console=console, auto_refresh=False, transient=True) if console.is_interactive else None

    def __enter__(self) -> Self:
        if self._live:
            self._live.start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._live:
            self._live.stop()

    def __call__(self, trace: Trace) -> None:
        if trace.steps % (RATE_HZ // 8 if self._live else 2 * RATE_HZ):
            return
        now, recent = trace.steps - 1, slice(max(trace.steps - _RECENT_STEPS, 0), trace.steps)
        phase = PHASES[max(step for step in PHASES if step <= now)].caption
        if trace.unsent:
            phase += f"; {trace.unsent:,} samples unsent"
        fixed, adapted = 1e3 * self._fixed.rms_error(recent), 1e3 * trace.rms_error(recent)
        if not self._live:
            errors = f"error {adapted:5.2f} mrad (fixed {fixed:5.2f})"
            payload = f"payload {trace.believed[now, 0]:.2f} kg"
            print(f"{trace.steps / RATE_HZ:3.0f} s  {errors}  {payload}  {phase}", file=sys.stderr)
            return
        rows = [
            _row(f"{trace.steps / RATE_HZ:.1f} s", trace.steps / STEPS, "white", phase),
            Text(),
            _row("error, fixed", _on_log_scale(fixed), "red", f"{fixed:5.2f} mrad"),
            _row("error, adapted", _on_log_scale(adapted), "blue", f"{adapted:5.2f} mrad"),
            Text(),
        ]
        for label, believed, true in zip(_LABELS, trace.believed[now], trace.true[now], strict=True):
            rows.append(_row(label, believed / 3, "cyan", f"{believed:5.2f}, true {true:.2f}"))
        self._live.update(Text("\n").join(rows), refresh=True)


def _on_log_scale(milliradians: float) -> float:
    """0 at 0.05 mrad, and 1 at 50."""
    return math.log10(max(milliradians / 0.05, 1.0)) / 3


def _row(label: str, share: float, colour: str, note: str) -> Text:
    filled = round(_BAR_WIDTH * min(max(share, 0.0), 1.0))
    return Text.assemble(f"{label:<18}", ("━" * filled, colour), ("─" * (_BAR_WIDTH - filled), "dim"), f" {note}")


def described(result: dict[str, Any]) -> str:
    learned, true = ([result[key]["payload_kg"], *result[key]["friction"]] for key in ("learned", "true"))
    lines = [
        f"{'':<20}{'learned':>8}{'true':>8}",
        *(f"{label:<20}{a:8.3f}{b:8.3f}" for label, a, b in zip(_LABELS, learned, true, strict=True)),
        "",
        f"Tracking error over the last {LAP_STEPS // RATE_HZ} s (RMS)",
        f"{'  fixed parameters':<20}{1e3 * result['rms_error_fixed']:8.3f} mrad",
        f"{'  adapted':<20}{1e3 * result['rms_error_adapted']:8.3f} mrad, {_compared(result['improvement'])}",
        "",
        f"{result['steps']:,} steps at {result['rate_hz']:,.0f} Hz; "
        f"{result['refused']:,} samples refused, {result['unsent']:,} unsent",
    ]
    if result["last_refusal"]:
        lines.append(f"Last refusal: {result['last_refusal']}")
    if result["plot"]:
        lines.append(f"Plot: {result['plot']}")
    return "\n".join(lines)


def _compared(improvement: float) -> str:
    return f"{improvement:,.0f} times lower" if improvement >= 2 else f"{1 / improvement:.0%} of that"
