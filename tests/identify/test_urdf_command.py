import json
import re
from functools import partial

import mujoco
import numpy as np
import pinocchio
import pytest

import adaptd
from adaptd.client.transfer import import_values
from adaptd.identify.arm import scoring, urdf_file
from adaptd.identify.arm.joint_files import read_csv
from adaptd.identify.arm.possible import nearest_possible
from adaptd.identify.arm.row_products import RowProducts
from adaptd.models import Arm
from adaptd.models.bodies import pseudo_inertia
from adaptd.models.priors import flat_stds
from adaptd.models.urdf import INERTIA_KEYS, Urdf
from tests.identify.logs import csv_text, messages, write_bag
from tests.models import gantry
from tests.support import cli

UNSEEN = gantry.motion(np.linspace(0, 20, 200), seed=9)


@pytest.fixture
def identify(folder, command):
    (folder / "robot.urdf").write_text(gantry.urdf())
    return partial(command, "robot.urdf")


def assert_possible(path):
    urdf = Urdf(path)
    bodies = [inertia.toDynamicParameters() for inertia in map(urdf.inertia, urdf.links) if inertia.mass]
    assert len(bodies) >= 8 and all(np.linalg.eigvalsh(pseudo_inertia(body))[0] > 0 for body in bodies)
    assert mujoco.MjModel.from_xml_path(str(path)).nv == 6
    assert pinocchio.buildModelFromUrdf(str(path)).nv == 6


def test_a_bag_gives_values_a_plot_and_a_possible_urdf_and_then_a_payload(identify, folder):
    found = identify(write_bag(folder / "bag", messages(gantry.record(30), [(0,), (3, 2, 1)])))
    errors, results = found["percent_error"], folder / "identified"
    assert errors["before"] > 15 and errors["after"] < 1 and errors["urdf"] < 5  # it has no rotors or offsets
    assert found["samples"]["learned"] == 3000 and 400 < found["samples"]["checked"] < 800
    assert found["locked"] == {"grip": 0.002, "grip_2": 0.002} and found["moving"] == found["worse"] == []
    assert "carriage.moment" in found["unidentified"]  # it never turns
    assert "turret.dry_friction" not in found["unidentified"]
    assert 15 < found["directions"]["identified"] <= found["directions"]["visible"] < found["directions"]["all"] == 60
    assert (results / "torques.png").read_bytes().startswith(b"\x89PNG")

    assert_possible(results / "identified.urdf")
    written, (_, dq, _) = (results / "identified.urdf").read_text(), UNSEEN
    model = mujoco.MjModel.from_xml_string(written)
    friction = model.dof_damping[:4] * dq + model.dof_frictionloss[:4] * np.sign(dq)
    true = gantry.torques(*UNSEEN)
    assert np.linalg.norm(gantry.rigid_torques(written, *UNSEEN) + friction - true) < 0.05 * np.linalg.norm(true)
    assert "<!-- kept -->" in written and "package://a/b.stl" in (results / "identified-with-meshes.urdf").read_text()

    with adaptd.Daemon(results / "set.toml") as daemon, adaptd.connect(daemon.endpoint) as client:
        assert import_values(client, "arm", results / "values.json")["left"] == []
        dry = client.manage("arm").status()["params"]["turret.dry_friction"]
        assert dry["value"] == pytest.approx(0.9, rel=0.05) and dry["std"] < 0.05

    (folder / "loaded.csv").write_text(csv_text(gantry.record(10, seed=3, payload_kg=0.8)))
    assert "exists; choose another name" in identify("loaded.csv")
    loaded = identify("loaded.csv", "--payload-of", results / "values.json")
    assert loaded["params"]["payload_kg"]["value"] == pytest.approx(0.8, rel=0.03)


def test_coarse_stamps_and_a_torque_sensors_dropout_in_the_held_out_part_do_not_stop_a_fit(identify, folder):
    t, q, dq, torque = gantry.record(20, rate_hz=250)
    torque[-400:-397] = 65535
    (folder / "log.csv").write_text(csv_text((np.round(t, 2), q, dq, torque)))
    assert identify("log.csv")["percent_error"]["after"] < 3


