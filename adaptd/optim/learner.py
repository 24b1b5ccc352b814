"""Builds a learner from a spec. Python owns all of its memory, and compiled code only borrows it."""

import math
from collections.abc import Collection
from typing import Any

import numpy as np

from adaptd.native.memory import address_of, zeroed
from adaptd.optim import schedules
from adaptd.optim.kernels import KERNELS_BY_DTYPE
from adaptd.optim.least_squares import workspace_floats
from adaptd.optim.records import LEARNER, ORDER, PARAM, Family, Verb
from adaptd.optim.rules import RULES
from adaptd.optim.state import State, StateLayout
from adaptd.optim.triangular import PRIOR
from adaptd.protocol.params import ParamSpec, largest_value, resolution
from adaptd.protocol.sets import SetSpec

_NORM_LIMITS = {"float32": 1e15, "float64": 1e150}  # a scaled gradient's square must stay finite
_FAMILIES = {"nlms": Family.NLMS, "rls": Family.RLS}
_SETTING_ARRAYS = ("low", "high", "scale", "max_rate", "init")


def is_plain(spec: SetSpec) -> bool:
    settings = (getattr(param, key) for param in spec.params.values() for key in ("min", "max", "scale"))
    return not spec.rate_limited and not spec.leak and all(isinstance(value, float) for value in settings)


def memory_needed(spec: SetSpec) -> int:
    """Bytes, about, for a learner and its spec."""
    arrays = 1 + (0 if is_plain(spec) else len(_SETTING_ARRAYS))
    declared = sum(np.size(value) * 8 for param in spec.params.values() for _, value in param if value is not None)
    return StateLayout(spec).total_bytes + arrays * spec.layout.size * spec.numpy_dtype.itemsize + declared


def bounds(param: ParamSpec, dtype: np.dtype) -> tuple[Any, Any]:
    """The bounds in `dtype`, rounded inwards, so that no value lies outside the declared ones."""
    largest = largest_value(dtype)
    if isinstance(param.min, float) and isinstance(param.max, float) and dtype.itemsize == 8:
        return max(param.min, -largest), min(param.max, largest)
    low, high = (np.clip(np.asarray(param.flat(key), float), -largest, largest) for key in ("min", "max"))
    near_low, near_high = low.astype(dtype), high.astype(dtype)
    inner_low = np.where(near_low < low, np.nextafter(near_low, dtype.type(np.inf)), near_low)
    inner_high = np.where(near_high > high, np.nextafter(near_high, dtype.type(-np.inf)), near_high)
    # A range with no float in it keeps its nearest one.
    empty = inner_low > inner_high
    return np.where(empty, near_low, inner_low), np.where(empty, near_low, inner_high)


class Order:
    """An ORDER record, with the arrays that it points to."""

    def __init__(self, verb: Verb, arrays: dict[str, np.ndarray], **fields: int) -> None:
        self._record, self._arrays = np.zeros(1, ORDER), arrays
        for key, value in {"verb": verb, **fields, **{k: address_of(a) for k, a in arrays.items()}}.items():
            self._record[key] = value
        self.address = address_of(self._record)


