"""What a file of values says, whatever its format."""

import math
from functools import partial
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator

from adaptd.protocol.checked import Checked, Name, Numbers, distinct_names
from adaptd.protocol.layout import Field

FORMAT, VERSION = "adaptd-values", 1


def _null_as(infinity: float, bound: Any) -> Any:
    """JSON has no infinity."""
    if isinstance(bound, list):
        return [_null_as(infinity, item) for item in bound]
    return infinity if bound is None else bound


class Entry(Checked):
    """One parameter. What is None here is not stated, and so not compared."""

    value: Numbers
    min: Annotated[Numbers, BeforeValidator(partial(_null_as, -math.inf))] = None
    max: Annotated[Numbers, BeforeValidator(partial(_null_as, math.inf))] = None
    unit: str | None = None

    @property
    def field(self) -> Field:
        return Field(0, np.size(self.value), np.shape(self.value), self.unit)

    def description(self) -> dict[str, Any]:
        """All but the value, for JSON."""
        bounds = {key: bound for key, bound in (("min", self.min), ("max", self.max)) if bound is not None}
        listed = {key: np.where(np.isinf(bound), np.array(None), bound).tolist() for key, bound in bounds.items()}
        return listed | ({"unit": self.unit} if self.unit else {})


Entries = dict[str, Entry]


class ValuesFile(Checked):
    format: Literal["adaptd-values"]
    version: Literal[1]
    set: str | None = None  # where the values came from; they may go into any set that they fit
    params: Annotated[dict[Name, Entry], BeforeValidator(distinct_names)]


def document(set_name: str | None, params: dict[str, Any]) -> dict[str, Any]:
    return {"format": FORMAT, "version": VERSION, "set": set_name, "params": params}
