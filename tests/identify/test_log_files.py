import gzip
import sqlite3
from contextlib import closing
from datetime import datetime, timedelta

import mcap.writer
import numpy as np
import pytest
from rosbags import rosbag1
from rosbags.rosbag2 import CompressionMode, StoragePlugin
from rosbags.typesys import Stores, get_typestore

import adaptd
from adaptd.identify.arm.joint_files import read_bag, read_csv
from adaptd.identify.arm.joint_log import JointLog
from adaptd.identify.logs.csv_file import CsvFile
from adaptd.identify.logs.headings import name_list
from adaptd.models.urdf import Urdf
from tests.identify.logs import JOINT_STATE, TYPES, csv_text, messages, write_bag
from tests.models import gantry

URDF = Urdf(gantry.urdf())
T, Q, DQ, TORQUE = RECORDING = gantry.record(2)
CLEAN = csv_text(RECORDING)
HEADER, *LINES = CLEAN.splitlines(keepends=True)
NUMBERED = {"pattern": "{word}{n}", "words": ("q", "dq", "tau"), "time": "t"}


def read(folder, content, scales=(), columns=None, name="log.csv"):
    path = folder / name
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    log = read_csv(path, URDF.movable, gantry.JOINTS, bool(scales), name_list(columns))
    return log.of(URDF, gantry.JOINTS, scales or [1.0])


def bag_log(path):
    return read_bag(path, URDF.movable, None).of(URDF, gantry.JOINTS, [1.0])


def assert_is_the_recording(log):
    np.testing.assert_allclose(log.times - log.times[0], T - T[0], atol=2e-6)
    np.testing.assert_allclose(log.states, np.stack([Q, DQ, TORQUE], 1), rtol=1e-11)


def with_times(heading, spell):
    """The clean file, with each time written by `spell`."""
    lines = (f"{spell(t)},{line.partition(',')[2]}" for t, line in zip(T.tolist(), LINES, strict=True))
    return HEADER.replace("time", heading) + "".join(lines)


def clock(form, start=datetime(2025, 1, 31, 10)):
    return lambda t: (start + timedelta(seconds=t)).strftime(form)


def rostopic(stamps):
    """As `rostopic echo -p` writes two publishers of one topic."""
    fields = [f"field.{word}{n}" for word in ("name", "position", "velocity", "effort") for n in (0, 1)]
    lines = [",".join(["%time", "field.header.seq", "field.header.stamp", "field.header.frame_id", *fields])]
    for t, *state in zip(*RECORDING, strict=True):
        for group in ([3, 0], [1, 2]):
            ns = 1_700_000_000 * 10**9 + round(t * 1e9)
            start = [ns + stamps * hash(t) % 10**6, 7, ns * stamps, "", *(gantry.JOINTS[i] for i in group)]
            lines.append(",".join(map(str, [*start, *np.array(state)[:, group].ravel().tolist()])))
    return "\n".join(lines) + "\n"


IN_UNITS = csv_text((T * 1e3, np.degrees(Q), DQ, TORQUE)).partition("\n")[2]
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
    "zeros after a power cut": CLEAN + LINES[0][:-9] + "\0" * 10**5,
    "two files joined": HEADER + "".join(LINES[:50]) + HEADER + "".join(LINES[50:]),
    "numbered": csv_text(RECORDING, **NUMBERED),
    "capitals": csv_text(RECORDING, '"{joint} {word}"', time="Time (s)").title().replace("E-", "e-"),
    "plotjuggler": csv_text(RECORDING, "/joint_states/{joint}/{word}", time="__time"),
    "a row of units": HEADER + ",".join(["ms", *["deg"] * 4, *["rad/s"] * 4, *["Nm"] * 4]) + "\n" + IN_UNITS,
    "units in brackets": "Run 3\n" + HEADER + ",".join(["[ms]", *["[°]"] * 4, *[""] * 8]) + "\n" + IN_UNITS,
    "a row of no units": HEADER + "-," * 12 + "-\n" + "".join(LINES),
    "settings above the header": "rate,100" + "," * 11 + "\njoints,4\n" + CLEAN,
    "time of day": with_times("time", clock("%H:%M:%S.%f")),
    "past midnight": with_times("time", clock("%H:%M:%S.%f", datetime(2025, 1, 31, 23, 59, 59))),
    "minutes and seconds": with_times("time", clock("%M:%S.%f")),
    "ISO dates": with_times("timestamp", clock("%Y-%m-%dT%H:%M:%S.%fZ")),
    "local dates": with_times("time", clock("%d/%m/%Y %H:%M:%S.%f")),
    "twelve hours": with_times("time", clock("%m/%d/%Y %I:%M:%S.%f %p", datetime(2025, 1, 31, 12, 59, 59))),
    "pandas' durations": with_times("time", clock("0 days %H:%M:%S.%f")),
    "minutes": with_times("Time (min)", lambda t: t / 60),
    "msec": with_times("Time [msec]", lambda t: t * 1e3),
    "sec and nanosec": with_times("sec,nanosec", lambda t: f"{int(t) + 1_700_000_000},{round(t % 1 * 1e9)}"),
    "a header's stamp": with_times("header.stamp.secs,header.stamp.nsecs", lambda t: f"{int(t)},{round(t % 1 * 1e9)}"),
    "rostopic": rostopic(stamps=True),
    "rostopic without stamps": rostopic(stamps=False),
    "typeset minus": CLEAN.replace(",-", ",\N{MINUS SIGN}"),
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


