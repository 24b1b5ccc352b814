"""Each kind of machine and signal, through `client.track` with default settings."""

import math

import numpy as np
import pytest

from adaptd.models import DiffDrive, Dynamics, Equation, MuJoCo
from benchmarks.tracking import leg, problems
from benchmarks.tracking.kalman_peer import Tuning, extended_kalman
from benchmarks.tracking.misfits import wheels
from benchmarks.tracking.plants import PLANTS

SPRING, LAG = PLANTS["hidden speed"], PLANTS["delayed"]
PROMPT_LAG = Dynamics(LAG.change, {name: LAG.model.params[name] for name in ("gain", "lag")}, [0.0])
SEEN_SPRING = Dynamics(SPRING.change, SPRING.model.params, [0.0, 0.0])  # its speed is measured too
GAIN = Equation(lambda u, p: p["gain"] * u[0], {"gain": {"init": 3.0, "min": 0.1, "max": 5.0}})
WHEELED = DiffDrive(radius=0.05, track=0.3)
BOX = """<mujoco><option timestep="0.004"/><worldbody><geom type="plane" size="5 5 .1"/>
<body pos="0 0 .05"><freejoint/><geom name="box" type="box" size=".1 .1 .05" mass="2" friction="0.5" priority="1"/>
<site name="s"/></body></worldbody>
<actuator><motor site="s" gear="1 0 0 0 0 0"/><motor site="s" gear="0 1 0 0 0 0"/></actuator></mujoco>"""


@pytest.fixture
def track(client):
    def run(model, t, inputs, outputs, **settings):
        tracker = client.track("machine", model, clock="steps", rate_hz=round(1 / np.median(np.diff(t))), **settings)
        for sample in zip(t, inputs, outputs, strict=True):
            tracker.add(*sample)
        tracker.flush()
        return tracker

    return run


def kinds(tracker):
    return [finding.kind for finding in tracker.findings]


@pytest.mark.parametrize(
    "name", [pytest.param(name, marks=[pytest.mark.slow] * (name in ("stiff", "saturating"))) for name in PLANTS]
)
@pytest.mark.slow
def test_a_difficult_plant_is_learned_and_nothing_is_found_wrong(track, name):
    *log, true = PLANTS[name].run(seed=7, samples=700)
    tracker = track(PLANTS[name].model, *log)
    assert tracker.latest().values == pytest.approx(true, rel=0.03)
    assert not tracker.findings and not tracker.status()["restarts"]


def test_in_shadow_it_linearises_at_the_candidate(track):
    *log, true = LAG.run(seed=7, samples=600)
    p = track(LAG.model, *log, shadow=True).latest()
    assert p.candidate.values == pytest.approx(true, rel=0.02) and np.array_equal(p.values, LAG.model.init)


def test_outputs_at_different_rates_with_uneven_stamps_since_1970(track):
    model, random = SEEN_SPRING, np.random.default_rng(0)
    t, true = np.cumsum(random.uniform(0.002, 0.018, 1500)), [1.4, 0.7, 42.0]
    inputs = 20 * np.sin(np.outer(t, [1.3, 5.1, 9.7])).sum(axis=1)
    outputs = random.normal(model.simulate(t, inputs, true, [3.0, 0.0]).outputs, [0.01, 0.05])
    outputs[np.arange(1500) % 50 != 30, 0] = math.nan
    outputs[random.random(1500) < 0.3, 1] = math.nan
    tracker = track(model, t + 1.8e9, inputs, outputs)
    assert tracker.latest().values == pytest.approx(true, rel=0.02) and not tracker.findings


def test_a_gap_and_a_stamp_that_goes_back_start_the_state_afresh(track):
    *log, true = SPRING.run(seed=7, samples=900)
    t, inputs, outputs = (part[np.r_[0:300, 385:700, 750:900]] for part in log)
    t[-150:] -= 7
    tracker = track(SPRING.model, t, inputs, outputs)
    assert tracker.status()["restarts"] == 2 and tracker.latest().values == pytest.approx(true, rel=0.03)


def test_glitches_and_lost_inputs_do_no_harm(track):
    t, inputs, outputs, true = SPRING.run(seed=7, samples=1500)
    outputs[[5, 300, 301, 900, 1480], 0], inputs[[400, 1000]] = [50, -1e6, 1e3, math.inf, 2], math.nan
    tracker = track(SPRING.model, t, inputs, outputs)
    assert tracker.latest().values == pytest.approx(true, rel=0.03) and tracker.status()["lost"] == 2


def test_signals_without_noise_after_a_rest_in_which_nothing_changes(track):
    t = np.arange(1200) / 100
    inputs = np.sin(np.outer(np.maximum(t - 7, 0), [1.3, 5.1])).sum(axis=1)
    tracker = track(PROMPT_LAG, t, inputs, PROMPT_LAG.simulate(t, inputs, [1.7, 0.3]).outputs)
    assert tracker.latest().values == pytest.approx([1.7, 0.3], rel=0.005) and not tracker.findings


