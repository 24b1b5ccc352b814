"""One set's entry in the stream. docs/protocol.md describes each field."""

import math
import time
from collections import deque
from collections.abc import Container, Iterator
from typing import Any

import numpy as np

from adaptd.daemon.hosting.jobs import Capture
from adaptd.daemon.hosting.status import overview, refusal_counts
from adaptd.daemon.telemetry.measuring.selection import Selection
from adaptd.daemon.telemetry.measuring.tally import Column, Tally
from adaptd.optim.estimators.interface import Knowledge
from adaptd.optim.learner import Learner
from adaptd.protocol.long_messages import pack_with_map

LISTED_ELEMENTS = 64  # a larger parameter is summarised
SAMPLED_ELEMENTS = 1024
_RATE_SECONDS = 1.0


class Reporter:
    """Holds what stays the same for as long as a set keeps its settings."""

    def __init__(self, learner: Learner) -> None:
        self.learner = learner
        self._selection = selection = Selection(learner, SAMPLED_ELEMENTS)
        self._params = list(learner.spec.params.values())
        self._parts = [selection.part(index) for index in range(len(self._params))]
        self._listed = (selection.sizes <= np.minimum(selection.counts, LISTED_ELEMENTS)).tolist()
        self._scalar = [not param.dimensions for param in self._params]
        keys = ("min", "max", "scale", "max_rate")
        settings = list(self._by_param(np.array([selection.setting(key) for key in keys])))
        self._fixed = [
            {
                "shape": list(param.dimensions),
                "unit": param.unit,
                "sampled": bool(selection.counts[index] < selection.sizes[index]),
                **dict(zip(keys, settings[index], strict=True)),
                **({} if name in learner.spec.rate_limited else {"max_rate": None}),
            }
            for index, (name, param) in enumerate(learner.spec.params.items())
        ]
        self._recent: deque[tuple[float, int, int]] = deque()  # seconds, steps and refusals of each interval

    def report(self, capture: Capture, tally: Tally, judged: dict[str, Any], alarmed: Container[str]) -> bytes:
        """`judged` adds to the entry, and overrides it. `alarmed` are the parameters outside their alarms."""
        entry = overview(capture)
        steps_per_s, refused_per_s = self._rates(tally)
        entry |= {
            "time": time.time(),
            "interval": tally.seconds,
            "steps_per_s": steps_per_s,
            "refused_per_s": refused_per_s,
            "newly_refused": refusal_counts(tally.answers),
            "newly_missed": tally.missed,
            "loss": tally.loss if tally.loss_count else entry["loss"],
            "candidate_loss": tally.estimate_loss if tally.candidate_loss_count else entry["candidate_loss"],
            "clipped": tally.clipped_steps / max(tally.steps, 1),
            "lateness": _lateness(tally, capture.traffic),
            **judged,
        }
        knowledge = self.learner.estimator.knowledge(self.learner, capture.whole_state)
        if knowledge:
            entry["unidentified"] = self.learner.spec.layout.element_names(knowledge.unidentified)
        return pack_with_map(
            entry, "params", len(self._params), self._param_entries(capture, tally, knowledge, alarmed)
        )

    def _rates(self, tally: Tally) -> tuple[float, float]:
        self._recent.append((tally.seconds, tally.steps, int(tally.answers.sum()) - tally.inputs))
        seconds, steps, refusals = map(sum, zip(*self._recent, strict=True))
        while self._recent and sum(interval[0] for interval in self._recent) > _RATE_SECONDS:
            self._recent.popleft()
        return steps / seconds, refusals / seconds

    def _param_entries(
        self, capture: Capture, tally: Tally, knowledge: Knowledge | None, alarmed: Container[str]
    ) -> Iterator[tuple[str, dict[str, Any]]]:
        """A generator, since holding thousands of dicts at once would set off a full garbage collection."""
        learner, where = self.learner, self._selection.where
        state = capture.whole_state
        rows = {"value": state.output[where], "estimate": state.goal[where]}
        if learner.spec.shadow:
            rows["candidate"] = state.candidate[where]
        rows["effective_lr"] = learner.estimator.effective_lr(learner, state, where)
        if knowledge:
            rows["std"] = knowledge.uncertainty.std[where]
            rows["unidentified"] = knowledge.unidentified[where]
        moments = {name: moment[where] for name, moment in learner.estimator.moments(state).items()}
        elements = self._by_param(np.array([*rows.values(), *moments.values()], float))

        counters, steps = capture.state.tallies, np.maximum(tally.params[Column.STEPS], 1)
        columns = {
            "frozen": counters["frozen"],
            "frozen_count": counters["frozen_count"],
            **learner.estimator.step_counts(capture.state),
            "at_bound": tally.params[Column.AT_BOUND] / (steps * self._selection.sizes),
            "at_rate": tally.params[Column.AT_RATE] / (steps * self._selection.sizes),
        }
        for key, column in (("gradient_norm", Column.GRADIENT_SQUARES), ("step_norm", Column.STEP_SQUARES)):
            columns[key] = np.sqrt(tally.params[column] / tally.steps) if tally.steps else np.full(steps.size, None)
        numbers = zip(*(column.tolist() for column in columns.values()), strict=True)
        for name, fixed, shown, own in zip(self._selection.names, self._fixed, elements, numbers, strict=True):
            entry = {
                **fixed,
                **dict(zip(rows, shown, strict=False)),
                **dict(zip(columns, own, strict=True)),
                "alarm": name in alarmed if learner.spec.params[name].alarm else None,
                "moments": dict(zip(moments, shown[len(rows) :], strict=True)),
            }
            yield name, entry

    def _by_param(self, rows: np.ndarray) -> Iterator[list[Any]]:
        """For each parameter, its part of each row: a number, a list or a summary."""
        for part, scalar, listed in zip(self._parts, self._scalar, self._listed, strict=True):
            if listed:
                yield rows[:, part.start if scalar else part].tolist()
            else:
                ordered = np.sort(rows[:, part])
                marks = ordered[:, [0, (ordered.shape[1] - 1) // 2, -1]].tolist()
                yield [{"min": low, "median": middle, "max": high} for low, middle, high in marks]


def _lateness(tally: Tally, traffic: Any) -> dict[str, Any]:
    reached = np.cumsum(tally.lateness)
    count, worst = int(reached[-1]), int(traffic["lateness_max"]) * 1e-9
    ranks = {"p50": math.ceil(count * 0.5), "p99": math.ceil(count * 0.99), "max": count}
    buckets = np.searchsorted(reached, list(ranks.values())).tolist()
    return {
        "mean": tally.lateness_sum * 1e-9 / count if count else None,
        **{key: min(2**bucket * 1e-6, worst) if count else None for key, bucket in zip(ranks, buckets, strict=True)},
        "worst": worst,
        "sum": int(traffic["lateness_sum"]) * 1e-9,
        "buckets": traffic["lateness"].tolist(),
    }
