"""The managing calls as services, in standard types."""

from collections.abc import Callable
from functools import partial
from typing import Any

from rcl_interfaces.msg import Parameter, ParameterType
from rcl_interfaces.srv import SetParametersAtomically
from rclpy.callback_groups import ReentrantCallbackGroup
from rclpy.node import Node
from rclpy.parameter import parameter_value_to_python
from std_srvs.srv import Trigger

import adaptd
from adaptd.client.managing import Managing, Receipt
from adaptd.protocol.errors import listing, quoted
from adaptd_ros.worker import Worker

Arguments = dict[str, Any]
_OPTIONS = {"snapshot": (str, "a string"), "params": (list, "an array of strings"), "immediate": (bool, "a bool")}


class Services:
    def __init__(self, node: Node, managed: Managing, worker: Worker) -> None:
        self._node, self._managed, self._worker = node, managed, worker
        self._group = ReentrantCallbackGroup()  # each request is taken at once, so the worker knows its age
        self._trigger("freeze", managed.freeze)
        self._trigger("resume", managed.resume)
        self._trigger("reset", managed.reset)
        self._trigger("promote", managed.promote)
        self._trigger("keep", managed.keep)
        self._trigger("end_trial", managed.end_trial)
        self._trigger("clear_guard", partial(managed.resume, clear_guard=True))
        self._with_arguments("assign", self._assign)
        self._with_arguments("trial", self._trial)
        self._with_arguments("restore", self._restore)
        self._with_arguments("snapshot", lambda given: managed.snapshot(_options(given, "snapshot")["snapshot"]))
        self._with_arguments("freeze_params", lambda given: managed.freeze(*_options(given, "params")["params"]))
        self._with_arguments("resume_params", lambda given: managed.resume(*_options(given, "params")["params"]))
        self._with_arguments("reset_params", partial(_move_params, managed.reset))
        self._with_arguments("promote_params", partial(_move_params, managed.promote))

    def _assign(self, given: Arguments) -> Receipt:
        immediate = _take_immediate(given)
        return self._managed.assign(given, immediate)

    def _trial(self, given: Arguments) -> Receipt:
        """Tries the given values, or without any a shadow set's candidate."""
        if "for_s" not in given:
            raise adaptd.Invalid('"for_s" is required, as the seconds after which the trial ends')
        for_s, immediate = given.pop("for_s"), _take_immediate(given)
        if given:
            return self._managed.assign(given, immediate, for_s=for_s)
        return self._managed.promote(immediate=immediate, for_s=for_s)

    def _restore(self, given: Arguments) -> Receipt:
        options = _options(given, "snapshot", params=[], immediate=False)
        return self._managed.restore(options["snapshot"], *options["params"], immediate=options["immediate"])

    def _trigger(self, name: str, call: Callable[[], Receipt]) -> None:
        async def serve(_: Trigger.Request, response: Trigger.Response) -> Trigger.Response:
            response.success, response.message = await self._outcome(name, call)
            return response

        self._node.create_service(Trigger, f"~/{name}", serve, callback_group=self._group)

    def _with_arguments(self, name: str, call: Callable[[Arguments], Receipt]) -> None:
        async def serve(request: Any, response: Any) -> Any:
            outcome = await self._outcome(name, lambda: call(_arguments(request.parameters)))
            response.result.successful, response.result.reason = outcome
            return response

        self._node.create_service(SetParametersAtomically, f"~/{name}", serve, callback_group=self._group)

    async def _outcome(self, name: str, call: Callable[[], Receipt]) -> tuple[bool, str]:
        try:
            receipt = await self._worker.run(call)
        except adaptd.AdaptdError as error:
            self._node.get_logger().warning(f"{name} failed: {error}")
            return False, str(error)
        return True, receipt.get("warning") or ""


def _take_immediate(given: Arguments) -> bool:
    """Removes the option "immediate". A parameter of that name stays, since its value is never a bool."""
    return isinstance(given.get("immediate"), bool) and given.pop("immediate")


def _move_params(move: Callable[..., Receipt], given: Arguments) -> Receipt:
    options = _options(given, "params", immediate=False)
    return move(*options["params"], immediate=options["immediate"])


def _arguments(parameters: list[Parameter]) -> Arguments:
    given = {}
    for parameter in parameters:
        if parameter.name in given:
            raise adaptd.Invalid(f"{quoted(parameter.name)} is given twice")
        if not ParameterType.PARAMETER_BOOL <= parameter.value.type <= ParameterType.PARAMETER_STRING_ARRAY:
            raise adaptd.Invalid(f"{quoted(parameter.name)} needs a type, such as 3 (double) or 8 (double array)")
        given[parameter.name] = parameter_value_to_python(parameter.value)
    return given


def _options(given: Arguments, required: str, **optional: Any) -> Arguments:
    for name, value in given.items():
        if name not in (required, *optional):
            raise adaptd.Invalid(f"no argument {quoted(name)}; this service takes {listing([required, *optional])}")
        if not isinstance(value, _OPTIONS[name][0]):
            raise adaptd.Invalid(f"{quoted(name)} must be {_OPTIONS[name][1]}")
    # An empty list of names would stand for the whole set.
    if not given.get(required):
        raise adaptd.Invalid(f"{quoted(required)} is required, as {_OPTIONS[required][1]}")
    return optional | given
