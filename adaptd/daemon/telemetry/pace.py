"""How often something arrives, so that a slow sender is not taken for one that has stopped."""

import math
from collections import deque
from statistics import median_low

_LEAST_HOLD = 0.5  # seconds


class Pace:
    def __init__(self) -> None:
        self.last_at = -math.inf
        self._gaps: deque[float] = deque(maxlen=3)

    def note(self, count: int, now: float) -> None:
        """`count` have arrived since the last call."""
        if count:
            if self.has_begun:
                self._gaps.append((now - self.last_at) / count)
            self.last_at = now

    def is_current(self, now: float) -> bool:
        """Whether the next arrival is not overdue yet."""
        return now - self.last_at <= max(_LEAST_HOLD, 2 * self.usual_gap)

    @property
    def has_begun(self) -> bool:
        return self.last_at > -math.inf

    @property
    def usual_gap(self) -> float:
        return median_low(self._gaps) if self._gaps else 0.0
