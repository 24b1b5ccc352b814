"""An opened set's calls for use outside the control loop. They block, and any thread may make them."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Mapping
from typing import Any

from adaptd.client.values import BY_NAME, Values
from adaptd.protocol.errors import quoted

log = logging.getLogger("adaptd")

# What a command returns: "saved" says whether it is on disk, and "warning" why not.
Receipt = dict[str, Any]


def receipt(op: str, name: str, reply: dict[str, Any]) -> Receipt:
    if reply.get("warning"):
        log.warning("%s of set %s took effect, but %s", op, quoted(name), reply["warning"])
    return reply


def _if_given(uncertainty: Mapping[str, Any] | None) -> dict[str, Any]:
    return {"uncertainty": uncertainty} if uncertainty else {}


class Managing(ABC):
    """Where a call takes parameter names, none means the whole set. `freeze` and `resume` also take "name[1]"."""

    name: str

    @abstractmethod
    def _request(self, op: str, **body: Any) -> dict[str, Any]: ...

    @abstractmethod
    def _by_name(self, values: Any) -> Any:
        """Flat `values` as a mapping, where this side knows their order better than the daemon."""

    def _heard(self, frame: bytes, moved: bool) -> None:  # noqa: B027
        """A command's reply has brought the values that it left."""

    def _command(self, op: str, moves: bool = False, **body: Any) -> Receipt:
        reply = self._request(op, **body)
        if frame := reply.pop("frame", None):
            self._heard(frame, moves)
        return receipt(op, self.name, reply)

    def status(self, full: bool = False) -> dict[str, Any]:
        """Counters, settings and each parameter's state. Large parameters are summarised unless `full`."""
        return self._request("status", full=full)

    def spec(self) -> dict[str, Any]:
        """The set's settings as they are now, in the form that `create` takes."""
        return self._request("spec")["spec"]

    def freeze(self, *params: str) -> Receipt:
        """Stops learning. Publishing goes on."""
        return self._command("freeze", params=params)

    def resume(self, *params: str, clear_guard: bool = False) -> Receipt:
        return self._command("resume", params=params, clear_guard=clear_guard)

    def assign(self, values: Any, immediate: bool = False, uncertainty: Mapping[str, Any] | None = None) -> Receipt:
        """Sets some parameters from a mapping, or all from a flat array. `immediate` skips `max_rate`.

        They are as sure as their `std` setting says, or as `uncertainty`: {"std": by name, "correlation": a matrix}.
        """
        named = dict(values) if isinstance(values, BY_NAME) else self._by_name(values)
        return self._command("assign", True, values=named, immediate=immediate, **_if_given(uncertainty))

    def reset(self, *params: str, immediate: bool = False) -> Receipt:
        """Goes back to `init`, with fresh moments."""
        return self._command("reset", True, params=params, immediate=immediate)

    def configure(self, /, **changes: Any) -> Receipt:
        """Changes settings: `lr=1e-3`, `clip_norm=None`, `params={"mass": {"max_rate": 2.0}}`."""
        return self._command("configure", changes=changes)

    def snapshot(
        self, name: str, values: Mapping[str, Any] | Values | None = None, uncertainty: Mapping[str, Any] | None = None
    ) -> Receipt:
        """Keeps the present values, or the given ones, under `name`, with how sure they are."""
        named = dict(values) if isinstance(values, Values) else values
        return self._command("snapshot", name=name, values=named, **_if_given(uncertainty))

    def restore(self, name: str, *params: str, immediate: bool = False) -> Receipt:
        return self._command("restore", True, name=name, params=params, immediate=immediate)

    def rollback(self, ago: float, *params: str, immediate: bool = False) -> Receipt:
        """Goes back to the automatic save that was the newest `ago` seconds ago."""
        return self._command("rollback", True, ago=ago, params=params, immediate=immediate)

    def snapshots(self) -> list[dict[str, Any]]:
        return self._request("snapshots")["snapshots"]

    def delete_snapshot(self, name: str) -> Receipt:
        return self._command("delete_snapshot", name=name)

    def diff(self, name: str, other: str | None = None) -> dict[str, Any]:
        """By parameter, how snapshot `other`, or else the present, differs from snapshot `name`."""
        return self._request("diff", name=name, other=other)["params"]

    def history(self, limit: int = 50) -> list[dict[str, Any]]:
        """Who changed what, oldest first."""
        return self._request("history", limit=limit)["history"]
