"""The update rules. Each takes element `i`'s scaled gradient, updates its moments and returns the step down.

With a constant `lr` and epsilon outside the root, each equals its counterpart in `torch.optim`.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from adaptd.native.jit import fused, inlined
from adaptd.native.memory import Floats


class Moments(NamedTuple):
    first: Floats  # momentum, in the rules that have it
    second: Floats
    third: Floats


class Coefficients(NamedTuple):
    """In the set's own dtype: one float64 among them would halve the speed of float32."""

    lr: float
    beta1: float
    one_minus_beta1: float
    beta2: float
    one_minus_beta2: float
    debias1: float  # 1 / (1 - beta1^t)
    debias2: float
    eps: float
    eps_inside: float  # one of these two is eps, the other 0
    eps_outside: float
    tiny: float
    zero: float


@fused
def flushed(value: float, k: Coefficients) -> float:
    """A decaying moment would stick in the denormal range, where arithmetic is slow."""
    return value if abs(value) >= k.tiny else k.zero


@fused
def root(square: float, k: Coefficients) -> float:
    return np.sqrt(square + k.eps_inside) + k.eps_outside


@fused
def mean_square(previous: float, value: float, k: Coefficients) -> float:
    return flushed(k.beta2 * previous + k.one_minus_beta2 * value * value, k)


@fused
def sgd(g: float, i: int, moments: Moments, k: Coefficients) -> float:
    return k.lr * g


@fused
def momentum(g: float, i: int, moments: Moments, k: Coefficients) -> float:
    """Polyak (1964). `lr` is inside the velocity, so under a schedule this differs from torch."""
    u = moments.first[i] = flushed(k.beta1 * moments.first[i] + k.lr * g, k)
    return u


@fused
def nesterov(g: float, i: int, moments: Moments, k: Coefficients) -> float:
    """Sutskever et al. (2013), in terms of the look-ahead point, since that is what the robot runs with."""
    return k.beta1 * momentum(g, i, moments, k) + k.lr * g


@fused
def adagrad(g: float, i: int, moments: Moments, k: Coefficients) -> float:
    """Duchi et al. (2011). The sum starts at 0, where optax starts it at 0.1."""
    total = moments.second[i] = flushed(moments.second[i] + g * g, k)
    return k.lr * g / root(total, k)


@fused
def rmsprop(g: float, i: int, moments: Moments, k: Coefficients) -> float:
    s = moments.second[i] = mean_square(moments.second[i], g, k)
    return k.lr * g / root(s, k)


@fused
def adadelta(g: float, i: int, moments: Moments, k: Coefficients) -> float:
    """Zeiler (2012). The ratio is kept because the effective rate cannot be had from the new moments."""
    total = moments.second[i] = mean_square(moments.second[i], g, k)
    ratio = moments.third[i] = np.sqrt((moments.first[i] + k.eps) / (total + k.eps))
    d = ratio * g
    moments.first[i] = mean_square(moments.first[i], d, k)
    return k.lr * d


@fused
def adam(g: float, i: int, moments: Moments, k: Coefficients) -> float:
    """Kingma and Ba (2015). AdamW's decay is applied before it, with the leak."""
    v = moments.second[i] = mean_square(moments.second[i], g, k)
    m = moments.first[i] = flushed(k.beta1 * moments.first[i] + k.one_minus_beta1 * g, k)
    return k.lr * k.debias1 * m / root(v * k.debias2, k)


@fused
def amsgrad(g: float, i: int, moments: Moments, k: Coefficients) -> float:
    """Reddi et al. (2018). The maximum is taken before bias correction, where optax takes it after."""
    v = moments.second[i] = mean_square(moments.second[i], g, k)
    peak = moments.third[i] = abs(max(v, moments.third[i]))  # abs only keeps this from being a masked store
    m = moments.first[i] = flushed(k.beta1 * moments.first[i] + k.one_minus_beta1 * g, k)
    return k.lr * k.debias1 * m / root(peak * k.debias2, k)


class Rule(NamedTuple):
    update: Callable[..., float]
    # What multiplies g (or m̂) in the last step, over lr; from the moments by name, in NumPy.
    gain: Callable[[dict[str, Any], Coefficients], Any]
    moments: Moments = Moments(None, None, None)  # their names
    has_momentum: bool = False
    lr_in_momentum: bool = False
    needs_power: bool = False  # it divides an observation's gradient by the power of its regressors


_VELOCITY = Moments("u", None, None)
_ADAM = Rule(adam, lambda s, k: 1 / root(s["v"] * k.debias2, k), Moments("m", "v", None), True)
_SGD = Rule(sgd, lambda s, k: 1.0)

RULES = {
    "sgd": _SGD,
    "momentum": Rule(momentum, lambda s, k: 1.0, _VELOCITY, True, lr_in_momentum=True),
    "nesterov": Rule(nesterov, lambda s, k: 1 + k.beta1, _VELOCITY, True, lr_in_momentum=True),
    "adagrad": Rule(adagrad, lambda s, k: 1 / root(s["G"], k), Moments(None, "G", None)),
    "rmsprop": Rule(rmsprop, lambda s, k: 1 / root(s["s"], k), Moments(None, "s", None)),
    "adadelta": Rule(adadelta, lambda s, k: s["ratio"], Moments("s", "G", "ratio")),
    "adam": _ADAM,
    "adamw": _ADAM,
    "amsgrad": Rule(amsgrad, lambda s, k: 1 / root(s["v_max"] * k.debias2, k), Moments("m", "v", "v_max"), True),
    "nlms": _SGD._replace(needs_power=True),
}


@inlined
def coefficients(settings: Any, lr: float, beta1_power: Any, beta2_power: Any, real: Any) -> Coefficients:
    inside = settings["eps"] if settings["eps_inside_root"] else 0.0
    return Coefficients(
        real(lr),
        real(settings["beta1"]),
        real(1.0 - settings["beta1"]),
        real(settings["beta2"]),
        real(1.0 - settings["beta2"]),
        real(1.0 / (1.0 - beta1_power)),
        real(1.0 / (1.0 - beta2_power)),
        real(settings["eps"]),
        real(inside),
        real(settings["eps"] - inside),
        real(np.finfo(real).tiny),
        real(0.0),
    )