def test_a_compressed_csv(folder):
    assert_is_the_recording(read(folder, gzip.compress(CLEAN.encode()), name="log.csv.gz"))
    with pytest.raises(adaptd.Invalid, match="it is damaged"):
        read(folder, gzip.compress(CLEAN.encode())[:-99], name="log.csv.gz")


def test_columns_names_what_the_file_does_not(folder):
    assert_is_the_recording(read(folder, IN_UNITS, columns="t (ms),q1..q4 (deg),dq1..4,tau1..tau4"))
    odd = HEADER.replace("time", "Zeit [ms]").replace("position", "position (deg)").replace("turret.position", "Turm")
    assert_is_the_recording(read(folder, odd + IN_UNITS, columns="time=zeit,turret.q=Turm"))
    for columns, message in {
        "time=Uhr": 'no column is named "Uhr"; it has "Zeit',
        "t,q1..q20": "--columns has 21 names, but the file has 13 columns",
        "t,q1=Turm": "either names in order or pairs",
        None: "say which it is with --columns time=HEADING",
    }.items():
        with pytest.raises(adaptd.Invalid, match=message):
            read(folder, odd + IN_UNITS, columns=columns)


def test_currents_are_scaled_and_targets_are_not_taken_for_measurements(folder):
    scales, words = [2.0, 4.0, -8.0, 0.5], ("actual_q", "target_q", "actual_qd", "actual_current")
    text = csv_text((T, Q, Q + 1, DQ, TORQUE / scales), "{word}_{n}", words, "timestamp")
    assert_is_the_recording(read(folder, text, scales))
    with pytest.raises(adaptd.Invalid, match='"actual_current_0" is a current; .* --scale'):
        read(folder, text)


def test_velocities_of_zero_are_taken_as_missing(folder):
    assert np.isnan(read(folder, csv_text((T, Q, 0 * DQ, TORQUE))).states[:, 1]).all()


