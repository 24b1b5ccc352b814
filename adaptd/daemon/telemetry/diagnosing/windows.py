"""A set's recent learning, as a series of windows of half a second or more."""

from collections import deque
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np

from adaptd.daemon.telemetry.measuring.selection import Selection
from adaptd.daemon.telemetry.measuring.tally import Column, Tally
from adaptd.optim.learner import Learner
from adaptd.protocol.errors import quoted

WINDOWS = 32
_TRAIL = 128  # windows whose values are kept
_ELEMENTS = 64  # of one parameter
_MANY = 0.1  # of a larger parameter's elements: fewer are not worth a finding


class Window(NamedTuple):
    seconds: float  # on the set's clock, or on the wall clock where that ran faster
    tally: Tally
    values: np.ndarray  # the selected elements of the estimate, at its end


class Stretch:
    """The newest windows. Arrays have a row for each, and `values` one more for the start."""

    def __init__(self, start: np.ndarray, windows: list[Window]) -> None:
        self.windows = windows
        self.seconds = sum(window.seconds for window in windows)
        self.values = np.array([start, *(window.values for window in windows)])
        self._params = np.array([window.tally.params for window in windows])
        self.totals = self._params.sum(axis=0)
        whole = reduce(Tally.plus, (window.tally for window in windows))
        self.loss, self.inputs = whole.estimate_loss, whole.inputs
        self.gradient_norms = np.sqrt(self.totals[Column.GRADIENT_SQUARES] / whole.steps)  # root mean squares

    @cached_property
    def halves(self) -> tuple[np.ndarray, np.ndarray]:
        """Totals of the earlier and the later windows. One window serves as both."""
        middle = len(self.windows) // 2
        return self._params[: max(middle, 1)].sum(axis=0), self._params[middle:].sum(axis=0)

    def net_moves(self) -> tuple[np.ndarray, np.ndarray]:
        """Of each element, in each half."""
        middle = len(self.windows) // 2
        return self.values[max(middle, 1)] - self.values[0], self.values[-1] - self.values[middle]

    def gradient_squares(self) -> list[np.ndarray]:
        """By parameter, the mean squared norm in each half."""
        return [half[Column.GRADIENT_SQUARES] / np.maximum(half[Column.STEPS], 1) for half in self.halves]

    @cached_property
    def moves(self) -> np.ndarray:
        return self.values[1:] - self.values[:-1]


class Windows:
    """One set's newest windows. It is made anew when the set's settings change."""

    def __init__(self, learner: Learner) -> None:
        self.learner, self.spec = learner, learner.spec
        self.selection = selection = Selection(learner, _ELEMENTS)
        self.low, self.high, self.scale, self.max_rate = map(selection.setting, ("min", "max", "scale", "max_rate"))
        # How many selected elements must share a fault.
        self.quorum = np.where(selection.sizes > _ELEMENTS, np.ceil(_MANY * selection.counts), 1)
        self.kept: deque[Window] = deque()
        self.trail: deque[tuple[float, np.ndarray]] = deque(maxlen=_TRAIL)  # each window's seconds and values
        self._start = selection.setting("init")

    def restart(self, values: np.ndarray) -> None:
        self.kept.clear()
        self.trail.clear()
        self._start = values

    def add(self, window: Window) -> None:
        if len(self.kept) == WINDOWS:
            self._start = self.kept.popleft().values
        self.kept.append(window)
        self.trail.append((window.seconds, window.values))

    def last(self, seconds: float, steps: int, windows: int = 1) -> Stretch | None:
        """The shortest stretch with at least these seconds, steps and windows, if there is one yet."""
        kept = list(self.kept)
        for first in reversed(range(len(kept))):
            seconds, steps, windows = seconds - kept[first].seconds, steps - kept[first].tally.steps, windows - 1
            if max(seconds, steps, windows) <= 0:
                return Stretch(kept[first - 1].values if first else self._start, kept[first:])
        return None

    @property
    def frozen(self) -> np.ndarray:
        return self.learner.state.arrays["frozen"][self.selection.where] != 0

    def walk(self, stretch: Stretch) -> np.ndarray:
        """For each element, the square of how far these steps would take it if the gradient were white noise."""
        settings = dict(self.spec.optimizer)
        beta = settings.get("beta1", settings.get("momentum", 0.0))
        persistence = (1 + beta) / (1 - beta)
        if self.spec.optimizer.name == "nesterov":
            persistence = 1 / (1 - beta) ** 2 / ((1 + beta) ** 2 + beta**4 / (1 - beta**2))
        return (persistence * stretch.totals[Column.STEP_SQUARES] / self.selection.sizes)[self.selection.owners]

    def yardstick(self) -> np.ndarray:
        """For each element, the size against which a move is large or small."""
        return np.minimum(self.high - self.low, np.maximum(self.scale, np.abs(self.kept[-1].values)))

    def enough(self, elements: np.ndarray) -> np.ndarray:
        """By parameter, whether enough of its elements are flagged."""
        return self.selection.sums(elements) >= self.quorum

    def subject(self, index: int, elements: np.ndarray | None = None) -> str:
        """A parameter in words, with those of its elements that are flagged."""
        selection = self.selection
        name, part = quoted(selection.names[index]), selection.part(index)
        if elements is None or elements[part].all() or not elements[part].any():
            return name
        chosen = selection.within[part][elements[part]].tolist()
        if selection.counts[index] < selection.sizes[index] or len(chosen) > 6:
            return f"{name} (about {len(chosen) / selection.counts[index]:.0%} of its elements)"
        return f"{name} (element{'s' * (len(chosen) > 1)} {', '.join(map(str, chosen))})"

    def first(self, index: int, elements: np.ndarray) -> int:
        """The position of a parameter's first flagged element."""
        part = self.selection.part(index)
        return int(part.start + elements[part].argmax())
