"""A set's mean losses over its last seconds of input. A single input's loss is mostly noise."""

from collections import deque

from adaptd.daemon.telemetry.tally import Tally

_SECONDS = 10.0


class MeanLosses:
    def __init__(self) -> None:
        self._looks: deque[tuple[float, tuple[float, int, float, int]]] = deque()
        # Replaced whole, so that any thread may read it.
        self.means: dict[str, float | None] = {"mean_loss": None, "mean_candidate_loss": None}

    def note(self, tally: Tally, now: float, is_shadow: bool) -> None:
        if not tally.loss_count:
            return
        sums = (tally.loss_sum, tally.loss_count, tally.candidate_loss_sum, tally.candidate_loss_count)
        self._looks.append((now, sums))
        while self._looks[0][0] <= now - _SECONDS:
            self._looks.popleft()
        total, count, candidate_total, candidate_count = map(sum, zip(*(sums for _, sums in self._looks), strict=True))
        candidate = candidate_total / candidate_count if is_shadow and candidate_count else None
        self.means = {"mean_loss": total / count, "mean_candidate_loss": candidate}
