"""What the pipeline needs of an estimator.

The simplest one has a `stage` whose record starts with COMMON_FIELDS, and a `take_step` kernel. That kernel works out
float64 goals from `step.gradient`, and for each parameter in `step.active` calls `learner.place`, which applies the
bounds and the rate limit. It returns whether any of those calls changed a value.
"""

from abc import ABC, abstractmethod
from enum import IntEnum
from typing import NamedTuple

import numpy as np

from adaptd.native.jit import compiled
from adaptd.native.memory import Address, Record, call, location
from adaptd.optim.envelope.declared import Declared, Where
from adaptd.optim.state.parts import Arrays, Stage
from adaptd.optim.state.records import estimator_at
from adaptd.schema.sets import SetSpec
from adaptd.schema.uncertainty import Uncertainty


class Notice(IntEnum):
    MOVED = 0  # the elements have been given new values
    FROZEN = 1
    RESUMED = 2
    ADOPTED = 3  # the state is new, or comes from other settings; the flagged elements were brought inside new bounds
    DOUBTED = 4  # the elements may just have changed in the machine


class Knowledge(NamedTuple):
    uncertainty: Uncertainty  # of the whole set
    unidentified: np.ndarray  # a flag for each element that the data have not told apart from the others


class Estimator(ABC):
    absorbs_rows = False  # it learns from rows, rather than from their gradient
    has_knowledge = False  # it says how sure it is, from a copy of its whole state
    appraises = False  # it has an `appraise` kernel, and calls that whenever it has become more or less sure
    notices_changes = False  # it tells a lasting change from a disturbance by itself

    @abstractmethod
    def stage(self, spec: SetSpec) -> Stage: ...

    @abstractmethod
    def effective_lr(self, learner: Declared, state: Arrays, where: Where = slice(None)) -> np.ndarray:
        """What multiplied the gradient of each element of `where` in its last step, in its own units."""

    def moments(self, state: Arrays) -> dict[str, np.ndarray]:
        """By their usual names, flat and in units of `scale`."""
        return {}

    def step_counts(self, state: Arrays) -> dict[str, np.ndarray]:
        """For each parameter: "t", its steps since it last started afresh, and what follows from that."""
        return {"t": state.tallies["steps"]}

    def knowledge(self, learner: Declared, state: Arrays) -> Knowledge | None:
        """How sure it is, if it can say."""
        return None

    def best_fit(self, learner: Declared, state: Arrays) -> np.ndarray:
        """The values that its `knowledge` is about."""
        return state.arrays["estimate"]

    def packed(
        self, learner: Declared, values: np.ndarray, known: np.ndarray, uncertainty: Uncertainty
    ) -> np.ndarray | None:
        """What `notify` takes as knowledge: that the elements `known` have these `values`, as surely as that."""
        return None


@compiled
def notify(learner: Record, notice: Notice, chosen: Address, knowledge: Address) -> None:
    if estimator_at(learner.estimator).notify:
        call(estimator_at(learner.estimator).notify, (location(learner), notice.value, chosen, knowledge))
