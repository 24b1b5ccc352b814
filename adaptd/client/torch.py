"""A `torch.nn.Module`, or one linear layer, whose weights are a set's values. Nothing else in adaptd imports torch."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from typing_extensions import Self

from adaptd.client.client import Client
from adaptd.client.opened import OpenedSet
from adaptd.client.values import Values
from adaptd.protocol.errors import Invalid, Refused, listing, quoted
from adaptd.protocol.layout import numbers
from adaptd.schema.optimizers import RLS
from adaptd.schema.params import ParamSpec

_WEIGHTS = "weights"


class _Tied(ABC):
    """A module that holds a set's values. For one thread at a time.

    `opened` has the managing calls, and `values` is what the module holds now.
    """

    def __init__(self, opened: OpenedSet, shapes: dict[str, tuple[int, ...]]) -> None:
        self.opened, self.values = opened, opened.latest()
        _check_fit(opened.name, self.values, shapes)
        self._copy_in()

    def load(self) -> Values:
        """Copies the latest values into the module, in place, if they have changed. Never blocks.

        Call it before a forward pass, not between that and `backward()`.
        """
        return self._take(self.opened.latest())

    def _take(self, values: Values) -> Values:
        changed, self.values = values.version != self.values.version, values
        if changed:
            self._copy_in()
        return values

    def _ask(self, call: Callable[..., Values], *arguments: Any) -> Values:
        try:
            return self._take(call(*arguments))
        except Refused:
            self.load()  # or a loop that never calls `load` would go on with outdated weights
            raise

    @abstractmethod
    def _copy_in(self) -> None: ...


class AdaptedModule(_Tied):
    """Ties a module's trainable parameters, by name, to an opened set that learns from their gradients."""

    def __init__(self, opened: OpenedSet, module: torch.nn.Module) -> None:
        self.module, self._parameters = module, _trainable(module)
        self._dtype = _set_dtype(self._parameters)
        super().__init__(opened, {name: tuple(weights.shape) for name, weights in self._parameters.items()})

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

    def push(self, loss: Any = None) -> bool:
        """Sends the gradients that `backward()` left, and clears them. Never blocks; False as for a set's `push`."""
        return self.opened.push(self._take_gradients(), loss, self.values)

    def step(self, loss: Any = None) -> Values:
        """As `push`, but waits and loads the new values, or raises `Refused` or `Unavailable`."""
        return self._ask(self.opened.step, self._take_gradients(), loss, self.values)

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


class AdaptedLayer(_Tied):
    """A `torch.nn.Linear` that is learned by least squares, such as the last layer of a trained network.

    The set has one parameter, `weights`. If the layer has a bias, that is its last column.
    """

    def __init__(self, opened: OpenedSet, linear: torch.nn.Linear) -> None:
        self.linear, self._has_bias = linear, _has_bias(linear)
        self._dtype = _set_dtype(dict(linear.named_parameters()))
        super().__init__(opened, {_WEIGHTS: (linear.out_features, linear.in_features + self._has_bias)})

    @classmethod
    def create(
        cls, client: Client, name: str, linear: torch.nn.Linear, *, min: float, max: float, **settings: Any
    ) -> Self:
        """Makes a set that starts from the layer's weights. Repeating it keeps, and loads, what was learned.

        `settings` are those of the parameter, such as `max_rate`, of `rls`, and of the set, such as `rate_hz`.
        """
        columns = [linear.weight, linear.bias[:, None]] if _has_bias(linear) else [linear.weight]
        dtype = _set_dtype(dict(linear.named_parameters()))
        if taken := [key for key in ("params", "optimizer", "init", "outputs") if key in settings]:
            raise Invalid(
                f"{quoted(taken[0])} comes from the layer; for a set of your own, use AdaptedLayer(opened, linear)"
            )
        param = {key: settings.pop(key) for key in ParamSpec.__pydantic_fields__.keys() & settings.keys()}
        rule = {key: settings.pop(key) for key in RLS.__pydantic_fields__.keys() & settings.keys()}
        spec = {
            "dtype": str(dtype).removeprefix("torch."),
            **settings,
            "optimizer": {**rule, "name": "rls", "outputs": linear.out_features},
            "params": {_WEIGHTS: {**param, "init": _as_array(torch.hstack(columns), dtype), "min": min, "max": max}},
        }
        return cls(client.create(name, spec), linear)

    def observe(self, features: Any, targets: Any, weights: Any = None) -> bool:
        """Says that the layer should turn `features` into `targets`: one sample, or a batch of them. Never blocks."""
        return self.opened.observe(*self._sample(features, targets, weights))

    def fit(self, features: Any, targets: Any, weights: Any = None) -> Values:
        """As `observe`, but waits and loads the new values, or raises `Refused` or `Unavailable`."""
        return self._ask(self.opened.fit, *self._sample(features, targets, weights))

    def _sample(self, *arguments: Any) -> tuple[Any, Any, Any]:
        features, targets, weights = (
            _as_array(each, self._dtype) if isinstance(each, torch.Tensor) else each for each in arguments
        )
        features, count = numbers(features, "the features"), self.linear.in_features
        if features.shape[-1:] != (count,) or features.ndim > 2:
            raise Invalid(
                f"the features need shape ({count},) or (samples, {count}), not {features.shape}", "wrong_size"
            )
        if self._has_bias:
            given, features = features, np.empty((*features.shape[:-1], count + 1), self.values.values.dtype)
            features[..., :count], features[..., count] = given, 1.0
        return features, targets, weights

    def _copy_in(self) -> None:
        weights = torch.from_numpy(self.values[_WEIGHTS].copy())
        with torch.no_grad():
            self.linear.weight.copy_(weights[:, : self.linear.in_features])
            if self._has_bias:
                self.linear.bias.copy_(weights[:, -1])


def _has_bias(layer: torch.nn.Linear) -> bool:
    if not isinstance(layer, torch.nn.Linear) or torch.nn.parameter.is_lazy(layer.weight):
        raise Invalid(f"AdaptedLayer needs a torch.nn.Linear whose size is known, not {type(layer).__name__}")
    return layer.bias is not None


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


def _check_fit(set_name: str, values: Values, shapes: dict[str, tuple[int, ...]]) -> None:
    misfit = f"set {quoted(set_name)} does not fit the module"
    if lacking := [name for name in shapes if name not in values]:
        raise Invalid(f"{misfit}: it lacks {listing(lacking, 5)}")
    if extra := [name for name in values if name not in shapes]:
        raise Invalid(f"{misfit}: the module does not train {listing(extra, 5)}")
    for name, wanted in shapes.items():
        if (shape := np.shape(values[name])) != wanted:
            raise Invalid(f"{misfit}: {quoted(name)} has shape {shape}, not {wanted}")
