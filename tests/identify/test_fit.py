"""The fit of a simulated model, on plants whose true values are known."""

import numpy as np
import pytest

import adaptd
from adaptd.identify.simulation.certainty import certainty
from adaptd.identify.simulation.fit import fit, prior_stds
from adaptd.identify.simulation.recording import Recording
from adaptd.models import Dynamics
from benchmarks.tracking.plants import PLANTS

SPRING = PLANTS["hidden speed"]


def fitted(model, t, inputs, outputs):
    model.check(inputs[0], outputs[0])
    found = fit(model, Recording.of(t, inputs, outputs))
    return found, certainty(found.solution, prior_stds(model))


@pytest.mark.parametrize(
    "name",
    [
        "hidden speed",
        "unstable",
        *(pytest.param(each, marks=pytest.mark.slow) for each in ("wrapping", "stiff", "saturating", "delayed")),
    ],
)
def test_a_plant_is_found_within_its_std_and_only_an_unstable_one_is_cut_into_stretches(name):
    *log, true = PLANTS[name].run(seed=1, samples=1000)
    found, sure = fitted(PLANTS[name].model, *log)
    np.testing.assert_allclose(found.solution.values, true, rtol=0.02)
    assert (np.abs(found.solution.values - true) < 4 * sure.stds).all() and (sure.stds < 0.02 * true).all()
    assert (found.longest is not None) == (name == "unstable")


def test_gaps_a_clock_that_is_set_back_missing_outputs_and_a_spike_do_no_harm():
    t, inputs, outputs, true = SPRING.run(seed=2, samples=1500)
    t, outputs = t + 1.7e9 - 100 * (t > 10), np.where(np.arange(t.size)[:, None] % 3 == 2, np.nan, outputs)
    outputs[300], kept = 1e6, (np.arange(t.size) < 500) | (np.arange(t.size) > 600)
    found, _ = fitted(SPRING.model, t[kept], inputs[kept], outputs[kept])
    np.testing.assert_allclose(found.solution.values, true, rtol=0.02)
    assert len(found.solution.states) == 3


@pytest.mark.slow
def test_a_lightly_damped_resonance_is_found_from_half_its_frequency():
    t = np.arange(4000) / 100
    kicks = (t[:, None] % 13 < 0.05) * 20.0
    true = np.array([0.6, 0.2, 80.0])
    found, _ = fitted(SPRING.model, t, kicks, SPRING.model.simulate(t, kicks, true).outputs)
    np.testing.assert_allclose(found.solution.values, true, rtol=1e-3)


@pytest.mark.slow
def test_the_std_allows_for_errors_that_persist():
    scores = []
    for seed in range(8):
        t, inputs, outputs, true = SPRING.run(seed, samples=400)
        drift = np.convolve(np.random.default_rng(seed).normal(0, 5e-4, 439), np.ones(40), "valid")
        found, sure = fitted(SPRING.model, t, inputs, outputs + drift[:, None])
        scores.append((found.solution.values - true) / sure.stds)
    assert 0.5 < np.sqrt(np.mean(np.square(scores))) < 2


def test_a_model_that_diverges_at_once_or_a_log_past_the_limit_is_refused():
    t, inputs = np.arange(50.0), np.ones((50, 1))
    model = Dynamics(lambda x, u, p: [len({"not compiled"}) * np.nan], {"a": {"init": 1, "min": 0, "max": 2}}, [0.0])
    with pytest.raises(adaptd.Invalid, match="the simulation diverges"):
        fitted(model, t, inputs, t[:, None])
    wide = Dynamics(SPRING.change, SPRING.model.params, np.zeros(2000))
    with pytest.raises(adaptd.Invalid, match="50 samples are past this model's limit of 24; choose with --from"):
        fit(wide, Recording.of(t, inputs, t[:, None]))
