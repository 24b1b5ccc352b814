"""A config whose `init` values are the learned ones."""

import hashlib
import io
import re
from pathlib import Path
from typing import Any

import numpy as np
import tomli_w

from adaptd.client.transfer.entries import Entries, ValuesFile
from adaptd.client.transfer.whole_file import whole_file
from adaptd.protocol.errors import AdaptdError, Invalid, quoted
from adaptd.protocol.layout import mismatch
from adaptd.schema.checked import Checked
from adaptd.schema.optimizers import ScheduleSpec
from adaptd.schema.params import STD_RANGE, ParamSpec
from adaptd.schema.sets import SetSpec

_INLINE_ELEMENTS = 256


def write_config(path: Path, force: bool, set_name: str, spec: SetSpec, values: ValuesFile) -> list[Path]:
    """Returns the .npy files written beside it. They are named by a hash, so they replace no other config's."""
    table, arrays = _short(_starting_from(spec, values.params, set_name), SetSpec), {}
    if table["schedule"] == ScheduleSpec().model_dump():
        del table["schedule"]
    params = table["params"] = {name: _short(param, ParamSpec) for name, param in table["params"].items()}
    for name, param in params.items():
        for key, array in param.items():
            if isinstance(array, np.ndarray) and array.size > _INLINE_ELEMENTS:
                np.save(content := io.BytesIO(), array)
                label = re.sub(r"[^A-Za-z0-9_.-]", "_", f"{path.stem[:64]}.{name}.{key}")
                param[key] = f"{label}.{hashlib.sha256(content.getbuffer()).hexdigest()[:12]}.npy"
                arrays[path.with_name(param[key])] = content
            elif isinstance(array, np.ndarray):
                param[key] = array.tolist()
    new = [beside for beside in arrays if not beside.exists()]
    try:
        for beside, content in arrays.items():
            with whole_file(beside, force=True) as file:
                file.write(content.getbuffer())
        with whole_file(path, force) as file:
            file.write(values.comment())
            tomli_w.dump({"sets": {set_name: table}}, file)
    except AdaptdError:
        for beside in new:
            beside.unlink(missing_ok=True)
        raise
    return list(arrays)


def _starting_from(spec: SetSpec, entries: Entries, set_name: str) -> dict[str, Any]:
    table = spec.table()
    try:
        for name, entry in entries.items():
            if name not in spec.params:
                raise Invalid(f"the set no longer has {quoted(name)}")
            if problem := mismatch(name, entry.field, spec.layout.fields[name]):
                raise Invalid(problem)
            table["params"][name]["init"] = entry.value
            if entry.std is not None:
                std = entry.std / entry.value if spec.params[name].log else entry.std
                table["params"][name]["std"] = np.clip(std, *STD_RANGE)[()]
        SetSpec.check(table, f"sets.{set_name}")
    except Invalid as error:
        raise Invalid(f"these values make no valid config: {error}; name the parameters to export") from None
    return table


def _short(table: dict[str, Any], kind: type[Checked]) -> dict[str, Any]:
    """Leaves out settings at their defaults, and every None, which TOML cannot write."""
    return {
        key: {k: v.tolist() if isinstance(v, np.ndarray) else v for k, v in value.items() if v is not None}
        if isinstance(value, dict)
        else value
        for key, value in table.items()
        if isinstance(value, np.ndarray | dict) or value != kind.__pydantic_fields__[key].default
    }
