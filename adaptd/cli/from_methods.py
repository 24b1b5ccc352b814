"""Makes a command of each method that the client marks with `on_command_line`."""

import inspect
from collections.abc import Callable
from inspect import Parameter
from typing import Annotated, Any, get_args, get_origin

import typer

from adaptd.cli.application import app, connected
from adaptd.cli.durations import trial_seconds
from adaptd.cli.options import AsJson, Endpoint, Immediate, KeyFile, Params, SetName, TrialTime
from adaptd.cli.output import confirm, subject, trial_note

_USUAL = {"params": Params, "immediate": Immediate, "for_s": TrialTime}


def add_marked_commands(owner: type, panel: str) -> None:
    for name, method in vars(owner).items():
        if hasattr(method, "confirmation"):
            app.command(name.replace("_", "-"), help=inspect.getdoc(method), rich_help_panel=panel)(_command(method))


def _command(method: Any) -> Callable[..., None]:
    def run(
        name: SetName, *, as_json: AsJson = False, endpoint: Endpoint = None, key: KeyFile = None, **options: Any
    ) -> None:
        params = options.pop("params", None)
        if "for_s" in options:
            options["for_s"] = trial_seconds(options["for_s"])
        with connected(endpoint, key) as client:
            done = method(client.manage(name), *params or (), **options)
        line = method.confirmation.format(subject(name, params))
        confirm(done, line + trial_note(name, options.get("for_s")), as_json)

    # Typer reads a command's arguments from its signature, so the method's take the place of `**options` there.
    set_name, *common, _ = inspect.signature(run).parameters.values()
    _, *own = inspect.signature(method).parameters.values()
    run.__dict__["__signature__"] = inspect.Signature([set_name, *map(_for_typer, own), *common])
    return run


def _for_typer(parameter: Parameter) -> Parameter:
    name, annotation = parameter.name, _USUAL.get(parameter.name)
    if annotation is None:
        if get_origin(parameter.annotation) is not Annotated:
            raise TypeError(f'with @on_command_line, write the argument as {name}: Annotated[its type, "its help"]')
        kind, help_text = get_args(parameter.annotation)
        annotation = Annotated[kind, typer.Option(f"--{name.replace('_', '-')}", help=help_text)]
    default = None if parameter.kind == Parameter.VAR_POSITIONAL else parameter.default
    return Parameter(name, Parameter.KEYWORD_ONLY, default=default, annotation=annotation)
