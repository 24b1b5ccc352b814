"""What a file of values says, whatever its format."""

import math
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Annotated, Any, Final, Literal

import numpy as np
from pydantic import BeforeValidator

from adaptd.protocol.errors import quoted
from adaptd.protocol.layout import Field, Layout
from adaptd.schema.checked import Checked, Name, Numbers, distinct_names
from adaptd.schema.uncertainty import UncertaintyTable

FORMAT: Final = "adaptd-values"


def _null_as(infinity: float, bound: Any) -> Any:
    """JSON has no infinity, so a bound that is infinite is written as null."""
    if isinstance(bound, list):
        return [_null_as(infinity, item) for item in bound]
    return infinity if bound is None else bound


class Entry(Checked):
    """One parameter. What is None here is not stated, and so not compared."""

    value: Numbers
    min: Annotated[Numbers, BeforeValidator(partial(_null_as, -math.inf))] = None
    max: Annotated[Numbers, BeforeValidator(partial(_null_as, math.inf))] = None
    unit: str | None = None
    std: Numbers | None = None

    @property
    def field(self) -> Field:
        return Field(0, np.size(self.value), np.shape(self.value), self.unit)

    def description(self) -> dict[str, Any]:
        """All but the value, for JSON."""
        bounds = {key: bound for key, bound in (("min", self.min), ("max", self.max)) if bound is not None}
        listed = {key: np.where(np.isinf(bound), np.array(None), bound).tolist() for key, bound in bounds.items()}
        listed |= {} if self.std is None else {"std": np.asarray(self.std).tolist()}
        return listed | ({"unit": self.unit} if self.unit else {})


Entries = dict[str, Entry]


class ValuesFile(Checked):
    format: Literal["adaptd-values"]
    version: Literal[1, 2, 3]
    set: str | None = None  # where the values came from; they may go into any set that they fit
    machine: Name | None = None  # that learned them
    pooled: list[str] | None = None  # the robots of a fleet. The values are then its mean, and the stds its spread
    params: Annotated[dict[Name, Entry], BeforeValidator(distinct_names)]
    correlation: Numbers | None = None  # of all the elements that have a std, in the order of `params`

    @classmethod
    def of(
        cls,
        set_name: str | None,
        entries: Entries,
        uncertainty: Mapping[str, Any] | None = None,
        machine: str | None = None,
        pooled: list[str] | None = None,
    ) -> "ValuesFile":
        """`uncertainty` is as in a request, for some of `entries` and in their order.

        The version is the lowest that is enough, so that a robot with an earlier release can import the file.
        """
        std = uncertainty["std"] if uncertainty else {}
        params = {name: entry.model_copy(update={"std": std.get(name)}) for name, entry in entries.items()}
        correlation = uncertainty.get("correlation") if uncertainty else None
        version: Literal[1, 2, 3] = 3 if machine or pooled else 2 if std else 1
        return cls.model_construct(
            format=FORMAT,
            version=version,
            set=set_name,
            machine=machine,
            pooled=pooled,
            params=params,
            correlation=correlation,
        )

    @property
    def layout(self) -> Layout:
        return Layout((name, entry.field.shape, entry.unit) for name, entry in self.params.items())

    def uncertainty(self, names: Sequence[str]) -> dict[str, Any] | None:
        """Of the parameters in `names`, as a request takes it."""
        std = {name: entry.std for name, entry in self.params.items() if entry.std is not None}
        if not std:
            return None
        whole = {
            name: np.full(self.params[name].field.shape, s) if isinstance(s, float) else s for name, s in std.items()
        }
        layout = Layout((name, self.params[name].field.shape, None) for name in std)
        uncertainty = UncertaintyTable.check({"std": whole, "correlation": self.correlation}).placed(layout)
        return uncertainty.table(layout, [name for name in names if name in std])

    def only(self, names: Sequence[str]) -> "ValuesFile":
        entries = {name: self.params[name] for name in names}
        return ValuesFile.of(self.set, entries, self.uncertainty(names), self.machine, self.pooled)

    def comment(self) -> bytes:
        """A line that names the machine, for the formats that have no place for it."""
        return f"# Learned on machine {quoted(self.machine)}.\n".encode() if self.machine else b""

    def heading(self) -> dict[str, Any]:
        """All but the parameters and their correlation, for JSON."""
        origin = {key: stated for key in ("machine", "pooled") if (stated := getattr(self, key))}
        return {"format": self.format, "version": self.version, "set": self.set, **origin}
