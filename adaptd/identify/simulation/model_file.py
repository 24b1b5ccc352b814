"""Loads the model that `file.py:name` names."""

import importlib.util
import sys
import traceback
from pathlib import Path

from adaptd.models.simulated import Simulated
from adaptd.protocol.errors import Invalid, listing, printable, quoted


def load_python(path: Path, name: str) -> tuple[str, Simulated]:
    """Imports the file, and returns the model with its name. `name` may be empty if the file has only one model."""
    path.stat()  # a missing file is not an error inside it
    spec = importlib.util.spec_from_file_location("adaptd_model_file", path)
    assert spec and spec.loader
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    sys.path.insert(0, str(path.resolve().parent))  # as when the file is run, it may import its neighbours
    try:
        spec.loader.exec_module(module)
    except Exception as error:
        lines = [frame.lineno for frame in traceback.extract_tb(error.__traceback__) if frame.filename == spec.origin]
        problem = str(error) if isinstance(error, Invalid) else f"{type(error).__name__}: {error}"
        raise Invalid(f"{path}{f':{lines[-1]}' if lines else ''}: {printable(problem)}") from None
    models = {key: value for key, value in vars(module).items() if isinstance(value, Simulated)}
    if not models:
        raise Invalid(
            f"{path}: it has no Dynamics, Equation, DiffDrive or MuJoCo at its top level; for an Arm, give the URDF"
        )
    if not name and len(models) == 1:
        (name,) = models
    if name not in models:
        problem = f"it has no model {quoted(name)}" if name else "it has several models"
        raise Invalid(f"{path}: {problem}; put a colon and one of {listing(models)} after the file's name")
    return name, models[name]