@pytest.mark.slow
def test_a_hidden_state_that_starts_far_from_its_guess(track):
    def change(x, u, p):
        return [p["gain"] * u[0] - 0.02 * x[0], (x[0] - x[1]) / p["lag"]]

    model, t = Dynamics(change, PROMPT_LAG.params, [0.0, 0.0], lambda x, u, p: x[1]), np.arange(600)
    clean = model.simulate(t, t // 25 % 2, [0.8, 2.0], [300, 300]).outputs
    runs = [track(model, t, t // 25 % 2, np.random.default_rng(seed).normal(clean, 0.05)) for seed in range(3)]
    errors = [np.abs(run.latest().values / [0.8, 2.0] - 1).max() for run in runs]
    assert np.median(errors) < 0.02 and max(errors) < 0.1


@pytest.mark.parametrize("height", [3.1, 179])
def test_a_square_wave_of_nearly_a_turn_is_no_angle(track, height):
    random = np.random.default_rng(0)
    inputs = random.choice([-height, height], 600)
    tracker = track(GAIN, np.arange(600) / 100, inputs, random.normal(inputs, 0.003 * height))
    assert tracker.latest()["gain"] == pytest.approx(1, rel=0.002)


@pytest.mark.parametrize("speed", [0.0, 100.0], ids=["sits where it wraps", "spins after a long rest"])
def test_a_model_with_a_poor_init_does_not_hide_an_angle(track, speed):
    model = Dynamics(lambda x, u, p: p["gain"] * u, GAIN.params, [0.0])
    t = np.arange(1200) / 100
    inputs = 0.3 * np.cos(5 * t) + speed * (t > 11)
    angles = np.random.default_rng(0).normal(model.simulate(t, inputs, [1.0], [np.pi]).outputs, 0.003)
    tracker = track(model, t, inputs, (angles + np.pi) % (2 * np.pi) - np.pi)
    assert tracker.latest()["gain"] == pytest.approx(1, rel=0.01)


@pytest.mark.parametrize("has_state", [False, True])
def test_an_unannounced_change_is_counted_and_followed(client, track, has_state):
    if has_state:
        model = Dynamics(lambda x, u, p: (p["gain"] * u - x) / 0.2, GAIN.params, [0.0])
    else:
        model = Equation(lambda u, p: 4 * u[0] / (p["gain"] + u[0]), GAIN.params)
    t = np.arange(1300) / 100
    inputs = 1.5 + np.sin(5 * t) + 0.5 * np.sin(14 * t)
    before = model.simulate(t[:601], inputs[:601], [0.4])
    after = model.simulate(t[600:], inputs[600:], [1.5], before.states[-1])
    outputs = np.random.default_rng(0).normal(np.vstack([before.outputs[:-1], after.outputs]), 0.01)
    tracker = track(model, t, inputs, outputs)
    assert client.manage("machine").status()["changes"] >= 1
    assert tracker.latest()["gain"] == pytest.approx(1.5, rel=0.01)


def test_a_misfit_is_not_explained_by_a_huge_step(track):
    slipping = wheels(0)
    tracker = track(slipping.model, slipping.t, slipping.inputs, slipping.outputs)
    (over_batch_fit,) = slipping.scores(tracker.latest().values[None]).values()
    assert over_batch_fit < 15


def test_an_equation_that_is_not_linear(track):
    params = {"top": {"init": 1.0, "min": 0.1, "max": 10}, "half": {"init": 2.0, "min": 0.01, "max": 5, "log": True}}
    random = np.random.default_rng(0)
    inputs = random.uniform(0, 3, 600)
    outputs = random.normal(4 * inputs / (0.4 + inputs), 0.02)
    tracker = track(Equation(lambda u, p: p["top"] * u / (p["half"] + u), params), np.arange(600) / 50, inputs, outputs)
    assert tracker.latest().values == pytest.approx([4, 0.4], rel=0.02)


@pytest.mark.parametrize("late", [2, -1])
def test_inputs_that_are_out_of_step_are_found_with_their_delay(track, late):
    t = np.arange(900) / 100
    inputs = np.sin(np.outer(t, [1.3, 5.1, 11.0])).sum(axis=1)
    outputs = np.random.default_rng(0).normal(PROMPT_LAG.simulate(t, inputs, [1.7, 0.3]).outputs, 0.01)
    kept = np.arange(10, 890)
    finding = track(PROMPT_LAG, t[kept], inputs[kept + late], outputs[kept]).findings[0]
    assert finding.kind == "out_of_step" and finding.size == pytest.approx(late / 100, rel=0.25)
    assert f"ms {'later' if late > 0 else 'earlier'} than the model has it" in finding.message


@pytest.mark.slow
def test_one_output_that_is_stamped_late_is_named(track):
    model, t = SEEN_SPRING, np.arange(2003) / 100
    inputs = 20 * np.sin(np.outer(t, [1.3, 5.1, 9.7])).sum(axis=1)
    outputs = np.random.default_rng(0).normal(model.simulate(t, inputs).outputs, [0.01, 0.05])
    finding = track(model, t[3:], inputs[3:], np.column_stack([outputs[3:, 0], outputs[:-3, 1]])).findings[0]
    assert "output 1 is stamped about" in finding.message and finding.size == pytest.approx(0.03, rel=0.25)


def test_a_model_that_lacks_an_effect_is_found(track):
    t = np.arange(900) / 100
    inputs = np.sin(np.outer(t, [1.3, 5.1, 11.0])).sum(axis=1)
    outputs = PROMPT_LAG.simulate(t, np.clip(inputs, -0.7, 2), [1.7, 0.3]).outputs
    tracker = track(PROMPT_LAG, t, inputs, np.random.default_rng(0).normal(outputs, 0.005))
    assert kinds(tracker) == ["misfit"] and 0.05 < tracker.findings[0].size < 0.6


@pytest.mark.parametrize("upset", ["the pose jumps", "the encoders are reset"])
def test_a_differential_drive_from_ticks_and_a_slow_pose_that_wraps_far_from_the_origin(track, upset):
    t, random, (left, right, width) = np.arange(2000) / 50, np.random.default_rng(0), (0.0505, 0.0492, 0.33)
    angles = np.column_stack([6 * t + 9 * np.sin(t / 2), 8 * t + 5 * np.sin(t / 1.3)])
    heading = 2 + (right * angles[:, 1] - left * angles[:, 0]) / width
    moves = np.diff(angles @ [left / 2, right / 2]) * np.exp(0.5j * (heading[1:] + heading[:-1]))
    place = 4e5 + 5e6j + np.append(0, np.cumsum(moves))
    poses = random.normal(np.column_stack([place.real, place.imag, heading]), 0.005)
    poses[:, 2] = (poses[:, 2] + np.pi) % (2 * np.pi) - np.pi
    poses[np.arange(2000) % 10 != 0] = math.nan
    if upset == "the pose jumps":
        poses[1400:, :2] += [0.8, -0.3]
    else:
        angles[1400:] -= angles[1400]
    p = track(WHEELED, t[3:], np.round(angles[3:], 3), poses[:-3]).latest()
    assert p.values[:3] == pytest.approx([left, right, width], rel=0.005)
    assert p["delay"] == pytest.approx(0.06, abs=0.01)


def test_values_at_which_the_model_fails_are_left_again(client):
    model = Equation(lambda u, p: np.sqrt(p["square"]) * u, {"square": {"init": 1.0, "min": -9.0, "max": 9.0}})
    tracker, random = client.track("root", model, clock="steps"), np.random.default_rng(0)
    tracker.opened.assign({"square": -1.0})
    for t in np.arange(500) / 100:
        tracker.add(t, math.sin(9 * t), random.normal(2 * math.sin(9 * t), 0.01))
    assert tracker.flush()["square"] == pytest.approx(4, rel=0.02) and tracker.status()["failed"]


@pytest.mark.slow
def test_a_box_whose_contacts_chatter_is_reported_and_not_trusted(track, folder):
    (folder / "box.xml").write_text(BOX)
    model = MuJoCo(folder / "box.xml", {"geom.box.friction": {"min": 0.06, "max": 1.5}})
    t, random = np.arange(150) / 50, np.random.default_rng(0)
    inputs = np.repeat(random.uniform(-15, 15, (6, 2)), 25, axis=0)
    tracker = track(model, t, inputs, random.normal(model.simulate(t, inputs, [0.3]).outputs, 0.001))
    assert kinds(tracker) == ["rough"] and not tracker.latest().trusted["geom.box.friction"]


def test_the_benchmarks_kalman_filter_is_a_peer_that_works():
    t, inputs, outputs, true = LAG.run(seed=7, samples=600)
    problem = problems.Problem(LAG.model, t, inputs, outputs, dict, (LAG.noise,), (1e-3,))
    assert extended_kalman(problem, Tuning(prior=-0.5))[-1] == pytest.approx(true, rel=0.05)


def test_the_mujoco_leg(track):
    *log, true = leg.swing(seed=7, seconds=6)
    tracker = track(leg.LEG, *log)
    assert tracker.latest().values == pytest.approx(true[-1], rel=0.03) and not tracker.findings


@pytest.mark.slow
@pytest.mark.parametrize("seed", [7, 102])
def test_the_mujoco_leg_follows_a_step_of_its_mass(track, seed):
    problem = problems.mujoco_leg(seed)
    values = track(problem.model, problem.t, problem.inputs, problem.outputs).latest().values
    assert values == pytest.approx(leg.swing(seed)[3][-1], rel=0.03)
