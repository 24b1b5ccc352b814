import json
import math
import resource
import zipfile

import numpy as np
import pytest
import yaml

import adaptd
from adaptd.client.transfer import export_values, import_values, value_files
from adaptd.client.transfer.whole_file import whole_file
from adaptd.schema.config import load_config
from tests.support import cli, cli_json, spec

LEARNED = {"mass": 0.1 + 0.2, "file": [1e-5, -2.5e20], "größe/x": [[1.0, 2.0, 3.0], [4.0, 5.0, 1 / 3]]}


@pytest.fixture
def shared_memory():
    """Files go through the control socket, so one transport is enough."""
    return None


def arm(**changes):
    params = {
        "mass": {"init": 1.0, "min": 0.0, "max": 5.0, "unit": "kg"},
        "file": {"init": [0.0, 0.0], "min": [-1.0, -math.inf], "max": math.inf},
        "größe/x": {"init": 0.0, "shape": [2, 3], "min": -9.0, "max": 9.0, "scale": 9.0},
    }
    for name, change in changes.items():
        params[name] = change and {**params.get(name, {}), **change}
    return spec(params={name: param for name, param in params.items() if param})


def values(client, name):
    return client.request("get", set=name)["values"]


@pytest.fixture
def sim(client):
    client.create("sim", arm()).assign(LEARNED)
    return client.manage("sim")


@pytest.mark.parametrize("suffix", ["json", "npz", "JSON"])
def test_values_arrive_exactly_and_by_name(client, sim, folder, suffix):
    reordered = arm()
    reordered["params"] = dict(reversed(reordered["params"].items()))
    client.create("robot", reordered)
    export_values(client, "sim", folder / f"a.{suffix}")
    done = import_values(client, "robot", folder / f"a.{suffix}")
    assert values(client, "robot") == LEARNED
    assert (done["params"], done["left"]) == (list(LEARNED), [])


def test_other_programs_can_read_and_write_the_files(client, sim, folder):
    export_values(client, "sim", folder / "a.json")
    strict = json.loads((folder / "a.json").read_bytes(), parse_constant=pytest.fail)
    assert strict["params"]["file"] == {"value": LEARNED["file"], "min": [-1.0, None], "max": None}
    export_values(client, "sim", folder / "a.npz", ["mass", "größe/x"])
    arrays = dict(np.load(folder / "a.npz"))
    assert arrays["größe/x"].tolist() == LEARNED["größe/x"]
    np.savez(folder / "edited.npz", **{**arrays, "mass": 2})
    np.savez_compressed(folder / "bare.npz", mass=np.float32(3))
    (folder / "bare.json").write_text('{\r\n"mass": 4}\r\n', encoding="utf-8-sig")
    (folder / "wide.json").write_text('{"mass": 5, "gro\u0308ße/x": [[0, 0, 0], [0, 0, 0]]}', encoding="utf-16")
    for mass, name in enumerate(["edited.npz", "bare.npz", "bare.json", "wide.json"], 2):
        assert "file" in import_values(client, "sim", folder / name)["left"]
        assert values(client, "sim")["mass"] == mass


@pytest.mark.parametrize("suffix", ["json", "npz"])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"größe/x": {"shape": [3, 2]}}, r"has shape \(2, 3\), not \(3, 2\)"),
        ({"mass": {"shape": [1]}}, r"has shape \(\), not \(1,\)"),
        ({"mass": {"unit": "g"}}, 'is in "kg", not "g"'),
        ({"mass": {"max": 6.0}}, '"mass" has max 5.0, not 6.0'),
        ({"file": {"min": [-1.0, -1e30]}}, r"min -inf, not -1e\+30 \(element 1\)"),
        ({"file": None}, 'the set has no parameter "file"'),
    ],
)
def test_a_mismatch_changes_nothing(client, sim, folder, suffix, changes, message):
    client.create("robot", arm(**changes))
    before = values(client, "robot")
    export_values(client, "sim", folder / f"a.{suffix}")
    with pytest.raises(adaptd.Invalid, match=f"a.{suffix}: .*{message}.*nothing was imported"):
        import_values(client, "robot", folder / f"a.{suffix}")
    assert values(client, "robot") == before


