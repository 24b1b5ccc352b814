import numpy as np
import pytest
from rosbags.rosbag2 import StoragePlugin

import adaptd
from adaptd.identify.bag_file import read_bag
from adaptd.identify.csv_file import read_csv
from adaptd.models.urdf import Urdf
from tests.identify.logs import csv_text, write_bag
from tests.models import gantry

URDF = Urdf(gantry.urdf())
T, Q, DQ, TORQUE = RECORDING = gantry.record(2)
CLEAN = csv_text(RECORDING)
HEADER, *LINES = CLEAN.splitlines(keepends=True)
NUMBERED = {"pattern": "{word}{n}", "words": ("q", "dq", "tau"), "time": "t"}


def read(folder, content, scales=()):
    path = folder / "log.csv"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return read_csv(path, URDF.movable, gantry.JOINTS, bool(scales)).of(URDF, gantry.JOINTS, scales or [1.0])


def assert_is_the_recording(log):
    np.testing.assert_allclose(log.times, T, atol=1e-9)
    np.testing.assert_allclose(log.states, np.stack([Q, DQ, TORQUE], 1), rtol=1e-12)


FORMS = {
    "clean": CLEAN,
    "windows": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "decimal commas": HEADER.replace(",", ";") + "".join(LINES).replace(",", ";").replace(".", ","),
    "tabs": CLEAN.replace(",", "\t"),
    "spaces": "# " + CLEAN.replace(",", "  "),
    "title and empty rows": "Run 3, Tuesday\n\n" + CLEAN + ",,,\n\n",
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "no last newline": CLEAN.rstrip(),
    "last line cut": CLEAN + LINES[0][:70],
    "last line cut at a sign": CLEAN + LINES[0].rpartition(",")[0] + ",-1e",
    "two files joined": HEADER + "".join(LINES[:50]) + HEADER + "".join(LINES[50:]),
    "numbered": csv_text(RECORDING, **NUMBERED),
    "capitals": csv_text(RECORDING, '"{joint} {word}"', time="Time (s)").title().replace("E-", "e-"),
    "plotjuggler": csv_text(RECORDING, "/joint_states/{joint}/{word}", time="__time"),
    "units": csv_text(
        (T * 1e3, np.degrees(Q), DQ * 1e3, TORQUE),
        "j{n} {word}",
        ("pos (°)", "vel [mm/s]", "torque (N·m)"),
        "time_ms",
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_csv_as_people_save_it(folder, form):
    assert_is_the_recording(read(folder, FORMS[form]))


def test_currents_are_scaled_and_targets_are_not_taken_for_measurements(folder):
    scales, words = [2.0, 4.0, -8.0, 0.5], ("actual_q", "target_q", "actual_qd", "actual_current")
    text = csv_text((T, Q, Q + 1, DQ, TORQUE / scales), "{word}_{n}", words, "timestamp")
    assert_is_the_recording(read(folder, text, scales))
    with pytest.raises(adaptd.Invalid, match='"actual_current_0" is a current; .* --scale'):
        read(folder, text)


def test_velocities_of_zero_are_taken_as_missing(folder):
    assert np.isnan(read(folder, csv_text((T, Q, 0 * DQ, TORQUE))).states[:, 1]).all()


MISTAKES = {
    'no line names its columns; .*"rail.position"': "".join(LINES),
    "it has no samples": HEADER,
    "save it as CSV in UTF-8": CLEAN.encode("utf-16"),
    "line 2: it has 4 fields, but the header has 13": HEADER + "1,2,3,4\n" + "".join(LINES),
    'line 3: "1.2.3" in column "time"': CLEAN.replace(repr(float(T[1])), "1.2.3"),
    'columns "rail.position" and "q rail" say the same': CLEAN.replace("turret.position", "q rail"),
    "has a unit that is not known": CLEAN.replace("rail.effort", "rail.effort (lbf)"),
    'no positions of "turret"': CLEAN.replace("turret.position", "x"),
    "number 5 joints from 0": csv_text(RECORDING, **NUMBERED).replace("tau3", "tau4"),
    "put the unit in the column's name": csv_text((T * 1e3, Q, DQ, TORQUE)),
    '"rail" is far outside its limits': csv_text((T, Q * 1e3, DQ * 1e3, TORQUE)),
    '"turret" travels 0.017': csv_text((T, Q, DQ * [1, 57.3, 1, 1], TORQUE)),
    "oldest first": HEADER + "".join(LINES[::-1]),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_csv_that_could_be_misread_is_refused(folder, message):
    with pytest.raises(adaptd.Invalid, match=f"log.csv: .*{message}"):
        read(folder, MISTAKES[message])


@pytest.mark.parametrize("storage", list(StoragePlugin))
def test_a_bag_is_read_from_its_folder_or_its_file(folder, storage):
    bag = write_bag(folder / "bag", RECORDING, storage)
    for path in (bag, *bag.iterdir()):
        log = read_bag(path, URDF.movable, None)
        assert (log.usual_joints(), log.usual_position("grip")) == (list(gantry.JOINTS), 0.002)
        assert_is_the_recording(log.of(URDF, gantry.JOINTS, [1.0]))
    file = next(bag.glob("bag*"))
    file.write_bytes(file.read_bytes()[:5000])
    with pytest.raises(adaptd.Invalid, match="not a whole ROS 2 bag"):
        read_bag(bag, URDF.movable, None)


def test_a_bag_of_two_arms_or_of_another_arm_says_what_it_has(folder):
    bag = write_bag(folder / "bag", RECORDING, topics=("/left", "/right"))
    with pytest.raises(adaptd.Invalid, match='the topics for --topic are "/left" and "/right"'):
        read_bag(bag, URDF.movable, None)
    assert read_bag(bag, URDF.movable, "left").times.size == 2 * T.size
    with pytest.raises(adaptd.Invalid, match='its joints are "telescope", .* but the URDF\'s are "wrist"'):
        read_bag(bag, ["wrist"], "left")