class Learner:
    """A set's settings and state, at `init`. Once an engine has it, only that engine may change it."""

    def __init__(self, spec: SetSpec) -> None:
        self.spec, self.rule, self.dtype = spec, RULES[spec.optimizer.name], spec.numpy_dtype
        self.state_layout = StateLayout(spec)
        self.state = State(self.state_layout)
        self.params = zeroed(len(spec.params), PARAM)
        self._table = zeroed(1, LEARNER)
        self.record: Any = self._table[0]
        self.address = address_of(self._table)
        self.bounds = [bounds(param, self.dtype) for param in spec.params.values()]
        self._arrays = {"formed": zeroed(spec.layout.size, self.dtype)}
        if spec.optimizer.name == "rls":
            self._arrays["workspace"] = zeroed(workspace_floats(spec.layout.size), np.float64)
        self._set_params()
        for key, value in {**self._rule_fields(), **self._envelope_fields(), **self._addresses()}.items():
            self.record[key] = value
        self._start()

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

    def spread(self, by_param: np.ndarray, where: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Gives each element its parameter's entry. Where all are equal, that takes no memory."""
        indices: Any = range(self.spec.layout.size)[where] if isinstance(where, slice) else where
        if np.all(by_param == by_param[0]):
            return np.broadcast_to(by_param[0], len(indices))
        indices = np.arange(indices.start, indices.stop, indices.step) if isinstance(where, slice) else indices
        return by_param[np.searchsorted(self.params["stop"], indices, "right")]

    def setting(self, key: str, where: slice | np.ndarray = slice(None)) -> np.ndarray:
        """Each element's "low", "high" or "scale"."""
        return self.spread(self.params[key], where) if self.record["plain"] else self._arrays[key][where].astype(float)

    def order(self, verb: Verb, names: Collection[str], values: np.ndarray | None = None, **flags: bool) -> Order:
        """An order for the named parameters; for all of them where there are no `names`."""
        known = {self.spec.layout.known(name) for name in names}
        arrays = {"chosen": np.array([not known or name in known for name in self.spec.params], np.uint8)}
        return Order(verb, arrays if values is None else {**arrays, "values": values}, **flags)

    def adoption(self, predecessor: "Learner") -> Order:
        """The order that makes this learner carry on from one with the same layout and dtype."""
        new, old = self.spec, predecessor.spec
        # Moments are in units of scale.
        rescaled = [np.any(param.flat("scale") != old.params[name].flat("scale")) for name, param in new.params.items()]
        same_rule = new.optimizer.name == old.optimizer.name
        same = {"same_schedule": same_rule and new.schedule == old.schedule, "same_guard": new.guard == old.guard}
        chosen = {"chosen": np.array(rescaled, np.uint8)}
        return Order(Verb.ADOPT, chosen, predecessor=predecessor.address, same_rule=same_rule, **same)

    def _set_params(self) -> None:
        spec, plain = self.spec, is_plain(self.spec)
        if not plain:
            self._arrays |= {name: zeroed(spec.layout.size, self.dtype) for name in _SETTING_ARRAYS}
            self._arrays["init"][:] = self.initial_values()
        for index, (field, param) in enumerate(zip(spec.layout.fields.values(), spec.params.values(), strict=True)):
            low, high = self.bounds[index]
            dead_zone = spec.dead_zone if param.dead_zone is None else param.dead_zone
            uniform = (low, high, self.dtype.type(param.scale)) if plain else (0, 0, 0)
            self.params[index] = (field.start, field.stop, *uniform, dead_zone, 0, False)
            if not plain:
                with np.errstate(over="ignore"):
                    limits = {"low": low, "high": high, "scale": param.flat("scale")}
                    for name, value in {**limits, "max_rate": param.flat("max_rate")}.items():
                        self._arrays[name][field.start : field.stop] = value

    def _rule_fields(self) -> dict[str, Any]:
        optimizer, schedule = dict(self.spec.optimizer), dict(self.spec.schedule)
        aliases = {"momentum": "beta1", "rho": "beta2"}
        return {
            **{aliases.get(key, key): value for key, value in optimizer.items() if key != "name"},
            "family": _FAMILIES.get(optimizer["name"], Family.GRADIENT),
            "has_momentum": self.rule.has_momentum,
            "batch": self.spec.batch,
            "schedule": schedules.CODES[schedule["name"]],
            "warmup": schedule["warmup"],
            "schedule_span": schedule.get("steps") or schedule.get("half_life") or 1,
            "floor": schedule.get("floor", 0),
        }

    def _envelope_fields(self) -> dict[str, Any]:
        spec, guard = self.spec, self.spec.guard
        quanta = [np.max(resolution(p, self.dtype) / p.flat("max_rate")) for p in spec.rate_limited.values()]
        fields = {
            "size": spec.layout.size,
            "itemsize": self.dtype.itemsize,
            "param_count": len(spec.params),
            "plain": is_plain(spec),
            "rate_limited": bool(spec.rate_limited),
            "steps_clock": spec.clock == "steps",
            "period": 1 / spec.rate_hz,
            "quantum": min(max([1e-9, *quanta]), 1 / spec.rate_hz),
            "max_age": spec.age_limit,
            "clip_norm": spec.clip_norm or math.inf,
            "leak": spec.leak,
            "norm_limit": _NORM_LIMITS[spec.dtype],
        }
        if guard:
            max_loss = math.inf if guard.max_loss is None else guard.max_loss
            fields |= {**dict(guard), "guarded": True, "max_loss": max_loss, "ratio": guard.ratio or 0}
        return fields

    def _addresses(self) -> dict[str, int]:
        kernels = KERNELS_BY_DTYPE[self.spec.dtype]
        tables = {"params": self.params, "progress": self.state.block, "param_states": self.state.params}
        arrays = {**tables, **self._arrays, **self.state.arrays, "output": self.state.output}
        return {
            **{name: address_of(array) for name, array in arrays.items()},
            **{name: getattr(kernels, name).address for name in ("submit", "follow", "obey")},
            "sweep": kernels.sweeps[self.rule, is_plain(self.spec)].address,
            "solve": kernels.solve.address if "factor" in arrays else 0,
        }

    def _start(self) -> None:
        state, size, init = self.state, self.spec.layout.size, self.initial_values()
        for name in state.arrays.keys() & {"estimate", "output", "good", "candidate"}:
            state.arrays[name][:] = init
        if "factor" in state.arrays:
            np.fill_diagonal(state.arrays["factor"].reshape(size, size + 1), PRIOR)
        state.params["beta1_power"] = state.params["beta2_power"] = 1.0
        state.progress["lr"] = schedules.scheduled_lr(self.record, 0)
        state.progress["normaliser"] = 1.0
