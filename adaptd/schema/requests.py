"""What the bodies of control requests share. A body that one request alone takes stands beside its handler."""

from typing import Annotated, Any

from pydantic import AfterValidator, Field

from adaptd.protocol.errors import quoted
from adaptd.protocol.layout import written_numbers
from adaptd.schema.checked import Checked, Name, Positive

Table = dict[str, Any]
Int64 = Annotated[int, Field(ge=0, lt=2**63)]
_TrialId = Annotated[int, Field(gt=0, lt=2**63)]
_LONGEST_TRIAL = 86_400  # seconds


def _with_arrays(given: Any) -> Any:
    if isinstance(given, dict):
        return {name: written_numbers(value, f"parameter {quoted(name)}") for name, value in given.items()}
    return written_numbers(given, "it")


AsArrays = AfterValidator(_with_arrays)  # for numbers that are flat, or by name


class Nothing(Checked):
    pass


class OfSet(Checked):
    set: Name


class OfSnapshot(OfSet):
    name: Name


class OfParams(OfSet):
    params: list[str] = Field(default_factory=list)  # none means all


class Move(OfSet):
    immediate: bool = False
    for_s: Annotated[Positive, Field(le=_LONGEST_TRIAL)] | None = None  # makes it a trial


class MoveParams(OfParams, Move):
    pass


class OfTrial(OfSet):
    trial: _TrialId | None = None  # by default the newest
