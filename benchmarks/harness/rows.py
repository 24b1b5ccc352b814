"""One figure, beside its peer and its target."""

import math
from dataclasses import dataclass

HEADER = "| Measure | adaptd | Peer or floor | Ratio | Target | Result |\n|---|---|---|---|---|---|"


@dataclass(frozen=True)
class Row:
    """Less is better, except in the unit "/s". At most one of the three targets is given."""

    measure: str
    ours: float | None = None
    unit: str = "s"
    peer: str = ""
    theirs: float | None = None
    better: float | None = None  # target: at least this many times better than the peer
    within: float | None = None  # target: at most this many times worse than the peer
    under: float | None = None  # target: below this, in `unit`
    absent: str = ""  # why there is no figure
    headline: bool = False  # it is also on the performance page
    point: tuple[str, int] | None = None  # its series and size in the chart

    @property
    def advantage(self) -> float | None:
        """How many times better adaptd is than the peer."""
        if not self.ours or not self.theirs:
            return None
        return self.ours / self.theirs if self.unit == "/s" else self.theirs / self.ours

    @property
    def needed_advantage(self) -> float | None:
        return self.better or (self.within and 1 / self.within)

    @property
    def met(self) -> bool | None:
        if self.under is not None and self.ours is not None:
            return self.ours < self.under
        if needed := self.needed_advantage:
            return (self.advantage or 0.0) >= needed
        return None

    def markdown(self) -> str:
        if self.ours is None:
            return f"| {self.measure} | | | | | {self.absent} |"
        result = {True: "met", False: "**missed**", None: ""}[self.met]
        cells = (self.measure, amount(self.ours, self.unit), self._peer(), self._ratio(), self._target(), result)
        return f"| {' | '.join(cells)} |"

    def brief(self) -> str:
        """A line of the headlines' narrower table. The chart beside that has the ratios."""
        target = self._target() + ": **missed**" * (self.met is False)
        return f"|{self.measure}|{amount(self.ours or 0, self.unit)}|{self._peer()}|{target}|"

    def _peer(self) -> str:
        return "" if self.theirs is None else f"{self.peer}: {amount(self.theirs, self.unit)}"

    def _ratio(self) -> str:
        if (advantage := self.advantage) is None:
            return ""
        return f"{_digits(advantage)}× better" if advantage >= 1 else f"{_digits(1 / advantage)}× worse"

    def _target(self) -> str:
        if self.better:
            return "no worse" if self.better == 1 else f"{self.better:g}× better"
        if self.within:
            return f"within {self.within:,g}×"
        return "" if self.under is None else f"under {amount(self.under, self.unit)}"


def amount(value: float, unit: str) -> str:
    if unit == "s":
        scale, unit = (1e6, "µs") if value < 1e-3 else (1e3, "ms") if value < 1 else (1, "s")
        value *= scale
    return _digits(value) + ("" if unit[0] in "/%" else " ") + unit


def _digits(value: float) -> str:
    """Three significant digits, never with an exponent."""
    places = 2 - math.floor(math.log10(abs(value))) if value else 0
    text = f"{round(value, places):,.{max(places, 0)}f}"
    return text.rstrip("0").rstrip(".") if "." in text else text
