"""What the config declares of each parameter and element, as the arrays that compiled code reads."""

from typing import Any

import numpy as np

from adaptd.optim.envelope.limits import bounds, has_setting_arrays, is_uniform
from adaptd.schema.sets import SetSpec

Where = slice | np.ndarray


class Declared:
    """Fills the arrays of settings in `scratch`: bounds, scales, rates and priors."""

    def __init__(self, spec: SetSpec, scratch: dict[str, np.ndarray]) -> None:
        self.spec, self.dtype, self._scratch, self.params = spec, spec.numpy_dtype, scratch, scratch["params"]
        self.bounds = [bounds(param, self.dtype) for param in spec.params.values()]
        self._is_uniform = is_uniform(spec)
        self._write_settings()

    @property
    def priors(self) -> np.ndarray:
        return self._scratch["priors"]

    def initial_values(self) -> np.ndarray:
        values = np.empty(self.spec.layout.size, self.dtype)
        for field, param in zip(self.spec.layout.fields.values(), self.spec.params.values(), strict=True):
            values[field.start : field.stop] = param.flat("init")
        return self.inside(values)

    def inside(self, values: np.ndarray) -> np.ndarray:
        """Brings flat `values` inside the bounds, in place."""
        for field, (low, high) in zip(self.spec.layout.fields.values(), self.bounds, strict=True):
            part = values[field.start : field.stop]
            np.minimum(np.maximum(part, low, out=part), high, out=part)
        return values

    def spread(self, by_param: np.ndarray, where: Where = slice(None)) -> np.ndarray:
        """Gives each element its parameter's entry. Where all are equal, that takes no memory."""
        indices: Any = range(self.spec.layout.size)[where] if isinstance(where, slice) else where
        if np.all(by_param == by_param[0]):
            return np.broadcast_to(by_param[0], len(indices))
        indices = np.arange(indices.start, indices.stop, indices.step) if isinstance(where, slice) else indices
        return by_param[np.searchsorted(self.params["stop"], indices, "right")]

    def scales(self, where: Where = slice(None)) -> np.ndarray:
        if self._is_uniform:
            return self.spread(self.params["scale"], where)
        return self._scratch["scale"][where].astype(float)

    def slopes(self, values: np.ndarray, where: Where = slice(None)) -> Any:
        """How much each element changes for a unit of what is learned: 1, or with `log` its value."""
        return np.where(self.spread(self.params["log"], where), values[where], 1.0) if self.params["log"].any() else 1.0

    def _write_settings(self) -> None:
        spec, arrays, init = self.spec, self._scratch, self.initial_values()
        is_flat, has_arrays = self._is_uniform, has_setting_arrays(spec)
        if spec.shadow:
            arrays["unlimited_rate"][:] = np.inf
        for index, (field, param) in enumerate(zip(spec.layout.fields.values(), spec.params.values(), strict=True)):
            (low, high), here = self.bounds[index], slice(field.start, field.stop)
            dead_zone = spec.dead_zone if param.dead_zone is None else param.dead_zone
            shared = {"low": low, "high": high, "init": init[here]}
            with np.errstate(over="ignore"):  # a rate beyond float32 is no limit
                uniform = (low, high, *map(self.dtype.type, (param.scale, param.max_rate))) if is_flat else (0,) * 4
                self.params[index] = (field.start, field.stop, *uniform, dead_zone, param.log)
                if has_arrays:
                    for name, value in {**shared, **{key: param.flat(key) for key in ("scale", "max_rate")}}.items():
                        arrays[name][here] = value
            if "priors" in arrays:
                derived = {
                    **shared,
                    "std": param.prior_std(spec.screen),
                    "span": param.span,
                    "drift": -1.0 if param.drift is None else param.flat("drift"),
                    "tolerance": param.span / 20 if param.tolerance is None else param.flat("tolerance"),
                }
                for name in self.priors.dtype.names or ():  # any other field is the parameter's setting of that name
                    self.priors[name][here] = derived[name] if name in derived else param.flat(name)
        for name in ("std", "span", "drift") if spec.is_layer else ():  # its targets share one covariance
            by_target = self.priors[name].reshape(spec.targets, -1)
            by_target[:] = by_target.max(axis=0)
