import io
import os
import tracemalloc

import numpy as np
import pytest
from mcap.reader import make_reader
from mcap.writer import Writer

import adaptd
from adaptd.cli.settings import parse_choices
from adaptd.protocol.entries import ENTRY, EntryKind
from adaptd.replay.variants import variants
from adaptd.schema import recordings
from adaptd.schema.sets import SetSpec
from tests.replay.support import dumped, fit_rows, fitting, replayed
from tests.support import cli, cli_json, spec, until


def test_the_story_names_moves_senders_refusals_and_commands(daemon, client, folder):
    params = {name: {"init": 0.0, "min": -9.0, "max": 9.0, "unit": "kg"} for name in ("mass", "$drag$", "idle")}
    opened = client.create("s", {**spec(screen=False), "params": params})
    with adaptd.connect(daemon.endpoint, shared_memory=True) as second:
        other = second.open("s")
        for index in range(300):
            opened.step([0.001, 0.0, 0.0])
            other.step([-0.5 if 200 <= index < 204 else 0.0, 0.0, 0.0])
    with pytest.raises(adaptd.Refused):
        client.request("step", set="s", gradient=[np.nan] * 3)
    opened.assign({"$drag$": 4.0})
    file = folder / "run.mcap"
    cli("dump", "s", file, "-e", daemon.endpoint)
    assert "exists" in cli("dump", "s", file, "-e", daemon.endpoint, check=False).stderr

    story = cli("replay", file).stdout
    for part in (
        "601 inputs",
        "matches the live run bit for bit",
        "mass went from 0 to 1.7 kg",
        f"(process {os.getpid()}) over shared memory.",
        "by +4, through a command (assign)",
        "idle stayed at 0",
        "the control socket sent 1.\n    1 refused as non_finite",
        "assign {$drag$ = 4",
    ):
        assert part in story
    assert (folder / "run-replay.png").read_bytes().startswith(b"\x89PNG")
    found = cli_json("replay", file, "--no-plot")
    assert found["values"] == {name: opened.latest()[name] for name in params}
    assert found["moved_most"]["mass"]["move"] == pytest.approx(2.0, abs=0.01)
    refusal = cli("replay", file, "lr=0.1", check=False)
    assert refusal.returncode == 1 and "gradients, which depended on the values of the time" in refusal.stderr


def test_a_shadow_set_and_a_trial_that_ran_out_are_told_as_such(client, folder):
    opened = client.create("s", fitting())
    fit_rows(opened, 100, truth=(0.1, 0.1, 0.1))
    opened.trial({"x": [9.0, 0.1, 0.1]}, for_s=0.05)
    until(lambda: any(event["action"] == "end_trial" for event in opened.history()))
    opened.configure(shadow=True)
    published = fit_rows(opened, 100, truth=(0.2, 0.2, 0.2))
    found = replayed(dumped(client, folder), {"shadow": False})
    times = {event["action"]: event["time"] for event in found["events"]}
    assert len(found["events"]) == 4 and times["end_trial"] <= min(times["assign"] + 0.05, times["configure"])
    assert "trial" in found["moved_most"]["x"]["by"] and found["shadow"]
    assert found["values"]["x"].tolist() == published["x"].tolist()
    assert found["estimate"]["x"].tolist() == opened.status()["params"]["x"]["candidate"]


def test_what_the_screen_held_back_is_counted_as_in_status(client, folder):
    opened = client.create("s", spec(3, {"name": "rls"}))
    fit_rows(opened, 1000)
    opened.fit([1.0, 1.0, 1.0], 1e4)
    found = replayed(dumped(client, folder))
    assert found["screened"] == opened.status()["screened"] and found["senders"][0]["screened"]["spike"]["count"]


@pytest.mark.parametrize(
    "changes",
    [
        {"forgetting": 0.9},
        {"optimizer": {"name": "adam", "lr": 0.01}},
        {"params": {"x": {"init": 1.0, "max": 2.5}}},
    ],
)
def test_a_what_if_ends_where_a_live_set_with_those_settings_does(client, folder, changes):
    first, second = (client.create(name, fitting(clock="steps")) for name in ("s", "other"))
    second.configure(**changes)
    table = client.request("spec", set="other")["spec"]
    client.delete("other")
    second = client.create("other", table)
    for opened in (first, second):
        fit_rows(opened, 200)
        opened.reset()
        opened.configure(leak=0.5)
        opened.freeze("x[0]")
        fit_rows(opened, 100, seed=1)
    found = replayed(dumped(client, folder), changes)
    assert found["values"]["x"].tolist() == first.latest()["x"].tolist() != second.latest()["x"].tolist()
    assert found["what_if"][0]["values"]["x"].tolist() == second.latest()["x"].tolist()


