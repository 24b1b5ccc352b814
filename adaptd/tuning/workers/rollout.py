"""Loads and calls a user's rollout function inside a worker. A local worker's process runs this module."""

import ctypes
import hashlib
import inspect
import os
import random
import signal
import sys
import traceback
from importlib import import_module
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from adaptd.protocol import wire
from adaptd.protocol.errors import Invalid, printable, quoted
from adaptd.protocol.folders import user_path
from adaptd.protocol.layout import Layout
from adaptd.tuning.proposal import Proposal
from adaptd.tuning.results import RolloutResult, checked_result

_PR_SET_PDEATHSIG = 1


class FunctionName(NamedTuple):
    """A function by name, and the folder to look in first."""

    folder: str
    module: str
    function: str

    @classmethod
    def parse(cls, text: str) -> "FunctionName":
        module, _, function = text.rpartition(":")
        if module.endswith(".py") and function.isidentifier():
            path = user_path(module).absolute()
            if not path.is_file():
                raise Invalid(f"there is no file {quoted(module)}")
            return cls(str(path.parent), path.stem, function)
        if not all(part.isidentifier() for part in (*module.split("."), function)):
            raise Invalid(f"{quoted(text)} must look like module:function or path/to/file.py:function")
        return cls(os.getcwd(), module, function)

    def __str__(self) -> str:
        return f"{self.module}:{self.function}"


class RolloutRunner:
    """Requests and replies are msgpack, on a pipe and on Ray alike."""

    def __init__(self, folder: str, module: str, function: str) -> None:
        self._name = FunctionName(folder, module, function)
        self._function: Any = None
        self._seed_parameter: inspect.Parameter | None = None

    def answer(self, request: bytes) -> bytes:
        """An empty request loads the function, and is answered with a digest of its file."""
        if not request:
            try:
                return wire.pack({"source": self._load()})
            except (Exception, SystemExit) as error:
                return wire.pack({"error": f"cannot load {quoted(self._name)}: {_described(error)}"})
        params, values, seed = wire.unpack(request)
        try:
            return wire.pack(self._run(Layout(params), values, seed))
        except (Exception, SystemExit) as error:
            return wire.pack(RolloutResult(error=_described(error), crashed=True))

    def _load(self) -> str:
        if self._function is None:
            sys.path.insert(0, self._name.folder)
        module = import_module(self._name.module)
        function = getattr(module, self._name.function)
        parameters = list(inspect.signature(function).parameters.values())
        # A second argument with a default, such as a duration, is not asking for a seed.
        self._seed_parameter = next(
            (p for i, p in enumerate(parameters) if p.name == "seed" or (i == 1 and _is_required(p))), None
        )
        self._function = function
        file = getattr(module, "__file__", None)
        return hashlib.sha256(Path(file).read_bytes() if file else b"").hexdigest()

    def _run(self, layout: Layout, values: np.ndarray, seed: int) -> RolloutResult:
        # A rollout that draws from the global generators must not depend on what this worker ran before.
        random.seed(seed)
        np.random.seed(seed)
        if torch := sys.modules.get("torch"):
            torch.manual_seed(seed)
        trial, parameter = Proposal(layout, values, seed), self._seed_parameter
        if parameter is None:
            result = self._function(trial)
        elif parameter.kind is parameter.POSITIONAL_ONLY:
            result = self._function(trial, seed)
        else:
            result = self._function(trial, **{parameter.name: seed})
        return checked_result(result, layout)


def _is_required(parameter: inspect.Parameter) -> bool:
    positional = parameter.kind in (parameter.POSITIONAL_ONLY, parameter.POSITIONAL_OR_KEYWORD)
    return positional and parameter.default is parameter.empty


def _described(error: BaseException) -> str:
    """One line, with the innermost place in the user's own code."""
    ours = (str(Path(__file__).parents[1]), str(Path(inspect.__file__).parent / "importlib"), "<")
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if not frame.filename.startswith(ours)]
    place = f" ({Path(frames[-1].filename).name}, line {frames[-1].lineno})" if frames else ""
    text = f"{'' if isinstance(error, Invalid) else f'{type(error).__name__}: '}{str(error)[:300]}{place}"
    return printable(" ".join(text.split()))


def _serve(descriptor: str, *function_name: str) -> None:
    # A rollout that hangs would otherwise outlive a `tune` that was killed.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    os.set_inheritable(int(descriptor), False)
    pipe, rollout = Connection(int(descriptor)), RolloutRunner(*function_name)
    try:
        while True:
            pipe.send_bytes(rollout.answer(pipe.recv_bytes()))
    except (EOFError, ConnectionError):
        return


if __name__ == "__main__":
    _serve(*sys.argv[1:])