def test_other_bounds_still_have_to_hold_the_values(client, sim, folder):
    robot = client.create("robot", arm(**{"mass": {"max": 6.0}, "größe/x": {"max": 4.5}}))
    export_values(client, "sim", folder / "a.json")
    with pytest.raises(adaptd.Invalid, match="5.0 is above max 4.5"):
        import_values(client, "robot", folder / "a.json", other_bounds=True)
    assert robot.latest()["mass"] == values(client, "robot")["mass"] == 1.0
    import_values(client, "robot", folder / "a.json", ["mass"], other_bounds=True)
    assert values(client, "robot")["mass"] == LEARNED["mass"]


def test_an_import_ramps_unless_immediate(client, sim, folder):
    client.create("robot", arm(mass={"max_rate": 1e-4}))
    export_values(client, "sim", folder / "a.json")
    import_values(client, "robot", folder / "a.json")
    assert values(client, "robot")["mass"] > 0.9
    import_values(client, "robot", folder / "a.json", immediate=True)
    assert values(client, "robot")["mass"] == LEARNED["mass"]


BAD_JSON = {
    b'{"mass": 1, "mass": 2}': "is there 2 times",
    b'{"mass": NaN}': "must not hold nan",
    b'{"mass": 1e999}': "not a finite",
    b'{"mass": "1,5"}': "must be a number",
    b'{"file": [true, 1]}': "not true or false",
    b'{"file": [[1], 2]}': "rows of different lengths",
    b'{"mass": 1': "not valid JSON: .* line 1",
    b'{\n"gr\xf6\xdfe": 1}': "line 2 is not UTF-8",
    b"[1, 2]": "values by name",
    b"{}": "holds no values",
    b"[" * 100_000: "not valid JSON",
    b'{"format": "adaptd-values", "version": 4, "params": {}}': "version: must be 1, 2 or 3, not 4",
    b'{"format": "adaptd-values", "version": 1, "params": {"mass": {"value": 1, "units": "g"}}}': 'mean "unit"',
    b'{"format": "adaptd-values", "version": 1, "params": {"mass": {"value": 1, "min": [0, 0]}}}': "has shape",
}


def test_bad_files_are_named_with_the_cause(client, sim, folder, monkeypatch):
    def refused(name, message):
        with pytest.raises(adaptd.Invalid, match=f"{name}: .*{message}"):
            import_values(client, "sim", folder / name)

    for content, message in BAD_JSON.items():
        (folder / "a.json").write_bytes(content)
        refused("a.json", message)
    refused("absent.json", "No such file")
    refused("a.yaml", "only .json and .npz")
    np.savez(folder / "pickled.npz", mass=np.array([{}]))
    refused("pickled.npz", "not a whole archive of numbers")
    export_values(client, "sim", folder / "a.npz")
    (folder / "cut.npz").write_bytes((folder / "a.npz").read_bytes()[:-40])
    refused("cut.npz", "not a whole archive")
    with zipfile.ZipFile(folder / "other.npz", "w") as archive:
        archive.writestr("notes.txt", "not an array")
    refused("other.npz", "not a whole archive")
    monkeypatch.setattr(value_files, "MAX_BYTES", 2**20)
    np.savez_compressed(folder / "huge.npz", mass=np.zeros(2**18))
    refused("huge.npz", "past the limit of 1 MiB")
    assert values(client, "sim") == LEARNED


def test_a_snapshot_can_be_exported_even_after_its_set_is_gone(client, sim, folder):
    sim.snapshot("good")
    sim.reset()
    export_values(client, "sim", folder / "a.toml", snapshot="good")
    assert load_config(folder / "a.toml").sets["sim"].params["mass"].init == LEARNED["mass"]
    client.delete("sim")
    export_values(client, "sim", folder / "a.npz", snapshot="good")
    client.create("sim", arm(mass={"min": 0.5}))
    with pytest.raises(adaptd.Invalid, match="no valid config: .*mass: init 0.3.* is below min 0.5"):
        export_values(client, "sim", folder / "b.toml", snapshot="good")
    client.create("robot", arm())
    import_values(client, "robot", folder / "a.npz")
    assert values(client, "robot") == LEARNED


