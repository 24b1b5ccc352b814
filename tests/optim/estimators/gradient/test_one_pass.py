"""The quick ways through a step give the same bits as the general one."""

import os

import numba
import numpy as np
import pytest

from adaptd.native import thread_pool
from adaptd.optim import Optimizer
from adaptd.optim.envelope.limits import approach
from tests.optim.support import Driven

LARGE = 5 * thread_pool.PIECE + 7


def driven(size, rule, as_arrays=False, **settings):
    def param(max_rate):
        limits = {"min": -0.3, "max": 0.4, "scale": 2.0, "max_rate": max_rate}
        return {"init": np.zeros(size), **{k: np.full(size, v) if as_arrays else v for k, v in limits.items()}}

    params = {"slow": param(0.7), "fast": param(30.0), "free": param(np.inf)}
    table = {"rate_hz": 100, "optimizer": {"name": rule, "lr": 0.02}, "screen": False, "params": params}
    return Driven({**table, **settings})


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("settings", [{}, {"clock": "steps"}, {"clock": "steps", "batch": 3}], ids=str)
@pytest.mark.parametrize("rule", ["momentum", "adamw"])
def test_one_number_for_a_parameter_steps_as_an_array_of_it_does(rule, settings, dtype):
    size, random = 1100, np.random.default_rng(0)
    quick, general = (driven(size, rule, as_arrays, dtype=dtype, **settings) for as_arrays in (False, True))
    for _ in range(200):
        gradient, after, wait = random.normal(0.3, 1, 3 * size), *random.choice([0.0, 0.003, 0.01, 0.2], 2)
        gradient[:size] *= random.random() < 0.9
        quick.step(gradient, after=after)
        general.step(gradient, after=after)
        if random.random() < 0.3:
            quick.wait(wait)
            general.wait(wait)
        assert quick.estimate.tobytes() == general.estimate.tobytes()
        assert quick.output.tobytes() == general.output.tobytes()
        assert quick.record("ramp")["version"] == general.record("ramp")["version"]
    tallies = quick.learner.state.tallies
    assert tallies["at_bound"].all() and tallies["at_rate"][0]
    assert (tallies[["at_bound", "at_rate"]] == general.learner.state.tallies[["at_bound", "at_rate"]]).all()


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("clock", ["wall", "steps"])
@pytest.mark.parametrize("push", [-100.0, 100.0])
def test_a_limit_stops_one_element_among_thousands_that_meet_none(push, clock, dtype):
    size = 5000
    quick, general = (driven(size, "momentum", as_arrays, dtype=dtype, clock=clock) for as_arrays in (False, True))
    gradient = np.full((3, size), 1e-3)
    gradient[:, 3000] = push
    for each in (quick, general):
        each.step(gradient.ravel(), after=0.01)
    by_rate, by_bound = -np.sign(push) * 0.7 * 0.01, -0.3 if push > 0 else 0.4
    assert quick.estimate.reshape(3, size)[[0, 2], 3000] == pytest.approx([by_rate, by_bound])
    assert quick.estimate.tobytes() == general.estimate.tobytes()
    assert quick.output.tobytes() == general.output.tobytes()
    assert quick.learner.state.arrays["first"].tobytes() == general.learner.state.arrays["first"].tobytes()


def test_threads_change_no_bit_of_a_large_set():
    shared, alone = (driven(LARGE, "adam", dtype="float32", clip_norm=1.0) for _ in range(2))
    assert bool(shared.learner.record["thread_pool"]) == (len(os.sched_getaffinity(0)) > 1)
    alone.learner.record["thread_pool"] = 0
    gradient = np.random.default_rng(0).normal(size=3 * LARGE)
    for turn in range(40):
        for each in (shared, alone):
            each.step(np.roll(gradient, turn), after=0.004)
    assert shared.estimate.all()
    assert shared.learner.state.block.tobytes() == alone.learner.state.block.tobytes()


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning", "ignore:.*fork:RuntimeWarning")
def test_a_forked_child_steps_a_large_set_without_the_threads():
    optimizer = Optimizer(np.zeros(LARGE), "sgd", lr=1.0)
    optimizer.step(np.ones(LARGE))
    if not (child := os.fork()):
        os._exit(0 if (optimizer.step(np.ones(LARGE)) == -2).all() else 1)
    assert os.waitpid(child, 0)[1] == 0


def test_a_parameter_of_a_large_set_keeps_the_time_that_it_was_sent_zeros():
    size = 2**13
    large, gradient = driven(size, "sgd"), np.repeat([0.0, 1.0, 1.0], size)
    for _ in range(9):
        large.step(gradient, after=0.01)
    large.step(np.full(3 * size, 100.0), after=0.01)
    assert large.estimate[:size] == pytest.approx(-0.7 * 0.1)


@pytest.mark.parametrize("real", [np.float32, np.float64])
def test_a_move_that_rounding_takes_too_far_goes_back_one_float(real):
    compiled, random = numba.njit(lambda *floats: approach(*floats, real)), np.random.default_rng(0)
    powers = 2.0 ** random.integers(-30, 30, 1000)
    starts = np.concatenate([powers, powers * random.uniform(1, 2, 1000), powers * (1 - 1e-7)]).astype(real)
    for start in starts * random.choice([real(-1), real(1)], starts.size):
        for side in (real(-1), real(1)):
            reach = real(abs(start) * 10 ** random.uniform(-17, 1))
            moved = start + side * reach
            expected = np.nextafter(moved, start) if abs(moved - start) > reach else moved
            assert compiled(start, side * real(1e30), reach) == expected