def test_a_fast_log_is_learned_as_well_from_a_tenth_of_its_rows(identify, folder):
    (folder / "fast.csv").write_text(csv_text(gantry.record(20, rate_hz=1000)))
    assert identify("fast.csv")["percent_error"]["after"] < 1
    arm = Arm(gantry.urdf())
    log = read_csv(folder / "fast.csv", arm.joints, arm.joints, False).part(slice(3000))
    assert 280 < log.averaged().times.size <= 300


def test_no_more_combinations_count_as_identified_than_motion_can_show():
    arm = Arm(gantry.urdf())
    sure, unsure = (scoring.count_directions(arm, share**2 * np.eye(60)) for share in (0.1, 1.0))
    assert unsure["identified"] == 0 < sure["identified"] == sure["visible"] < sure["all"] == 60


@pytest.mark.slow
def test_the_report_says_what_a_joint_that_stood_still_leaves_unknown(folder):
    (folder / "robot.urdf").write_text(gantry.urdf())
    for name, seed in (("a.csv", 0), ("b.csv", 1)):
        times = np.arange(0, 12, 0.01)
        q, dq, ddq = (part * [0, 1, 1, 1] for part in gantry.motion(times, seed))
        currents = gantry.torques(q, dq, ddq) / [10, 2, 2, 5]
        (folder / name).write_text(csv_text((times, q, currents), words=("position", "current")))
    report = cli("identify", "robot.urdf", "a.csv", "--validate", "b.csv", "--scale", "10,2,2,5", cwd=folder).stdout
    identified, _, rest = report.partition("Not identified on their own:")
    assert "elbow.dry_friction" in identified and "rail." not in identified and "rail.dry_friction" in rest
    assert "Learned from 1,200 samples. Error (RMS) on 1,200 that were held out" in rest
    assert rest.partition("\nrail ")[2].split()[:6] == ["no", "data"] * 3
    assert float(rest.partition("all, of the signal")[2].split()[1].rstrip("%")) < 2


*MOTION, TORQUE = RECORDING = gantry.record(10)


@pytest.mark.parametrize("scales", [[10, 8, 8, 5], [-1, -1, -1, -1], [1, 1, -1, 1], [1e-3] * 4])
def test_efforts_in_another_unit_or_sign_are_refused_with_the_scale_that_fits(identify, folder, scales):
    (folder / "log.csv").write_text(csv_text((*MOTION, TORQUE / scales)))
    suggested = re.search(r"(--scale=(\S+)) would fit", identify("log.csv"))
    assert not (folder / "identified").exists()
    np.testing.assert_allclose(np.array(suggested[2].split(","), float), scales, rtol=0.15)


@pytest.mark.slow
def test_a_payload_is_not_weighed_from_currents_and_a_heavy_one_is_not_taken_for_them(identify, folder):
    (folder / "values.json").write_text(json.dumps(gantry.true_values(Arm(gantry.urdf(true=True)))))
    (folder / "log.csv").write_text(csv_text(gantry.record(8, payload_kg=4.0)))
    assert "would fit" in identify("log.csv", "--payload-of", "values.json", "--scale", "0.1")
    found = identify("log.csv", "--payload-of", "values.json")
    assert found["params"]["payload_kg"]["value"] == pytest.approx(4.0, rel=0.02)
    (folder / "log.csv").write_text(csv_text(RECORDING))
    assert identify("log.csv", "--payload-of", "values.json", "--force")["params"]["payload_kg"]["value"] < 0.02


def test_nothing_is_saved_from_a_fit_that_fails_on_other_motion(identify, folder):
    (folder / "log.csv").write_text(csv_text((*MOTION, 1.7 * TORQUE)))
    (folder / "other.csv").write_text(csv_text(gantry.record(4, seed=1)))
    assert "the fit is no better than the URDF" in identify("log.csv", "--validate", "other.csv")
    (folder / "noise.csv").write_text(csv_text((*MOTION, np.random.default_rng(0).normal(size=TORQUE.shape))))
    assert "do not follow the URDF's torque" in identify("noise.csv")
    assert "the fit explains too little" in identify("noise.csv", "--trust-scale")
    assert not (folder / "identified").exists()


@pytest.mark.slow
def test_a_joint_that_the_fit_makes_worse_is_named(identify, folder):
    cable = np.zeros_like(TORQUE)
    cable[:, 2] = 4.0  # it pulled at the elbow in one recording only
    (folder / "log.csv").write_text(csv_text((*MOTION, TORQUE + cable)))
    (folder / "other.csv").write_text(csv_text(RECORDING))
    assert identify("log.csv", "--validate", "other.csv")["worse"] == ["elbow"]


