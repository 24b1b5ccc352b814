"""What a tuning run has done so far, on disk, so that it can carry on after being killed."""

import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass, field
from io import BufferedRandom
from typing import Any

import numpy as np

from adaptd.protocol import wire
from adaptd.tuning.results import RolloutResult

_FRAME = struct.Struct("<II")  # a record's length and CRC-32


@dataclass
class JournalledStep:
    """One step's rollouts, and the results that are in, by their index in it."""

    purpose: str
    points: np.ndarray
    seeds: list[int]
    results: dict[int, RolloutResult] = field(default_factory=dict)


class Journal:
    """An append-only file. A record that was cut short is dropped, with all after it, and those rollouts run again."""

    def __init__(self, file: BufferedRandom) -> None:
        """`file` is open for reading and appending."""
        self._file = file
        self.settings: dict[str, Any] = {}
        self.steps: list[JournalledStep] = []
        for record in self._read():
            self._apply(*record)

    @property
    def has_results(self) -> bool:
        return any(not result.error for step in self.steps for result in step.results.values())

    def clear(self) -> None:
        self._file.truncate(0)
        self.settings, self.steps = {}, []

    def describe(self, settings: dict[str, Any]) -> None:
        self._append("settings", settings)

    def forget(self, step: int) -> None:
        """Drops that step and all later ones."""
        self._append("forget", step)

    def begin(self, purpose: str, points: np.ndarray, seeds: list[int]) -> None:
        self._append("step", purpose, points, seeds)

    def add(self, step: int, index: int, result: RolloutResult) -> None:
        self._append("result", step, index, result)

    def _append(self, *record: Any) -> None:
        data = wire.pack(record)
        self._file.write(_FRAME.pack(len(data), zlib.crc32(data)) + data)
        self._file.flush()
        self._apply(*record)

    def _apply(self, kind: str, *body: Any) -> None:
        match kind, body:
            case "settings", (settings,):
                self.settings = settings
            case "forget", (step,):
                del self.steps[step:]
            case "step", (purpose, points, seeds):
                self.steps.append(JournalledStep(purpose, points, seeds))
            case "result", (step, index, result):
                self.steps[step].results[index] = RolloutResult(*result)

    def _read(self) -> Iterator[list[Any]]:
        self._file.seek(0)
        content, end = self._file.read(), 0
        while end + _FRAME.size < len(content):
            length, crc = _FRAME.unpack_from(content, end)
            data = content[end + _FRAME.size : end + _FRAME.size + length]
            if not 0 < len(data) == length or zlib.crc32(data) != crc:
                break
            end += _FRAME.size + length
            yield wire.unpack(data)
        self._file.truncate(end)
