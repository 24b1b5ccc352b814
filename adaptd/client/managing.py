"""An opened set's calls for use outside the control loop. They block, and any thread may make them."""

import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from typing import Annotated, Any, TypeVar

from adaptd.client.trial import Trial
from adaptd.client.values import BY_NAME, Values
from adaptd.protocol.errors import Invalid, quoted

log = logging.getLogger("adaptd")

# What a command returns: "saved" says whether it is on disk, and "warning" why not.
Receipt = dict[str, Any]
_Method = TypeVar("_Method", bound=Callable[..., Receipt])


def on_command_line(confirmation: str) -> Callable[[_Method], _Method]:
    """Makes a method of `Managing` a command of `adaptd` too, which prints `confirmation` with its subject in `{}`.

    Its docstring is the help. Its keywords become options, whose help is the text in their `Annotated`.
    """

    def mark(method: _Method) -> _Method:
        method.__dict__["confirmation"] = confirmation
        return method

    return mark


def receipt(op: str, name: str, reply: dict[str, Any]) -> Receipt:
    if reply.get("warning"):
        log.warning("%s of set %s took effect, but %s", op, quoted(name), reply["warning"])
    return reply


def _if_given(**options: Any) -> dict[str, Any]:
    return {key: value for key, value in options.items() if value is not None}


class Managing(ABC):
    """Where a call takes parameter names, none means the whole set. `freeze` and `resume` also take "name[1]".

    `for_s` makes a move a trial, as `trial` does, and the receipt then has its id under "trial".
    """

    name: str
    _wants_frames = True  # the new values, in the reply to each command

    @abstractmethod
    def _request(self, op: str, **body: Any) -> dict[str, Any]: ...

    @abstractmethod
    def _by_name(self, values: Any) -> Any:
        """Flat `values` by name, if this handle has an order of its own, which may differ from the daemon's."""

    def _heard(self, frame: bytes, moved: bool) -> None:  # noqa: B027
        """Called with the values just after a command, and whether it was one that moves them."""

    def _command(self, op: str, moves: bool = False, **body: Any) -> Receipt:
        if not self._wants_frames and (moves or op == "trial"):
            body["frame"] = False
        reply = self._request(op, **body)
        if frame := reply.pop("frame", None):
            self._heard(frame, moves)
        return receipt(op, self.name, reply)

    def _move(self, op: str, immediate: bool, for_s: float | None, **body: Any) -> Receipt:
        return self._command(op, True, immediate=immediate, **_if_given(for_s=for_s), **body)

    def status(self, full: bool = False) -> dict[str, Any]:
        """Counters, settings and each parameter's state. Large parameters are summarised unless `full`."""
        return self._request("status", full=full)

    def spec(self) -> dict[str, Any]:
        """The set's settings as they are now, in the form that `create` takes."""
        return self._request("spec")["spec"]

    def freeze(self, *params: str) -> Receipt:
        """Stops learning. Publishing goes on."""
        return self._command("freeze", params=params)

    @on_command_line("resumed {}")
    def resume(
        self, *params: str, clear_guard: Annotated[bool, "Resume even if the guard has tripped."] = False
    ) -> Receipt:
        """Learn again after a freeze."""
        return self._command("resume", params=params, clear_guard=clear_guard)

    def assign(
        self,
        values: Any,
        immediate: bool = False,
        uncertainty: Mapping[str, Any] | None = None,
        *,
        for_s: float | None = None,
    ) -> Receipt:
        """Sets some parameters from a mapping, or all from a flat array. `immediate` skips `max_rate`.

        They are as sure as their `std` setting says, or as `uncertainty`: {"std": by name, "correlation": a matrix}.
        """
        named = dict(values) if isinstance(values, BY_NAME) else self._by_name(values)
        return self._move("assign", immediate, for_s, values=named, **_if_given(uncertainty=uncertainty or None))

    def trial(
        self,
        values: Any = None,
        for_s: float = 10.0,
        immediate: bool = False,
        uncertainty: Mapping[str, Any] | None = None,
    ) -> Trial:
        """As `assign`, but learning pauses, and the daemon goes back after `for_s` seconds unless they are kept.

        Without `values` it tries a shadow set's candidate, as `promote` would publish it.
        """
        if for_s is None:
            raise Invalid("a trial needs for_s, the seconds after which it ends")
        if values is None:
            return Trial(self._command, self.promote(immediate=immediate, for_s=for_s)["trial"])
        return Trial(self._command, self.assign(values, immediate, uncertainty, for_s=for_s)["trial"])

    @on_command_line("kept the values on trial in {}")
    def keep(self) -> Receipt:
        """Keep the values that are on trial, whoever began it."""
        return self._command("keep", True)

    def end_trial(self) -> Receipt:
        """Goes back from the values on trial now, whoever began it."""
        return self._command("end_trial", True)

    @on_command_line("promoted {}")
    def promote(self, *params: str, immediate: bool = False, for_s: float | None = None) -> Receipt:
        """Publish what a shadow set has learned, once."""
        return self._move("promote", immediate, for_s, params=params)

    @on_command_line("reset {}")
    def reset(self, *params: str, immediate: bool = False, for_s: float | None = None) -> Receipt:
        """Go back to the init values, and forget what was learned."""
        return self._move("reset", immediate, for_s, params=params)

    def configure(self, /, **changes: Any) -> Receipt:
        """Changes settings: `lr=1e-3`, `clip_norm=None`, `params={"mass": {"max_rate": 2.0}}`."""
        return self._command("configure", "shadow" in changes, changes=changes)

    def snapshot(
        self, name: str, values: Mapping[str, Any] | Values | None = None, uncertainty: Mapping[str, Any] | None = None
    ) -> Receipt:
        """Keeps the present values, or the given ones, under `name`, with how sure they are."""
        named = dict(values) if isinstance(values, Values) else values
        return self._command("snapshot", name=name, values=named, **_if_given(uncertainty=uncertainty or None))

    def restore(self, name: str, *params: str, immediate: bool = False, for_s: float | None = None) -> Receipt:
        return self._move("restore", immediate, for_s, name=name, params=params)

    def rollback(self, ago: float, *params: str, immediate: bool = False, for_s: float | None = None) -> Receipt:
        """Goes back to the automatic save that was the newest `ago` seconds ago."""
        return self._move("rollback", immediate, for_s, ago=ago, params=params)

    def snapshots(self) -> list[dict[str, Any]]:
        return self._request("snapshots")["snapshots"]

    def delete_snapshot(self, name: str) -> Receipt:
        return self._command("delete_snapshot", name=name)

    def diff(self, name: str, other: str | None = None) -> dict[str, Any]:
        """By parameter, how snapshot `other`, or else the present, differs from snapshot `name`."""
        return self._request("diff", name=name, other=other)["params"]

    def history(self, limit: int = 50) -> list[dict[str, Any]]:
        """Who changed what, and the changes of the machine that were noticed, oldest first."""
        return self._request("history", limit=limit)["history"]

    def saves(self, *params: str) -> dict[str, list[dict[str, Any]]]:
        """By parameter, its "time", flat "value" and "std" in each automatic save, oldest first."""
        return self._request("snapshots", saves_of=params)["saves"]
