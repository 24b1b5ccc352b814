"""The pydantic base and field types behind every setting and request."""

import difflib
import math
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
import pydantic
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator
from typing_extensions import Self

from adaptd.protocol.errors import Invalid, abridged, listing, quoted
from adaptd.protocol.layout import canonical, written_numbers
from adaptd.protocol.limits import MAX_NAME_LENGTH


class Checked(BaseModel):
    """Immutable, strict about types, and with no unknown keys."""

    model_config = ConfigDict(strict=True, frozen=True, arbitrary_types_allowed=True, defer_build=True)

    @pydantic.model_validator(mode="before")
    @classmethod
    def _only_known_keys(cls, table: Any) -> Any:
        if not isinstance(table, Mapping):
            return table
        fields = cls.__pydantic_fields__
        for key in table:
            if key not in fields:
                raise ValueError(f"unknown key {quoted(key)}; {cls._advice_on_unknown(key)}")
        return {key: value.item() if isinstance(value, np.generic) else value for key, value in table.items()}

    @classmethod
    def _advice_on_unknown(cls, key: Any) -> str:
        fields = cls.__pydantic_fields__
        close = difflib.get_close_matches(abridged(key)[:100].lower(), fields, n=1)
        return f"did you mean {quoted(close[0])}?" if close else f"the keys are {listing(fields)}"

    @classmethod
    def check(cls, table: object, place: str = "") -> Self:
        """Validates `table`, or raises `Invalid` with the key and the cause of the first mistake."""
        try:
            return cls.model_validate(table)
        except pydantic.ValidationError as failure:
            error = failure.errors(include_url=False)[0]
        keys = [str(key) for key in error["loc"] if key != "[key]"]
        if error["type"] == "missing":
            cause = f"{quoted(keys.pop())} is required"
        elif error["type"] == "value_error":
            cause = str(error["ctx"]["error"])
        elif error["type"] in ("model_type", "dict_type"):
            cause = f"must be a table, not {_shown(error['input'])}"
        else:
            cause = f"{error['msg'].replace('Input should', 'must')}, not {_shown(error['input'])}"
        path = ".".join(filter(None, [place, *(key if key.isidentifier() else quoted(key) for key in keys)]))
        raise Invalid(f"{path}: {cause}" if path else cause)


def _shown(value: object) -> str:
    return quoted(value) if isinstance(value, str) else quoted(value)[1:-1][:60]


def _name(text: str) -> str:
    if not 0 < len(text) <= MAX_NAME_LENGTH or not text.isprintable() or text != text.strip():
        raise ValueError(f"a name has 1 to {MAX_NAME_LENGTH} printable characters, and no space at its ends")
    return canonical(text)


def distinct_names(table: Any) -> Any:
    """Refuses two Unicode spellings of one name, which would otherwise merge silently."""
    if isinstance(table, Mapping):
        seen: set[str] = set()
        for name in (canonical(key) for key in table if isinstance(key, str)):
            if name in seen:
                raise ValueError(f"{quoted(name)} is there twice, in two Unicode spellings")
            seen.add(name)
    return table


def _not_nan(value: float) -> float:
    if math.isnan(value):
        raise ValueError("must be a number, not nan")
    return value


def _numbers(value: object) -> float | np.ndarray:
    if isinstance(value, str) and value.lower().endswith(".npy"):
        raise ValueError("only a config file can name a .npy file; load it and pass the array")
    array = written_numbers(value, "it")
    if not array.size:
        raise ValueError("must not be empty")
    if np.isnan(array).any():
        raise ValueError("must not hold nan")
    return np.asarray(array, np.float32 if array.dtype == np.float32 else float) if array.ndim else float(array)


def folded(text: object) -> object:
    """Turns a keyword as people type it, such as `AdamW` or `Inverse-Sqrt`, into its plain form."""
    return text.strip().lower().replace("-", "_").replace(" ", "_") if isinstance(text, str) else text


def _whole(value: object) -> object:
    return int(value) if isinstance(value, float) and value.is_integer() else value


_Model = TypeVar("_Model", bound=Checked)


def pick(table: object, kinds: Mapping[str, type[_Model]], what: str) -> _Model:
    """Validates a table whose `name` picks its class. A bare name stands for a table of defaults."""
    if isinstance(table, Checked):
        table = table.model_dump()
    if isinstance(table, str):
        table = {"name": table}
    if not isinstance(table, Mapping) or not isinstance(table.get("name"), str):
        raise ValueError(f'must be a table with a "name", one of {listing(kinds)}')
    name = str(folded(table["name"]))
    if name not in kinds:
        raise ValueError(f"no {what} {quoted(table['name'])}; there are {listing(kinds)}")
    return kinds[name].model_validate({**table, "name": name})


Name = Annotated[str, AfterValidator(_name)]
Finite = Annotated[float, Field(allow_inf_nan=False)]
Positive = Annotated[Finite, Field(gt=0)]
NotNegative = Annotated[Finite, Field(ge=0)]
PositiveOrInfinite = Annotated[float, AfterValidator(_not_nan), Field(gt=0)]
Count = Annotated[int, Field(ge=0, le=2**53), BeforeValidator(_whole)]
PositiveCount = Annotated[int, Field(ge=1, le=2**53), BeforeValidator(_whole)]
Numbers = Annotated[Any, PlainValidator(_numbers)]  # a float, or an array of them
