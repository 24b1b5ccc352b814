"""Telemetry as PlotJuggler's ZeroMQ source reads it: a topic, then a msgpack map of numbers."""

from typing import Any

import msgpack
import zmq
from typing_extensions import Self

from adaptd.client.telemetry import Message
from adaptd.display.finite import finite
from adaptd.monitor.wording import ACTIVITIES
from adaptd.protocol.endpoints import Endpoint, Port
from adaptd.protocol.errors import AdaptdError
from adaptd.protocol.frames import MODE_NAMES
from adaptd.protocol.limits import MAX_SETS, SUBSCRIPTION_BYTES
from adaptd.protocol.sockets import new_socket


def _numbers(table: dict[str, Any], *without: str) -> dict[str, Any]:
    return {key: value for key, value in table.items() if key not in without and not isinstance(value, str)}


def plottable(entry: Message) -> dict[str, Any]:
    """PlotJuggler ignores text, so the mode, the activity and the diagnoses become numbers."""
    return finite(
        {
            **_numbers(entry, "time", "diagnosis", "unidentified"),
            "timestamp": entry["time"],
            "mode": {mode: entry["mode"] == mode for mode in MODE_NAMES},
            "activity": {word: entry["activity"] == word for word in ACTIVITIES},
            "diagnoses": len(entry["diagnosis"]),
            "lateness": _numbers(entry["lateness"], "buckets"),
            "trial": entry["trial"] and _numbers(entry["trial"], "id"),
            "guard": entry["guard"] and _numbers(entry["guard"]),
            "params": {name: _numbers(state, "shape") for name, state in entry["params"].items()},
        }
    )


class Relay:
    """A context manager. `address` is where it listens; port 0 picks a free one."""

    def __init__(self, host: str, port: int) -> None:
        bracketed = f"[{host}]" if ":" in host and not host.startswith("[") else host
        place = Endpoint.parse(f"tcp://{bracketed}:{port}")
        self.is_local = place.is_local
        self._context = zmq.Context()
        self._socket = new_socket(
            self._context, zmq.PUB, place, sndhwm=MAX_SETS, maxmsgsize=SUBSCRIPTION_BYTES, zap_domain=b"relay"
        )
        try:
            self._socket.bind(place.address(Port.CONTROL))
        except zmq.ZMQError as error:
            self._context.destroy()
            why = zmq.strerror(error.errno or 0)
            raise AdaptdError(f"the relay cannot listen at {place}: {why}; choose another --host or --port") from None
        self.address = self._socket.getsockopt_string(zmq.LAST_ENDPOINT)

    def send(self, message: Message) -> None:
        for name, entry in message["sets"].items():
            self._socket.send_multipart([name.encode(), msgpack.packb(plottable(entry))])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._context.destroy()
