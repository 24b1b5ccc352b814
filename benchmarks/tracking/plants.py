"""Small simulated plants, one for each kind of difficulty. A seed draws the true values, the motion and the noise."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy.integrate import odeint
from scipy.signal import lfilter

from adaptd.models import Dynamics


@dataclass
class Plant:
    change: Callable
    inits: dict[str, float]  # the bounds are a fifth and five times these, and the truth within a factor of two
    states: int
    measured: int  # the first states, this many
    noise: float
    rate_hz: float
    push: float  # a disturbance of the input, in the runs that have one
    control: Callable = lambda wish, y: wish
    hz: float = 0.5  # the middle of the motion's spectrum
    delay: float = 0.0
    wraps: bool = False

    @cached_property
    def model(self):
        params = {name: {"init": init, "min": init / 5, "max": init * 5} for name, init in self.inits.items()}
        params |= {"delay": {"init": 0.0, "min": 0.0, "max": 4 * self.delay}} if self.delay else {}
        measured = self.measured
        output = None if measured == self.states else lambda x, u, p: x[:measured]
        return Dynamics(self.change, params, [0.0] * self.states, output, "delay" if self.delay else None)

    def run(self, seed, pushed=False, samples=3000):
        """Stamps, inputs, outputs and the true values. SciPy integrates, with the controller on the noisy outputs."""
        random, t = np.random.default_rng(seed), np.arange(samples + 1) / self.rate_hz
        true = {name: init * 2 ** random.uniform(-1, 1) for name, init in self.inits.items()}
        hz = self.hz * np.array([0.21, 0.57, 1.3, 3.1]) * random.uniform(0.8, 1.2, 4)
        wishes = np.sin(2 * np.pi * hz * t[:, None] + random.uniform(0, 6, 4)).sum(axis=1) / 2
        pushes = pushed * self.push * lfilter([math.sqrt(1 - 0.8**2)], [1, -0.8], random.normal(size=t.size))
        x, late = np.zeros(self.states), round(self.delay * self.rate_hz)
        inputs, outputs = np.zeros((samples, 1)), random.normal(0, self.noise, (samples, self.measured))
        for k in range(samples):
            outputs[k] += x[: self.measured]
            inputs[k] = self.control(wishes[k], outputs[k])
            u = inputs[max(k - late, 0)] + pushes[k]
            x = odeint(lambda x, _, u=u: self.change(x, u, true), x, t[k : k + 2], rtol=1e-7, atol=1e-9)[1]
        if self.wraps:
            outputs = (outputs + np.pi) % (2 * np.pi) - np.pi
        return t[:-1], inputs, outputs, self.model.flat(true | ({"delay": self.delay} if self.delay else {}))


def _spring(x, u, p):
    return [x[1], (u[0] - p["damping"] * x[1] - p["stiffness"] * x[0]) / p["mass"]]


def _inverted(x, u, p):
    return [x[1], p["gravity"] * math.sin(x[0]) + p["gain"] * u[0]]


def _winding(x, u, p):  # the current settles in 20 µs, between samples that are 10 ms apart
    return [(p["constant"] * x[1] - p["drag"] * x[0]) / 1e-3, (12 * u[0] - 2.0 * x[1] - p["constant"] * x[0]) / 4e-5]


def _spindle(x, u, p):
    return [x[1], p["gain"] * (u[0] + 0.3) - p["drag"] * x[1] - p["friction"] * math.tanh(x[1] / 0.05)]


def _valve(x, u, p):
    return [min(max((u[0] - x[0]) / p["lag"], -p["closing"]), p["opening"])]


def _lag(x, u, p):
    return [(p["gain"] * u[0] - x[0]) / p["lag"]]


PLANTS = {
    "hidden speed": Plant(_spring, {"mass": 1.0, "damping": 1.0, "stiffness": 30.0}, 2, 1, 1e-3, 100, 0.1, hz=0.7),
    "unstable": Plant(
        _inverted, {"gravity": 15.0, "gain": 5.0}, 2, 2, 2e-3, 100, 0.2, lambda wish, y: 4 * wish - 30 * y[0] - 4 * y[1]
    ),
    "stiff": Plant(_winding, {"constant": 0.05, "drag": 1e-3}, 2, 1, 0.2, 100, 0.05),
    "wrapping": Plant(_spindle, {"gain": 20.0, "drag": 1.0, "friction": 1.0}, 2, 1, 2e-3, 100, 0.03, wraps=True),
    "saturating": Plant(_valve, {"lag": 0.1, "opening": 1.5, "closing": 1.0}, 1, 1, 5e-3, 100, 0.02, hz=0.3),
    "delayed": Plant(_lag, {"gain": 1.0, "lag": 0.5}, 1, 1, 1e-2, 20, 0.1, hz=0.15, delay=0.25),
}
