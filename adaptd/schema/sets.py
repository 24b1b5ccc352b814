"""The settings of a parameter set."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import BeforeValidator, Field, model_validator
from typing_extensions import Self

from adaptd.protocol.errors import quoted
from adaptd.protocol.layout import Layout
from adaptd.protocol.limits import MAX_FEATURES, MAX_PARAMS
from adaptd.schema.checked import (
    Checked,
    Finite,
    Name,
    NotNegative,
    Positive,
    PositiveCount,
    PositiveOrInfinite,
    distinct_names,
    folded,
)
from adaptd.schema.optimizers import OPTIMIZER_KEYS, Adam, AnyOptimizer, AnySchedule, ScheduleSpec
from adaptd.schema.params import ParamSpec, largest_value, require, resolution


class GuardSpec(Checked):
    max_loss: Finite | None = None
    ratio: Annotated[Finite, Field(gt=1)] | None = None
    smooth_s: NotNegative = 1.0
    for_s: NotNegative = 1.0

    @model_validator(mode="after")
    def _says_what_is_worse(self) -> Self:
        if self.max_loss is None and self.ratio is None:
            raise ValueError('needs "max_loss", "ratio" or both')
        return self


def _countable(params: Any) -> Any:
    if isinstance(params, Mapping) and not 0 < len(params) <= MAX_PARAMS:
        raise ValueError(f"a set has 1 to {MAX_PARAMS:,} named parameters, not {len(params):,}")
    return distinct_names(params)


class SetSpec(Checked):
    rate_hz: Annotated[Finite, Field(ge=0.1, le=10_000)]
    optimizer: AnyOptimizer = Adam(name="adam")
    params: Annotated[dict[Name, ParamSpec], BeforeValidator(_countable)]
    dtype: Annotated[Literal["float64", "float32"], BeforeValidator(folded)] = "float64"
    batch: PositiveCount = 1
    schedule: AnySchedule = ScheduleSpec()
    clip_norm: Positive | None = None
    dead_zone: NotNegative = 0.0
    leak: NotNegative = 0.0
    max_age: PositiveOrInfinite | None = None
    clock: Annotated[Literal["wall", "steps"], BeforeValidator(folded)] = "wall"
    guard: GuardSpec | None = None
    screen: bool = True
    disturbance_s: Annotated[Finite, Field(ge=0, le=1e6)] = 1.0
    shadow: bool = False
    persist: bool = True

    @cached_property
    def layout(self) -> Layout:
        return Layout((name, param.dimensions, param.unit) for name, param in self.params.items())

    @property
    def numpy_dtype(self) -> np.dtype:
        return np.dtype(self.dtype)

    @property
    def is_layer(self) -> bool:
        """Whether it is one matrix, whose rows are each fitted to a target of their own on the same regressor."""
        return getattr(self.optimizer, "outputs", None) is not None

    @property
    def targets(self) -> int:
        """How many targets go with one regressor."""
        return getattr(self.optimizer, "outputs", None) or 1

    @property
    def features(self) -> int:
        """The length of a regressor."""
        return self.layout.size // self.targets

    @property
    def is_large(self) -> bool:
        return self.layout.size > self.optimizer.most_small_elements

    @property
    def age_limit(self) -> float:
        """`max_age` as it applies, in seconds."""
        if self.clock == "steps":
            return math.inf
        return max(1.0, 3 / self.rate_hz) if self.max_age is None else self.max_age

    @cached_property
    def rate_limited(self) -> dict[str, ParamSpec]:
        return {name: param for name, param in self.params.items() if np.isfinite(param.max_rate).any()}

    @property
    def has_separate_output(self) -> bool:
        """Whether what it publishes can differ from what it has learned."""
        return self.shadow or bool(self.rate_limited)

    def table(self) -> dict[str, Any]:
        """The spec as `check` takes it, with every default written out."""
        return self.model_dump()

    @classmethod
    def _advice_on_unknown(cls, key: Any) -> str:
        if key in OPTIMIZER_KEYS:
            return f"it belongs to the optimizer, as in optimizer = {{ name = ..., {key} = ... }}"
        return super()._advice_on_unknown(key)

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        size, rule, most = self.layout.size, self.optimizer.name, self.optimizer.most_elements
        if self.is_layer:
            self._check_layer()
        elif size > most:
            raise ValueError(f"{size:,} elements are past the limit of {most:,} for a set with {rule}")
        if not self.optimizer.takes_gradients and self.batch > 1:
            raise ValueError(f"batch does not apply to {rule}; pass several rows to one observe() instead")
        for name, param in self.params.items():
            try:
                self._check_representable(name, param)
            except ValueError as error:
                raise ValueError(f"parameter {quoted(name)}: {error}") from None
        return self

    def _check_layer(self) -> None:
        weights, *others = self.params.values()
        if others or weights.dimensions[:-1] != (self.targets,):
            found = f"{len(self.params)} parameters" if others else f"shape {list(weights.dimensions)}"
            raise ValueError(f"with outputs, a set is one parameter of shape [{self.targets}, features], not {found}")
        if self.features > MAX_FEATURES:
            raise ValueError(f"{self.features:,} features are past the limit of {MAX_FEATURES}")
        if weights.log:
            raise ValueError("log does not apply with outputs")
        for key in ("std", "drift"):
            if np.ndim(given := weights.flat(key)) and np.ptp(given.reshape(self.targets, -1), axis=0).any():
                raise ValueError(f"outputs share their covariance, so {key} must be the same in every row")

    def _check_representable(self, name: str, param: ParamSpec) -> None:
        init = param.flat("init")
        require(abs(init) <= largest_value(self.numpy_dtype), "init {} is too large for dtype", init)
        if name in self.rate_limited:
            max_rate, slowest = param.flat("max_rate"), resolution(param, self.numpy_dtype) * self.rate_hz
            complaint = f"max_rate {{}} is too small for {self.dtype} at this rate_hz; it needs {{:.3g}} or more"
            require(max_rate >= slowest, complaint, max_rate, slowest)