def test_a_moving_joint_is_never_silently_taken_to_stand_still(identify, folder):
    (folder / "log.csv").write_text(text := csv_text(RECORDING))
    assert '"elbow" is between' in identify("log.csv", "--joints", "rail,turret,telescope")
    assert '"turret" is between' in identify("log.csv", "--lock", "turret=0")
    (folder / "odd.csv").write_text(text.replace("elbow.position", "Ellbogen"))
    assert 'it has no positions of "elbow"; name their columns with --columns' in identify("odd.csv")

    # A gripper is too light to matter, and a joint without an effort still carries the others.
    header, *lines = text.replace("elbow.effort", "Ellbogen").splitlines()
    lines = [f"{line},{k // 300 % 2 * 0.02}" for k, line in enumerate(lines)]
    (folder / "grips.csv").write_text("\n".join([f"{header},grip.position", *lines]))
    found = identify("grips.csv")
    assert found["moving"] == ["grip", "grip_2"] and found["percent_error"]["after"] < 5
    assert found["outputs"]["elbow"]["rms_error"]["after"] is None


@pytest.mark.slow
def test_the_written_urdfs_load_with_dummy_links_shared_names_and_relative_meshes(identify, folder):
    (folder / "meshes").mkdir()
    (folder / "meshes/b.obj").write_text("v 0 0 0\nv 1 0 0\nv 0 1 0\nv 0 0 1\nf 1 3 2\nf 1 2 4\nf 1 4 3\nf 2 3 4\n")
    moments = " ".join(f'{key}="0"' for key in INERTIA_KEYS)
    dummy = f'<link name="load"><inertial><mass value="1e-9"/><inertia {moments}/></inertial>'
    text = gantry.urdf().replace('<link name="load">', dummy).replace('"sleeve"', '"elbow"')
    (folder / "robot.urdf").write_text(text.replace("package://a/b.stl", "meshes/b.obj"))
    (folder / "log.csv").write_text(csv_text(RECORDING))
    identify("log.csv", "-o", "results/first")
    for name in ("identified.urdf", "identified-with-meshes.urdf"):
        assert_possible(folder / "results/first" / name)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["absent.csv"], "absent.csv: No such file"),
        (["still.csv"], "the arm hardly moves"),
        (["still.csv", "--scale", "1,2"], '--scale needs one number, or one for each of "rail"'),
        (["still.csv", "--scale", "1,x"], '--scale needs a finite number, not "x"'),
        (["still.csv", "--lock", "elbow"], "--lock JOINT=POSITION needs a finite number"),
        (["still.csv", "--joints", "wrist"], 'no movable joint "wrist"'),
        (["still.csv", "--inputs", "a"], "--inputs does not apply to a URDF"),
        (["still.csv", "--from", "9"], "still.csv: it lasts 2.99 s"),
        (["."], "it is not a ROS bag"),
    ],
)
def test_a_mistake_is_one_line_and_writes_nothing(identify, folder, arguments, message):
    (folder / "still.csv").write_text(csv_text((np.arange(300) / 100, *np.full((3, 300, 4), 1e-3))))
    complaint = identify(*arguments)
    assert message in complaint and complaint.count("\n") == 1 and not (folder / "identified").exists()


@pytest.mark.parametrize("seed", range(3))
def test_any_values_and_any_urdf_become_possible(folder, seed):
    arm = Arm(re.sub('ixx="[^"]*"', 'ixx="0.5"', gantry.urdf()))  # more than the other two together
    random, stds = np.random.default_rng(seed), flat_stds(arm.params)
    row_products = RowProducts(4, stds.size)
    for sample in zip(*gantry.record(1 + 4 * seed), strict=True):
        if rows := arm.rows(*sample):
            row_products.add(sample[0], rows)
    possible = nearest_possible(arm.flat(arm.nominal) + 3 * stds * random.normal(size=stds.size), row_products, stds)
    with (folder / "new.urdf").open("wb") as file:
        urdf_file.write(urdf_file.without_meshes(urdf_file.with_values(arm, possible)), file)
    assert_possible(folder / "new.urdf")
    written = Arm(folder / "new.urdf")
    np.testing.assert_allclose(written.flat(written.nominal), possible, atol=1e-5)
