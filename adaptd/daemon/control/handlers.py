"""How a request is declared: by one method, whose name is the "op" and whose annotation is the body's model."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

from adaptd.daemon.control.replies import Answer
from adaptd.protocol.keys import Role
from adaptd.schema.checked import Checked

_Method = TypeVar("_Method", bound=Callable[..., Any])


class Caller(NamedTuple):
    """Who sent a request, and what they asked for beside its body."""

    name: str
    role: Role
    key: str = ""  # public
    op: str = ""
    wants_frame: bool = True  # the new values, in the reply to a command
    takes_sections: bool = False  # in the values frames that it is given


class RequestType(NamedTuple):
    body: type[Checked]
    least_role: Role
    handler: Callable[[Any, Caller], Answer]


def handles(least_role: Role) -> Callable[[_Method], _Method]:
    """Marks a method `(self, request: Body, caller: Caller)` as a request that keys from this role up may send."""

    def mark(method: _Method) -> _Method:
        method.__dict__["least_role"] = least_role
        return method

    return mark


def request_types(*owners: object) -> dict[str, RequestType]:
    """The marked methods of `owners`, by op."""
    return {
        op: RequestType(inspect.get_annotations(method)["request"], method.least_role, getattr(owner, op))
        for owner in owners
        for op, method in vars(type(owner)).items()
        if hasattr(method, "least_role")
    }
