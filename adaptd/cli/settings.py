"""`KEY=VALUE` arguments. A value is as in TOML, where a word needs no quotes and `none` means none."""

import json
import re
from collections.abc import Iterable
from typing import Any

from adaptd.protocol.errors import Invalid, quoted
from adaptd.protocol.layout import canonical
from adaptd.protocol.toml import tomllib

# A parameter's name may itself contain "=" and ".". So an assignment is split at its last "=", and a parameter's
# setting at the first "=" that follows a key such as ".max".
_ASSIGNMENT = re.compile(r"(.*)=(.*)", re.DOTALL)
_SETTING = re.compile(r"(\s*params\..+?\.[a-z_]+\s*|[^=]*)=(.*)", re.DOTALL)
_ALARM_LIMIT = re.compile(r"params\..+\.alarm\.(min|max)", re.DOTALL)  # the only table within a parameter's


def parse_values(texts: Iterable[str]) -> dict[str, Any]:
    """Values by parameter name, from arguments such as `mass=1.5`."""
    return _pairs(texts, _ASSIGNMENT, "mass=1.5")


def parse_settings(texts: Iterable[str]) -> dict[str, Any]:
    """Nested tables for `configure`, from arguments such as `lr=1e-3` and `params.mass.max=2`."""
    changes: dict[str, Any] = {}
    for path, value in _pairs(texts, _SETTING, "lr=1e-3").items():
        first, dot, rest = path.partition(".")
        splits = 2 if _ALARM_LIMIT.fullmatch(path) else 1
        keys = [canonical(key) for key in (first, *(rest.rsplit(".", splits) if dot else ()))]
        if not all(keys):
            raise Invalid(f"{quoted(path)} must name a setting, such as lr or params.mass.max")
        table: Any = changes
        for key in keys[:-1]:
            table = table.setdefault(key, {}) if isinstance(table, dict) else None
        if not isinstance(table, dict) or keys[-1] in table:
            raise Invalid(f"{quoted(path)} overlaps another setting; give them as one table")
        table[keys[-1]] = value
    return changes


def parse_choices(texts: Iterable[str]) -> dict[str, Any]:
    """As `parse_settings`, but `lr=0.1,0.01` and `optimizer=[rls,nlms]` give tuples."""

    def split(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: split(item) for key, item in value.items()}
        if isinstance(value, str) and "," in value:
            return tuple(_value(item.strip()) for item in value.removeprefix("[").removesuffix("]").split(","))
        return value

    return split(parse_settings(texts))


def _pairs(texts: Iterable[str], form: re.Pattern[str], example: str) -> dict[str, Any]:
    parsed: dict[str, Any] = {}
    for text in texts:
        match = form.fullmatch(text)
        name, value = (canonical(match[1].strip()), match[2].strip()) if match else ("", "")
        if not (name and value):
            raise Invalid(f"{quoted(text)} must look like {example}")
        if name in parsed:
            raise Invalid(f"{quoted(name)} is given twice")
        try:
            parsed[name] = _value(value)
        except RecursionError:
            raise Invalid(f"the value of {quoted(name)} is nested too deeply") from None
    return parsed


def _value(text: str) -> Any:
    if text.lower() in ("none", "null"):
        return None
    for parse in (_toml_value, json.loads, float):
        try:
            return parse(text)
        except ValueError:
            continue
    return text


def _toml_value(text: str) -> Any:
    (value,) = tomllib.loads(f"value = {text}").values()  # raises if the text holds a second key
    return value
