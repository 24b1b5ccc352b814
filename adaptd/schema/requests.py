"""The bodies of control requests. docs/protocol.md says which request has which."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from adaptd.protocol.errors import quoted
from adaptd.protocol.layout import written_numbers
from adaptd.schema.checked import Checked, Name, NotNegative, Positive, PositiveCount
from adaptd.schema.uncertainty import UncertaintyTable

Table = dict[str, Any]
_Int64 = Annotated[int, Field(ge=0, lt=2**63)]
_TrialId = Annotated[int, Field(gt=0, lt=2**63)]
_LONGEST_TRIAL = 86_400  # seconds


def _with_arrays(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: written_numbers(value, f"parameter {quoted(name)}") for name, value in given.items()}
    return written_numbers(given, "it")


_AsArrays = AfterValidator(_with_arrays)  # for numbers that are flat, or by name


class Nothing(Checked):
    pass


class OfSet(Checked):
    set: Name


class Status(Checked):
    set: Name | None = None
    full: bool = False  # whole arrays for large parameters too


class Get(OfSet):
    binary: bool = False  # arrays as the extension type rather than as lists


class Basis(Checked):
    version: _Int64
    stamp: _Int64


class TakeStep(Get):
    gradient: Annotated[Any, _AsArrays]
    loss: float | None = None
    at: Basis | None = None


class Share(OfSet):
    set_id: _Int64


class Create(OfSet):
    spec: Table


class OfParams(OfSet):
    params: list[str] = Field(default_factory=list)  # none means all


class Resume(OfParams):
    clear_guard: bool = False


class Move(OfSet):
    immediate: bool = False
    for_s: Annotated[Positive, Field(le=_LONGEST_TRIAL)] | None = None  # makes it a trial


class MoveParams(OfParams, Move):
    pass


class OfTrial(OfSet):
    trial: _TrialId | None = None  # by default the newest


class Assign(Move):
    values: Annotated[Any, _AsArrays]
    uncertainty: UncertaintyTable | None = None


class Configure(OfSet):
    changes: Table


class ListSnapshots(OfSet):
    saves_of: list[str] | None = None  # also give these parameters' automatic saves; an empty list means all


class OfSnapshot(OfSet):
    name: Name


class TakeSnapshot(OfSnapshot):
    values: Annotated[Table, _AsArrays] | None = None  # to store instead of the present ones
    uncertainty: UncertaintyTable | None = None  # of `values`


class Restore(MoveParams):
    name: Name


class Rollback(MoveParams):
    ago: NotNegative


class Diff(OfSnapshot):
    other: Name | None = None  # the present values where there is none


class ListHistory(Checked):
    set: Name | None = None
    limit: Annotated[PositiveCount, Field(le=10_000)] = 50