def test_an_exported_config_keeps_the_settings_and_starts_from_the_values(client, folder):
    settings = {"guard": {"ratio": 3.0}, "max_age": math.inf, "schedule": {"name": "cosine", "steps": 9}}
    sim = client.create("a b", arm(mass={"dead_zone": 0.0, "persist": False}) | settings)
    sim.assign(LEARNED)
    sim.configure(lr=0.5)
    export_values(client, "a b", folder / "a.toml", ["mass", "größe/x"])
    expected = sim.spec()
    for name in ("mass", "größe/x"):
        expected["params"][name]["init"] = LEARNED[name]
    with adaptd.Daemon(folder / "a.toml") as daemon, adaptd.connect(daemon.endpoint) as other:
        np.testing.assert_equal(other.manage("a b").spec(), expected)
        assert list(values(other, "a b").items()) == list((LEARNED | {"file": [0.0, 0.0]}).items())


def test_large_arrays_go_beside_a_config_and_never_replace_an_earlier_ones(client, folder):
    large = client.create("net", spec(20_000, param={"min": -0.1, "max": 0.1}, dtype="float32"))
    large.step(np.linspace(-1, 1, 20_000))
    learned = large.latest()["x"]
    config, beside = export_values(client, "net", folder / "a.toml")["files"]
    assert np.array_equal(load_config(config).sets["net"].params["x"].init, learned)
    large.reset()
    export_values(client, "net", config, force=True)
    assert not load_config(config).sets["net"].params["x"].init.any()
    assert np.array_equal(np.load(beside), learned)


def test_a_ros_file_holds_flat_doubles(client, sim, folder):
    export_values(client, "sim", folder / "a.yaml", node="/arm/controller")
    flat = LEARNED | {"größe/x": np.ravel(LEARNED["größe/x"]).tolist()}
    assert yaml.safe_load((folder / "a.yaml").read_bytes()) == {"/arm/controller": {"ros__parameters": flat}}
    with pytest.raises(adaptd.Invalid, match="not a ROS node's name"):
        export_values(client, "sim", folder / "b.yaml", node="arm controller")
    assert [path.name for path in folder.iterdir()] == ["a.yaml"]


def test_a_file_that_appears_meanwhile_is_not_replaced(folder):
    with pytest.raises(adaptd.Refused, match="exists"), whole_file(folder / "a", force=False) as file:
        file.write(b"ours")
        (folder / "a").write_text("theirs")
    assert [path.read_text() for path in folder.iterdir()] == ["theirs"]


def test_replacing_keeps_a_link_and_the_permissions(folder):
    (folder / "a").touch(0o600)
    (folder / "link").symlink_to("a")
    with whole_file(folder / "link", force=True) as file:
        file.write(b"new")
    assert ((folder / "a").read_text(), (folder / "a").stat().st_mode & 0o777) == ("new", 0o600)


@pytest.mark.parametrize("name", ["a.json", "a.npz", "a.toml"])
def test_a_write_that_fails_leaves_the_earlier_file(client, daemon, folder, name):
    def little_room():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    client.create("net", spec(1000))
    (folder / name).write_text("earlier")
    done = cli("export", "net", folder / name, "--force", "-e", daemon.endpoint, check=False, preexec_fn=little_room)
    assert done.returncode == 1 and "cannot write" in done.stderr and done.stderr.count("\n") == 1
    assert [path.read_text() for path in folder.iterdir()] == ["earlier"]


def test_the_commands(client, daemon, sim, folder, monkeypatch):
    monkeypatch.setenv("ADAPTD_ENDPOINT", daemon.endpoint)
    file = folder / "a.json"
    assert cli_json("export", "sim", file, "mass") == {"params": ["mass"], "files": [str(file)]}
    sim.reset()
    again = cli("export", "sim", file, check=False)
    assert again.returncode == 1 and "exists; choose another name, or replace it with --force" in again.stderr
    assert cli("import", "sim", file).stdout == 'imported "mass" into sim; left "file" and "größe/x" unchanged\n'
    assert values(client, "sim")["mass"] == LEARNED["mass"]
