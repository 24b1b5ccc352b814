import pickle
import re

import mujoco
import numpy as np
import pytest

from adaptd import Invalid
from adaptd.models import MuJoCo
from benchmarks.tracking import leg

HOPPER = """<mujoco>
  <default><joint damping="0.3"/></default>
  <asset><mesh name="foot" file="foot.obj"/></asset>
  <worldbody><body name="trunk" pos="0 0 1"><freejoint/><geom name="shell" size=".1"/>
    <body name="lower.leg" pos="0 0 -.3"><joint name="knee" axis="0 1 0"/>
      <inertial pos=".1 0 0" mass="1" fullinertia=".02 .02 .03 .001 0 0"/><geom type="mesh" mesh="foot"/>
    </body>
  </body></worldbody>
  <actuator><position name="servo" joint="knee" kp="20" timeconst=".05"/></actuator>
</mujoco>"""
FOOT = "v 0 0 0\nv .1 0 0\nv 0 .1 0\nv 0 0 .1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n"
LEARNED = {
    "body.trunk.mass": 3.0,
    "body.lower.leg.inertia": [0.05, 0.04, 0.03],
    "joint.knee.damping": 0.7,
    "joint.knee.frictionloss": 0.1,
    "joint.knee.armature": 0.02,
    "joint.knee.stiffness": 2.0,
    "actuator.servo.gain": 35.0,
    "geom.shell.friction": 0.4,
}


@pytest.fixture
def hopper(folder):
    (folder / "hopper.xml").write_text(HOPPER)
    (folder / "foot.obj").write_text(FOOT)
    return MuJoCo(folder / "hopper.xml", {name: {"min": 0.0, "max": 100.0} for name in LEARNED})


def stepped(path, controls, every=1):
    model = mujoco.MjModel.from_xml_path(str(path))
    data, outputs = mujoco.MjData(model), []
    for data.ctrl in controls:
        outputs.append([*data.qpos, *data.qvel])
        mujoco.mj_step(model, data, every)
    return np.array(outputs)


def test_the_written_file_moves_as_the_model_does_with_those_values(hopper, folder):
    assert hopper.params["joint.knee.damping"]["init"] == 0.3 and hopper.params["actuator.servo.gain"]["init"] == 20
    (folder / "elsewhere").mkdir()
    hopper.write(LEARNED, path := folder / "elsewhere/learned.xml")
    t = np.arange(100) * 0.006
    controls = np.sin(9 * t)[:, None]
    simulated = pickle.loads(pickle.dumps(hopper)).simulate(t, controls, LEARNED).outputs
    assert simulated == pytest.approx(stepped(path, controls, every=3), abs=1e-3)
    assert np.abs(simulated - stepped(hopper.path, controls, every=3)).max() > 0.1
    assert MuJoCo(path, {name: {"min": 0, "max": 100} for name in LEARNED}).init == pytest.approx(hopper.flat(LEARNED))
    assert mujoco.MjModel.from_xml_path(str(path)).actuator_biasprm[0, 1] == -35  # it is still a position servo


@pytest.mark.parametrize(
    ("plain", "derived"), [('kp="20"', 'kp="20" dampratio="1"'), ('axis="0 1 0"', 'axis="0 1 0" springdamper=".1 1"')]
)
@pytest.mark.parametrize("learned", [{"joint.knee.armature": 0.2}, {"joint.knee.damping": 9.0}])
def test_gains_that_mujoco_derives_from_inertia_are_written_as_they_were_simulated(
    hopper, folder, plain, derived, learned
):
    hopper.path.write_text(HOPPER.replace(plain, derived))
    model, t = MuJoCo(hopper.path, {name: {"min": 0.0, "max": 100.0} for name in learned}), np.arange(200) * 0.002
    model.write(learned, folder / "learned.xml")
    controls = np.sin(9 * t)[:, None]
    assert model.simulate(t, controls, learned).outputs == pytest.approx(
        stepped(folder / "learned.xml", controls), abs=1e-3
    )


def test_a_quaternion_equals_its_negative(hopper):
    simulated = hopper.simulate([0, 0.01], [1, 1]).outputs
    measured = simulated.copy()
    measured[1, 3:7] *= -1
    assert not hopper.residuals(measured, simulated).any()


def test_slopes_predict_the_effect_of_a_small_change_and_of_a_delay():
    model = MuJoCo(leg.FILE, {**leg.PARAMS, "delay": {"init": 0.003, "min": 0, "max": 0.1}})
    t = np.cumsum(np.random.default_rng(0).uniform(0.001, 0.004, 200))
    controls = 3 + np.sin(np.outer(t, [9, 13]))
    run = model.simulate(t, controls, slopes=True)
    for element, step in enumerate(1e-3 * model.init):
        moved = model.simulate(t, controls, model.init + step * np.eye(model.init.size)[element]).outputs
        slopes = run.by_values[..., element]
        assert np.linalg.norm((moved - run.outputs) / step - slopes) < 0.05 * np.linalg.norm(slopes)


def test_a_divergence_is_nan_and_leaves_no_log_file(folder, monkeypatch, capfd):
    monkeypatch.chdir(folder)
    outputs = leg.LEG.simulate(np.arange(5) / 500, np.zeros((5, 2)), state=[0, 0, 1e12, 0]).outputs
    assert np.isnan(outputs[1:]).all() and not list(folder.glob("*.TXT")) and capfd.readouterr() == ("", "")


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: MuJoCo("nowhere.xml", {}), "nowhere.xml: no such file"),
        (lambda: MuJoCo(leg.FILE, {"body.foot.mass": {}}), 'no body "foot"; it has "world", "thigh" and "shin"'),
        (lambda: MuJoCo(leg.FILE, {"joint.hip.range": {}}), 'cannot learn "joint.hip.range"; the names are "body.NAME'),
        (lambda: MuJoCo(leg.FILE, {"body.shin.mass": {"max": 2}}), '"min" is required'),
        (lambda: MuJoCo(leg.FILE, ["body.shin.mass"]), "params must give a table"),
        (lambda: leg.LEG.check(np.zeros(3), np.zeros(4)), "needs 2 inputs"),
        (lambda: leg.LEG.check(np.zeros(2), np.zeros(2)), "needs 4 outputs, 2 of qpos and then 2 of qvel, not 2"),
    ],
)
def test_mistakes_are_named(make, message):
    with pytest.raises(Invalid, match=re.escape(message)):
        make()


def test_a_mass_is_written_for_a_body_that_another_was_fused_into(hopper, folder):
    fused = HOPPER.replace("<default>", '<compiler fusestatic="true"/><default>')
    hopper.path.write_text(fused.replace("<freejoint/>", '<freejoint/><body pos="1 0 0"><geom size=".1"/></body>'))
    MuJoCo(hopper.path, {"body.trunk.mass": {"min": 1, "max": 20}}).write([3.0], folder / "learned.xml")
    assert mujoco.MjModel.from_xml_path(str(folder / "learned.xml")).body("trunk").mass == pytest.approx(3)


@pytest.mark.skipif(not hasattr(mujoco.MjModel, "actuator_delay"), reason="this MuJoCo has no delays")
def test_an_actuators_own_delay_is_refused_since_each_simulation_would_lose_the_inputs_under_way(hopper):
    hopper.path.write_text(HOPPER.replace('kp="20"', 'kp="20" delay=".02" nsample="20"'))
    with pytest.raises(Invalid, match='remove that, and learn the parameter "delay"'):
        MuJoCo(hopper.path, {"body.trunk.mass": {"min": 1, "max": 20}})