MISTAKES = {
    "no line names its 13 columns; name them in order with --columns": "".join(LINES),
    'use --columns to give names such as "rail.position"': CLEAN.replace("position", "Lage"),
    "not UTF-8 text, as byte 0xb0 shows": CLEAN.replace("position", "position (°)").encode("latin-1"),
    "line 1 is not UTF-8 text": CLEAN.encode("utf-16-le"),
    "line 3 is not UTF-8 text": HEADER + LINES[0] + "\0" * 10**5 + "".join(LINES),
    "line 1 is past the limit": "x" * 10**5,
    'line 4: "noon" in column "time" is not a time': with_times("time", lambda t: "noon" if t == T[2] else "10:00:00"),
    'line 2: "1,234" in column "time" is not a plain number': CLEAN.replace(repr(float(T[0])), '"1,234"'),
    "it has no samples": HEADER,
    "save it as CSV in UTF-8": CLEAN.encode("utf-16"),
    "line 2: it has 4 fields, but the table has 13": HEADER + "1,2,3,4\n" + "".join(LINES),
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


@pytest.mark.parametrize(
    ("storage", "mender"), [(StoragePlugin.MCAP, "mcap recover"), (StoragePlugin.SQLITE3, ".recover")]
)
def test_a_bag_is_read_from_its_folder_or_its_file(folder, storage, mender):
    bag = write_bag(folder / "bag", messages(RECORDING), storage)
    for path in (bag, *bag.iterdir()):
        assert_is_the_recording(bag_log(path))
    file = next(bag.glob("bag*"))
    file.write_bytes(file.read_bytes()[:5000])
    (bag / "metadata.yaml").unlink()  # a recorder that was killed has not written it
    with pytest.raises(adaptd.Invalid, match=f"not a whole ROS bag .*{mender}"):
        bag_log(bag)


@pytest.mark.parametrize("compression", [CompressionMode.FILE, CompressionMode.MESSAGE])
def test_a_compressed_bag(folder, compression):
    assert_is_the_recording(bag_log(write_bag(folder / "bag", messages(RECORDING), compression=compression)))


def test_a_topic_without_a_definition_does_not_spoil_a_bag(folder):
    feedback = "control_msgs/action/FollowJointTrajectory_FeedbackMessage"
    with (folder / "bag.mcap").open("wb") as file:
        writer = mcap.writer.Writer(file)
        writer.start("ros2")
        other = writer.register_channel("/_action/feedback", "cdr", writer.register_schema(feedback, "unknown", b""))
        ours = writer.register_channel("/joint_states", "cdr", writer.register_schema(JOINT_STATE, "ros2msg", b""))
        for k, message in enumerate(messages(RECORDING)):
            writer.add_message(other, k, b"\0\1\0\0", k)
            writer.add_message(ours, k, bytes(TYPES.serialize_cdr(message, JOINT_STATE)), k)
        writer.finish()
    assert_is_the_recording(bag_log(folder / "bag.mcap"))

    bag = write_bag(folder / "bag", messages(RECORDING), StoragePlugin.SQLITE3)
    with closing(sqlite3.connect(next(bag.glob("*.db3")))) as database, database:
        database.execute("INSERT INTO topics VALUES (9, '/_action/feedback', ?, 'cdr', '', '')", [feedback])
        database.execute("INSERT INTO message_definitions VALUES (9, ?, 'unknown', '', '')", [feedback])
    assert_is_the_recording(bag_log(bag))


def test_a_ros_1_bag(folder):
    types = get_typestore(Stores.ROS1_NOETIC)
    with rosbag1.Writer(folder / "run.bag") as writer:
        connection = writer.add_connection("joint_states", JOINT_STATE, typestore=types)
        for k, message in enumerate(messages(RECORDING, types=types), 1):
            writer.write(connection, k, types.serialize_ros1(message, JOINT_STATE))
    assert_is_the_recording(bag_log(folder / "run.bag"))


def test_joints_that_come_in_messages_of_their_own_are_put_together(folder):
    assert_is_the_recording(bag_log(write_bag(folder / "bag", messages(RECORDING, [(2,), (0, 1), (3,)]))))


def test_publishers_with_their_own_rates_and_stamps_are_interpolated():
    stamps = [np.arange(0, 6, 0.01), np.arange(0.0013, 6, 0.007)]
    times, order = np.concatenate(stamps), np.argsort(np.concatenate(stamps))
    states = np.stack(gantry.motion(times), 1)
    states[:, 0, 1] = (states[:, 0, 1] + np.pi) % (2 * np.pi) - np.pi
    states[:600, :, 1:3] = states[600:, :, ::3] = np.nan
    log = JointLog("log", gantry.JOINTS, times[order], states[order]).of(URDF, gantry.JOINTS, [1.0])
    assert log.times.size > 500
    errors = log.states - np.stack(gantry.motion(log.times), 1)
    assert np.abs(np.sin(errors[1:] / 2)).max() < 1e-3

    states[:600][np.arange(600) % 100 > 0] = np.nan
    with pytest.raises(adaptd.Invalid, match='"rail" comes too seldom'):
        JointLog("log", gantry.JOINTS, times[order], states[order]).of(URDF, gantry.JOINTS, [1.0])


def test_a_bag_of_two_arms_or_of_another_arm_says_what_it_has(folder):
    bag = write_bag(folder / "bag", messages(RECORDING), topics=("/left", "/right"))
    with pytest.raises(adaptd.Invalid, match='the topics for --topic are "/left" and "/right"'):
        read_bag(bag, URDF.movable, None)
    assert read_bag(bag, URDF.movable, "left").times.size == 2 * T.size
    with pytest.raises(adaptd.Invalid, match='its joints are "telescope", .* but the URDF\'s are "wrist"'):
        read_bag(bag, ["wrist"], "left")


def test_a_long_csv_that_stops_being_plain_keeps_its_rows_and_line_numbers(folder):
    lines = [f"{k / 100},{k}\n" for k in range(12_000)]
    lines[11_000] = "110.0,\n"
    (folder / "log.csv").write_text("".join(["t,x\n", *lines]))
    times, numbers, _ = CsvFile(folder / "log.csv").read([1])
    np.testing.assert_array_equal(times, np.arange(12_000) / 100)
    np.testing.assert_array_equal(numbers[:, 0], np.where(times == 110, np.nan, np.arange(12_000)))
    (folder / "log.csv").write_text("".join(["t,x\n", *lines, "120,many\n"]))
    with pytest.raises(adaptd.Invalid, match='line 12002: "many"'):
        CsvFile(folder / "log.csv").read([1])