def test_the_loss_is_on_rows_not_yet_learned_from(client, folder):
    opened, random, losses = client.create("s", fitting()), np.random.default_rng(0), []
    before = opened.latest()["x"].copy()
    for _ in range(51):
        rows, targets, weights = random.normal(size=(2, 3)), random.normal(size=2), random.random(2)
        losses.append(np.mean(weights * (rows @ before - targets) ** 2))
        before = opened.fit(rows, targets, weights)["x"].copy()
    found = replayed(dumped(client, folder))
    assert found["loss"] == pytest.approx(np.mean(losses))
    assert found["median_loss"] == pytest.approx(np.median(losses), rel=0.02)


def test_a_list_compares_settings_and_a_what_if_gets_the_rows_that_a_trip_refused(client, folder):
    guard = {"max_loss": 20.0, "smooth_s": 0.01, "for_s": 0.02}
    opened = client.create("s", fitting(clock="steps", guard=guard, optimizer={"name": "rls", "forgetting": 1.0}))
    fit_rows(opened, 300)
    for row in np.random.default_rng(1).normal(size=(300, 3)):
        opened.observe(row, row @ [9.0, -9.0, 9.0])
    with pytest.raises(adaptd.Refused, match="frozen"):
        fit_rows(opened, 1)
    story = cli("replay", dumped(client, folder), "forgetting=0.9,1.0", "guard=none", "--plot", folder / "p.svg").stdout
    assert "the guard tripped" in story and "The lowest mean loss: forgetting=0.9 guard=none." in story
    assert "forgetting=1.0 guard=none" in (folder / "p.svg").read_text()


@pytest.mark.parametrize(
    ("texts", "labels"),
    [
        (["lr=[0.1, 0.2]", "screen=true,false"], [f"lr={a} screen={b}" for a in (0.1, 0.2) for b in ("true", "false")]),
        (["optimizer=[rls,nlms]"], ["optimizer=rls", "optimizer=nlms"]),
        (["forgetting=0.9, none"], ["forgetting=0.9", "forgetting=none"]),
        (["params.x.max=[1,2,3]"], ["params.x.max=[1, 2, 3]"]),
        (["params.x.max=1,2,3"], [f"params.x.max={n}" for n in (1, 2, 3)]),
        (["params.x.max=[[1,2,3],[4,5,6]]"], ["params.x.max=[1, 2, 3]", "params.x.max=[4, 5, 6]"]),
    ],
)
def test_lists_are_alternatives_unless_they_have_a_parameters_shape(texts, labels):
    assert [variant.label for variant in variants(parse_choices(texts), SetSpec.check(spec()))] == labels


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"lrr": 1}, 'unknown key "lrr"'),
        ({"lr": []}, "empty list"),
        ({"lr": [0.1] * 65}, "past the limit of 64"),
        ({"max_age": 1}, "cannot be tried"),
        ({"dtype": "float32"}, "dtype cannot change"),
    ],
)
def test_settings_that_cannot_be_tried_are_refused(client, folder, settings, message):
    client.create("s", fitting())
    with pytest.raises(adaptd.Invalid, match=message):
        replayed(dumped(client, folder), settings)


