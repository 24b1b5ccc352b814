"""A `torch.nn.Module` whose weights are a set's values. Nothing else in adaptd imports torch."""

import math
from typing import Any

import numpy as np
import torch
from typing_extensions import Self

from adaptd.client.client import Client
from adaptd.client.opened import OpenedSet
from adaptd.client.values import Values
from adaptd.protocol.errors import Invalid, Refused, listing, quoted


class AdaptedModule:
    """Ties a module's trainable parameters, by name, to an opened set, and loads the set's values into them.

    For one thread at a time. `opened` has the managing calls, and `values` is what the module holds now.
    """

    def __init__(self, opened: OpenedSet, module: torch.nn.Module) -> None:
        self.opened, self.module = opened, module
        self._parameters = _trainable(module)
        self.values = opened.latest()
        _check_fit(opened.name, self.values, self._parameters)
        self._dtype = _set_dtype(self._parameters)
        self._copy_in()

    @classmethod
    def create(
        cls,
        client: Client,
        name: str,
        module: torch.nn.Module,
        *,
        min: float,
        max: float,
        scale: float = 1.0,
        max_rate: float = math.inf,
        **settings: Any,
    ) -> Self:
        """Makes a set that starts from the module's weights. Repeating it keeps, and loads, what was learned.

        The four limits apply to every weight. `settings` are the set's: `rate_hz`, `optimizer` and any others.
        """
        parameters = _trainable(module)
        dtype, limits = _set_dtype(parameters), {"min": min, "max": max, "scale": scale, "max_rate": max_rate}
        params = {key: {"init": _as_array(weights, dtype), **limits} for key, weights in parameters.items()}
        if "params" in settings:
            raise Invalid('"params" come from the module; for limits of your own, use AdaptedModule(opened, module)')
        spec = {"dtype": str(dtype).removeprefix("torch."), **settings, "params": params}
        return cls(client.create(name, spec), module)

    def load(self) -> Values:
        """Copies the latest values into the module, in place, if they have changed. Never blocks.

        Call it before a forward pass, not between that and `backward()`.
        """
        return self._take(self.opened.latest())

    def push(self, loss: Any = None) -> bool:
        """Sends the gradients that `backward()` left, and clears them. Never blocks; False as for a set's `push`."""
        return self.opened.push(self._take_gradients(), loss, self.values)

    def step(self, loss: Any = None) -> Values:
        """As `push`, but waits and loads the new values, or raises `Refused` or `Unavailable`."""
        gradients = self._take_gradients()
        try:
            return self._take(self.opened.step(gradients, loss, self.values))
        except Refused:
            self.load()  # or a loop that only steps would go on sending gradients of outdated weights
            raise

    def _take(self, values: Values) -> Values:
        changed, self.values = values.version != self.values.version, values
        if changed:
            self._copy_in()
        return values

    def _copy_in(self) -> None:
        with torch.no_grad():
            for name, weights in self._parameters.items():
                weights.copy_(torch.tensor(self.values[name]))

    def _take_gradients(self) -> dict[str, np.ndarray]:
        if all(weights.grad is None for weights in self._parameters.values()):
            raise Invalid(f"the module has no gradients for set {quoted(self.opened.name)}; call backward() first")
        gradients = {}
        for name, weights in self._parameters.items():
            gradient = torch.zeros_like(weights) if weights.grad is None else weights.grad.to_dense()
            gradients[name], weights.grad = _as_array(gradient, self._dtype), None
        return gradients


def _trainable(module: torch.nn.Module) -> dict[str, torch.nn.Parameter]:
    parameters = {name: weights for name, weights in module.named_parameters() if weights.requires_grad}
    for name, weights in parameters.items():
        if torch.nn.parameter.is_lazy(weights):
            raise Invalid(f"parameter {quoted(name)} has no shape yet; run the module once first")
        if weights.is_complex():
            raise Invalid(f"parameter {quoted(name)} is complex; a set holds real numbers")
    if not parameters:
        raise Invalid("the module has no parameter with requires_grad, so there is nothing to learn")
    return parameters


def _set_dtype(parameters: dict[str, torch.nn.Parameter]) -> torch.dtype:
    """Half-precision weights are learned in float32, where small steps do not round away."""
    return torch.float64 if any(weights.dtype == torch.float64 for weights in parameters.values()) else torch.float32


def _as_array(tensor: torch.Tensor, dtype: torch.dtype) -> np.ndarray:
    return tensor.detach().to("cpu", dtype).numpy()


def _check_fit(set_name: str, values: Values, parameters: dict[str, torch.nn.Parameter]) -> None:
    misfit = f"set {quoted(set_name)} does not fit the module"
    if lacking := [name for name in parameters if name not in values]:
        raise Invalid(f"{misfit}: it lacks {listing(lacking, 5)}")
    if extra := [name for name in values if name not in parameters]:
        raise Invalid(f"{misfit}: the module does not train {listing(extra, 5)}")
    for name, weights in parameters.items():
        if (shape := np.shape(values[name])) != tuple(weights.shape):
            raise Invalid(f"{misfit}: {quoted(name)} has shape {shape}, not {tuple(weights.shape)}")
