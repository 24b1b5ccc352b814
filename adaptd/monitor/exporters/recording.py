"""Writes telemetry to an MCAP file as JSON channels that Foxglove reads, and optionally the sets' inputs too."""

import json
import time
from pathlib import Path
from typing import Any

from mcap.writer import CompressionType, Writer
from typing_extensions import Self

from adaptd.client.telemetry import Message
from adaptd.display.finite import finite
from adaptd.monitor.exporters.mcap_file import SealedFile
from adaptd.monitor.wording import SCREEN_REASONS
from adaptd.protocol.frames import Reason
from adaptd.schema.recordings import Excerpt, ExcerptWriter, start_file

FLUSH_SECONDS = 1.0
_INFO, _WARNING = 2, 3  # foxglove.Log's levels

# A schema is derived from an example message. These stand in for the parts that the first message may lack.
_REFUSALS = {reason.name.lower(): 0 for reason in Reason if reason}
_FINDINGS = [dict.fromkeys(("code", "set", "param", "setting", "message"), "")]
_GUARD = {"tripped": False, "reason": "", "smoothed_loss": 0.0, "good_level": 0.0, "limit": 0.0}
_OF_LEARNER = {
    "screened": dict.fromkeys(SCREEN_REASONS, 0),
    "screened_share": dict.fromkeys(SCREEN_REASONS, 0.0),
    "trial": {"id": 0, "seconds_left": 0.0},
    "unidentified": [""],
}
_LOG = {"timestamp": {"sec": 0, "nsec": 0}, "level": 0, "message": "", "name": "", "file": "", "line": 0}


def _schema(example: Any) -> dict[str, Any]:
    """Foxglove takes one plain type for each field, so what is None counts as a number."""
    if isinstance(example, dict):
        return {"type": "object", "properties": {key: _schema(value) for key, value in example.items()}}
    if isinstance(example, list):
        return {"type": "array", "items": _schema(example[0] if example else None)}
    return {"type": "boolean" if isinstance(example, bool) else "string" if isinstance(example, str) else "number"}


def _set_example(entry: Message) -> Message:
    params = {
        name: {**state, **dict.fromkeys(("max_rate", "candidate"), state["value"]), "unit": "", "alarm": False}
        for name, state in entry["params"].items()
    }
    absent = {"refused": _REFUSALS, "newly_refused": _REFUSALS, "diagnosis": _FINDINGS, "guard": _GUARD}
    return {**entry, **absent, **_OF_LEARNER, "params": params}


def _daemon_example(daemon: Message) -> Message:
    store = {**daemon["store"], "error": "", "path": ""}
    return {**finite(daemon), "machine": "", "refused": _REFUSALS, "diagnosis": _FINDINGS, "store": store}


class Recording:
    """A context manager. Call `write` often, with None while nothing arrives."""

    def __init__(self, path: Path, overwrite: bool = False, has_inputs: bool = False) -> None:
        self._file = SealedFile(path, overwrite)
        # Inputs are floats, which hardly compress, and LZ4 reads them back several times faster than Zstandard.
        compression = CompressionType.LZ4 if has_inputs else CompressionType.ZSTD
        self._writer = Writer(self._file, compression=compression)  # type: ignore[arg-type]
        start_file(self._writer)
        self._inputs = ExcerptWriter(self._writer)
        self._channels: dict[tuple[str, str], int] = {}  # by topic and schema
        self._layouts: dict[str, tuple[Any, int]] = {}  # by set: what its schema depends on, and its channel
        self._findings: set[tuple[Any, ...]] = set()
        self._began: float | None = None
        self.messages = 0
        self._flush()

    def write(self, message: Message | None) -> None:
        if message:
            self._began = self._began or message["time"]
            self._add(self._channel("/daemon", _daemon_example(message["daemon"])), message["time"], message["daemon"])
            for name, entry in message["sets"].items():
                self._add(self._set_channel(name, entry), entry["time"], entry)
            self._log_news(message, self._began)
        if time.monotonic() >= self._flush_at:
            self._flush()

    def write_inputs(self, excerpts: dict[str, Excerpt]) -> None:
        for name, excerpt in excerpts.items():
            self._inputs.write(name, excerpt)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        try:
            if not self._file.failed:
                self._writer.finish()
                self._file.finish()
        finally:
            self._file.close()

    def _flush(self) -> None:
        self._writer.flush()
        self._flush_at = time.monotonic() + FLUSH_SECONDS

    def _log_news(self, message: Message, began: float) -> None:
        for event in message["events"]:
            if event["time"] >= began:  # a new subscriber is also told of old ones
                text = f"{event['action']} {event['detail']} (by {event['who']})"
                self._log(event["time"], _WARNING if event["who"] == "guard" else _INFO, event["set"], text)
        looked_at = {None: message["daemon"], **message["sets"]}
        found = {(name, f["code"], f["param"]): f for name, holder in looked_at.items() for f in holder["diagnosis"]}
        for key, finding in found.items():
            if key not in self._findings:
                self._log(message["time"], _WARNING, finding["set"], finding["message"])
        self._findings = {key for key in self._findings if key[0] not in looked_at} | found.keys()

    def _log(self, seconds: float, level: int, name: str | None, text: str) -> None:
        stamp = dict(zip(("sec", "nsec"), divmod(round(seconds * 1e9), 10**9), strict=True))
        line = {**_LOG, "timestamp": stamp, "level": level, "message": text, "name": name or "daemon"}
        self._add(self._channel("/log", _LOG, "foxglove.Log"), seconds, line)

    def _set_channel(self, name: str, entry: Message) -> int:
        layout = entry["optimizer"], [(param, state["shape"]) for param, state in entry["params"].items()]
        if name not in self._layouts or self._layouts[name][0] != layout:
            self._layouts[name] = layout, self._channel(f"/sets/{name}", _set_example(entry))
        return self._layouts[name][1]

    def _channel(self, topic: str, example: Message, schema_name: str | None = None) -> int:
        """Foxglove tells topics and schemas apart by name alone, so a changed schema gets a new topic too."""
        key = topic, json.dumps(_schema(example))
        if key not in self._channels:
            earlier = sum(known == topic for known, _ in self._channels)
            name = f"/layout{earlier + 1}{topic}" if earlier else topic
            schema = self._writer.register_schema(schema_name or f"adaptd{name}", "jsonschema", key[1].encode())
            self._channels[key] = self._writer.register_channel(name, "json", schema)
        return self._channels[key]

    def _add(self, channel: int, seconds: float, content: Message) -> None:
        stamp, data = round(seconds * 1e9), json.dumps(finite(content), separators=(",", ":")).encode()
        self._writer.add_message(channel, log_time=stamp, publish_time=stamp, data=data)
        self.messages += 1