def test_a_file_that_is_cut_or_damaged_anywhere_is_read_as_far_as_it_goes(client, folder):
    opened = client.create("s", fitting())
    values = [opened.latest()["x"].tolist(), *(fit_rows(opened, 1, seed=seed)["x"].tolist() for seed in range(600))]
    whole, path, counts = dumped(client, folder).read_bytes(), folder / "cut.mcap", []
    for length in range(0, len(whole), len(whole) // 60):
        for content in (whole[:length], whole[:length] + b"\xff" * 9 + whole[length + 9 :]):
            path.write_bytes(content)
            try:
                found = replayed(path)
            except adaptd.Invalid:
                assert length < len(whole) / 4
                continue
            assert found["values"]["x"].tolist() == values[found["inputs"]]
            if len(content) == length:
                assert found["ended_early"] == "the file is cut short"
                counts.append(found["inputs"])
    assert counts == sorted(counts) and len(set(counts)) > 30 and counts[-1] == 600


def test_a_replay_ends_before_a_chunk_that_readers_skip(client, folder):
    opened = client.create("s", fitting())
    values = [opened.latest()["x"].tolist(), *(fit_rows(opened, 1, seed=seed)["x"].tolist() for seed in range(600))]
    path = dumped(client, folder)
    whole = path.read_bytes()
    with path.open("rb") as file:
        starts = [chunk.chunk_start_offset for chunk in make_reader(file).get_summary().chunk_indexes]
    for start in starts[len(starts) // 2 :][:10]:
        path.write_bytes(whole[:start] + b"\xff" + whole[start + 1 :])
        found = replayed(path)
        assert found["ended_early"] == "the file is damaged"
        assert found["values"]["x"].tolist() == values[found["inputs"]]


def test_other_files_get_a_clear_error(client, folder, monkeypatch):
    path = folder / "other.mcap"
    path.write_text("[sets.arm]\nrate_hz = 100")
    with pytest.raises(adaptd.Invalid, match="not an MCAP file"):
        replayed(path)
    writer = Writer(str(path))
    writer.start()
    writer.finish()
    with pytest.raises(adaptd.Invalid, match="holds no inputs"):
        replayed(path)
    client.create("s", spec())
    with monkeypatch.context() as patch:
        patch.setattr(recordings, "FORMAT", 2)
        path = dumped(client, folder)
    with pytest.raises(adaptd.Invalid, match="format 2, and this adaptd reads 1"):
        replayed(path)


def with_inputs(client, folder, count, **header):
    """A recording of a new set of three elements, followed by made-up observations."""
    excerpt, file = client.request("dump", set="s"), io.BytesIO()
    inputs = np.zeros(count, [("header", ENTRY), ("numbers", float, 4)])
    at = np.frombuffer(excerpt["entries"], ENTRY, 1)["at"][0] + 10**12 + np.arange(count) * 10**6
    for key, value in {"length": 32, "kind": EntryKind.INPUT, "submitted": 1, "rows": 1, "at": at, **header}.items():
        inputs["header"][key] = value
    inputs["numbers"] = np.random.default_rng(0).normal(size=(count, 4))
    recordings.write_dump(file, "s", {**excerpt, "entries": excerpt["entries"] + inputs.tobytes()})
    (folder / "made.mcap").write_bytes(file.getvalue())
    return folder / "made.mcap"


def test_idle_time_after_the_last_input_is_no_part_of_a_move_or_the_plot(client, folder):
    opened = client.create("s", fitting())
    fit_rows(opened, 1030)  # enough that segments have several inputs, and the last is left open
    fit_rows(opened, 1, truth=(1e4, 1e4, 1e4))
    until(lambda: opened.status()["since_step"] > 0.05)
    found = replayed(dumped(client, folder))
    assert found["moved_most"]["x"]["to"] < found["seconds"] - 0.05


def test_a_wait_for_the_first_input_is_no_part_of_a_move(client, folder):
    client.create("s", fitting())
    most = replayed(with_inputs(client, folder, 5000))["moved_most"]["x"]
    assert 1000 <= most["from"] < most["to"] < most["from"] + 0.2


@pytest.mark.parametrize("sound", [0, 2])
def test_an_input_that_claims_more_rows_than_it_has_ends_the_replay(client, folder, sound):
    client.create("s", fitting())
    found = replayed(with_inputs(client, folder, sound + 3, rows=[1] * sound + [2**31, 1, 1]))
    assert found["ended_early"] == "the file is damaged" and found["accepted"] == sound


def test_memory_does_not_grow_with_a_recordings_length(client, folder, monkeypatch):
    monkeypatch.setattr("adaptd.replay.playback._BATCH_BYTES", 2**16)
    monkeypatch.setattr(recordings, "_LONGEST_PIECE", 2**16)
    client.create("s", fitting())
    peaks = []
    for count in (10, 50_000, 400_000):
        path = with_inputs(client, folder, count)
        tracemalloc.start()
        assert replayed(path)["inputs"] == count
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[2] < peaks[1] + 2**20


@pytest.mark.parametrize("joints", [1, 2])
def test_rests_and_spikes_do_not_count_for_any_settings(client, folder, joints):
    """The last joint is mostly parked, with stiction. Any other keeps moving."""
    opened = client.create("s", spec(2, "rls", {"init": [25.0, 75.0]}, rate_hz=100, clock="steps"))
    random = np.random.default_rng(0)
    for tick in range(2400):
        phase, parked = np.pi * tick / 100, tick % 800 >= 200
        rows = np.array([[9.8 + 2 * np.cos(phase), 0.6 * np.sin(phase)]] * joints)
        rows[-1] = [9.8, 0.0] if parked else rows[-1]
        forces = rows @ [26.0, 80.0] + random.normal(0, 2, joints)
        forces[-1] += 25 * parked + 5000 * (tick == 1700)
        opened.fit(rows, forces)
    file = dumped(client, folder)
    found = replayed(file, {"screen": [True, False]})
    same, unscreened = found["what_if"]
    assert same["loss"] == found["loss"] < min(unscreened["loss"], 100)


def test_a_what_if_has_its_own_plot(client, folder):
    fit_rows(client.create("s", fitting()), 20)
    cli("replay", dumped(client, folder), "forgetting=0.9")
    assert [path.name for path in folder.glob("*.png")] == ["dump-what-if.png"]
