"""A set's means over its last seconds. A single input's loss is mostly noise, and a total hides what is new."""

from collections import deque
from typing import Any, NamedTuple

from adaptd.daemon.telemetry.tally import Tally
from adaptd.optim.records import Screened

_SECONDS = 10.0


class _Sums(NamedTuple):
    inputs: int
    screened: Any  # by reason
    loss_sum: float
    loss_count: int
    candidate_loss_sum: float
    candidate_loss_count: int


class RecentMeans:
    def __init__(self) -> None:
        self._looks: deque[tuple[float, _Sums]] = deque()
        # Replaced whole, so that any thread may read it.
        self.means: dict[str, Any] = {"mean_loss": None, "mean_candidate_loss": None, "screened_share": {}}

    def note(self, tally: Tally, now: float, is_shadow: bool) -> None:
        if not (tally.inputs or tally.loss_count):
            if self._looks and self._looks[-1][0] <= now - _SECONDS:
                self.means = {**self.means, "screened_share": {}}
            return
        self._looks.append((now, _Sums._make(getattr(tally, field) for field in _Sums._fields)))
        while self._looks[0][0] <= now - _SECONDS:
            self._looks.popleft()
        total = _Sums._make(map(sum, zip(*(sums for _, sums in self._looks), strict=True)))
        has_candidate = is_shadow and total.candidate_loss_count
        self.means = {
            "mean_loss": total.loss_sum / total.loss_count if total.loss_count else None,
            "mean_candidate_loss": total.candidate_loss_sum / total.candidate_loss_count if has_candidate else None,
            "screened_share": {
                reason.name.lower(): count / max(total.inputs, count)
                for reason in Screened
                if (count := int(total.screened[reason]))
            },
        }
