"""Simulating `Dynamics` and `Equation`, against answers in closed form or SciPy's."""

import math
import pickle
import re

import numpy as np
import pytest
from numba import cloudpickle
from scipy.integrate import solve_ivp

from adaptd import Invalid
from adaptd.client.tracking.model import ModelFailed, Samples
from adaptd.models import Dynamics, Equation

PARAMS = {
    "gain": {"init": 2.0, "min": 0.0, "max": 5.0},
    "lag": {"init": 0.3, "min": 1e-7, "max": 1.0},
    "delay": {"init": 0.137, "min": 0.0, "max": 0.5},
}
LAG = Dynamics(lambda x, u, p: (p["gain"] * u - x) / p["lag"], PARAMS, [0.0], delay="delay")
UNEVEN = np.cumsum(np.random.default_rng(0).uniform(0.01, 0.1, 60))


def plain(function):
    """The same function, behind a call that Numba cannot compile."""
    return lambda *arguments: function(*arguments)


@pytest.mark.slow
def test_a_delayed_step_and_its_slopes_are_exact_between_uneven_stamps():
    run = LAG.simulate(UNEVEN, np.repeat([0.0, 1.0], [10, 50]), state=[1.0], slopes=True)
    since, first = np.maximum(UNEVEN - UNEVEN[10] - 0.137, 0), np.exp(-(UNEVEN - UNEVEN[0]) / 0.3)
    left = np.exp(-since / 0.3)
    by_lag = (first * (UNEVEN - UNEVEN[0]) - 2 * left * since) / 0.3**2
    assert run.outputs[:, 0] == pytest.approx(first + 2 * (1 - left), abs=1e-4)
    assert run.by_state[:, 0, 0] == pytest.approx(first, abs=1e-4)
    expected = np.column_stack([1 - left, by_lag, -2 * left / 0.3 * (since > 0)])
    assert run.by_values[:, 0] == pytest.approx(expected, abs=0.01)
    assert LAG.why_not_compiled is None


def test_a_lag_of_a_microsecond_between_samples_of_a_second_is_stable():
    inputs = np.random.default_rng(0).normal(size=30)
    run = LAG.simulate(np.arange(30), inputs, {"lag": 1e-6, "delay": 0.0}, slopes=True)
    assert run.outputs[1:, 0] == pytest.approx(2 * inputs[:-1], abs=1e-4)
    assert run.by_values[1:, 0, 0] == pytest.approx(inputs[:-1], abs=1e-4)


@pytest.mark.parametrize("mu", [1.0, 300.0])
def test_plain_python_agrees_with_scipy_on_van_der_pols_oscillator(mu):
    def change(x, u, p):
        return x[1], p["mu"] * (1 - x[0] ** 2) * x[1] - x[0]

    model, t = Dynamics(plain(change), {"mu": {"init": mu, "min": 0, "max": 1e3}}, [2, 0]), np.arange(0, 20, 0.5)
    truth = solve_ivp(lambda _, x: change(x, [], {"mu": mu}), (0, 20), [2, 0], "Radau", t, rtol=1e-9, atol=1e-9).y.T
    assert model.simulate(t, np.zeros((40, 0))).outputs == pytest.approx(truth, abs=2e-3)
    assert "function" in model.why_not_compiled


def test_a_compiled_model_equals_its_python_and_survives_pickling():
    def output(u, p):
        return p["matrix"][1, 0] * math.sin(u[0]) + p["offset.x"], 1

    params = {"offset.x": {"init": 3.0, "min": 0, "max": 9}, "matrix": {"init": [[1, 2], [4, 8]], "min": 0, "max": 9}}
    compiled, python = Equation(output, params), Equation(plain(output), params)
    assert compiled.why_not_compiled is None and python.why_not_compiled
    python.simulate([0], [0])
    for model in (compiled, python, pickle.loads(cloudpickle.dumps(python))):
        run = model.simulate(UNEVEN, UNEVEN, slopes=True)
        assert run.outputs == pytest.approx(np.column_stack([4 * np.sin(UNEVEN) + 3, np.ones(60)]))
        assert run.by_values[:, 0, 3] == pytest.approx(np.sin(UNEVEN), abs=1e-6)


def test_a_compiled_model_that_reads_past_an_array_gives_nan_and_a_python_one_raises():
    def change(x, u, p):
        return x[int(u[0])]

    inputs = np.repeat([0, 5], 30)
    outputs = Dynamics(change, PARAMS, [1.0]).simulate(UNEVEN, inputs).outputs
    assert np.isfinite(outputs[:31]).all() and np.isnan(outputs[31:]).all()
    with pytest.raises(ModelFailed, match=r"change\(x, u, p\) raised IndexError"):
        Dynamics(plain(change), PARAMS, [1.0]).simulate(UNEVEN, inputs)


def test_the_first_state_agrees_with_the_first_measurements_and_keeps_the_rest_of_the_guess():
    model = Dynamics(plain(lambda x, u, p: -x), PARAMS, [1, 1, 7], plain(lambda x, u, p: [x[0] ** 3, x[1]]))
    samples = Samples(np.arange(2.0), np.zeros((2, 1)), np.array([[1000, math.nan], [0, 5e6]]))
    assert model.first_state(samples) == pytest.approx([10, 5e6, 7])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Dynamics(lambda x, u: x, PARAMS, [0]), "change must be a function of (x, u, p)"),
        (lambda: Equation(lambda x, u, p: x, PARAMS), "output must be a function of (u, p)"),
        (lambda: Dynamics(lambda x, u, p: x, PARAMS, []), "without one, use Equation"),
        (lambda: Dynamics(lambda x, u, p: x, PARAMS, [0], delay="late"), 'must name one of the parameters "gain"'),
        (lambda: Equation(max, {"a": {"init": 7, "min": 0, "max": 5}}), "params.a: init 7.0 is above max 5.0"),
        (lambda: Dynamics(lambda x, u, p: [1, 2], PARAMS, [0]).simulate([0], [0]), "each of 1 states, not 2"),
        (lambda: Dynamics(lambda x, u, p: None, PARAMS, [0]).simulate([0], [0]), "must return a list of numbers"),
        (lambda: Equation(lambda u, p: p["gian"], PARAMS).simulate([0], [0]), 'the parameters are "gain", "lag"'),
        (lambda: Equation(lambda u, p: u[1], PARAMS).simulate([0], [0]), "u has 1"),
        (lambda: LAG.simulate([0, 0], [1, 1]), "stamps that rise"),
        (lambda: LAG.simulate([0, 1], [1, 1, 1]), "a row for each of 2 stamps"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(Invalid, match=re.escape(message)):
        make()


def test_a_function_that_changes_its_values_is_refused():
    def output(u, p):
        p["gain"] *= 2  # compiled, this would write into the values that are being learned
        return p["gain"] * u

    with pytest.raises(Invalid, match="does not support item assignment"):
        Equation(output, {"gain": {"init": 1.0, "min": 0.0, "max": 5.0}}).simulate([0, 1], [1, 1])
