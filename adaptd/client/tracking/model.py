"""What a tracker asks of a model."""

import math
from abc import ABC, abstractmethod
from typing import Any, NamedTuple

import numpy as np

from adaptd.protocol.errors import AdaptdError
from adaptd.protocol.layout import numbers

_FLOAT64 = np.dtype(float)


class Samples(NamedTuple):
    """Consecutive samples, with rising stamps and no gap. An output of NaN was not measured."""

    t: np.ndarray  # (samples,), in seconds
    inputs: np.ndarray  # (samples, inputs)
    outputs: np.ndarray  # (samples, outputs)

    def part(self, which: slice | np.ndarray) -> "Samples":
        return Samples(self.t[which], self.inputs[which], self.outputs[which])


class Rows(NamedTuple):
    """The arguments of consecutive calls of `observe`."""

    regressor: np.ndarray  # (calls, channels, elements)
    target: np.ndarray  # (calls, channels)
    weights: np.ndarray  # (calls, channels)


class Finding(NamedTuple):
    """Something that is wrong. `kind` is one word to branch on, and `size` says by how much, or how often."""

    kind: str
    message: str
    size: float


class ModelFailed(AdaptdError):
    """The model raised an exception, or its simulation diverged."""


class Observer(ABC):
    """Turns one stream of samples into rows."""

    spare_s = math.inf  # the longest that one call may spend on work that it could do without

    @abstractmethod
    def rows(self, samples: Samples, values: np.ndarray) -> Rows:
        """Takes the next samples, and the flat values that are being learned. Rows may come in a later call."""

    @abstractmethod
    def restart(self) -> None:
        """The next samples do not follow on from the last ones."""

    def expect_change(self) -> None:  # noqa: B027
        """The machine's values may have changed between the last samples and the next ones."""

    def findings(self) -> list[Finding]:
        return []


class Model(ABC):
    """It must pickle, since it is copied to the process that does the tracker's work."""

    params: dict[str, dict[str, Any]]  # a config's table
    needs_every_input = False  # whether a sample with an input of NaN counts as lost
    has_state = True  # whether a gap between two samples costs anything

    @abstractmethod
    def observer(self) -> Observer:
        """Makes a new observer. Slow preparations, such as compiling, belong here."""

    def sample(self, inputs: Any, outputs: Any) -> tuple[bytes, bytes]:
        """The arguments of `add`, each flat and as float64. It runs in the control loop, so it must be quick."""
        return _float64_bytes(inputs, "inputs"), _float64_bytes(outputs, "outputs")

    def check(self, inputs: np.ndarray, outputs: np.ndarray) -> None:  # noqa: B027
        """Raises `Invalid` if the first sample does not have the sizes that the model needs."""


def _float64_bytes(given: Any, what: str) -> bytes:
    if type(given) is not np.ndarray or given.dtype is not _FLOAT64:
        given = np.asarray(numbers(given, what), _FLOAT64)
    return given.tobytes()
