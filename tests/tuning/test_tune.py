import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

import adaptd
from adaptd.protocol.sets import SetSpec
from adaptd.tuning.rollout import Target
from adaptd.tuning.run import Plan
from adaptd.tuning.session import JOURNAL, Tuning
from tests.support import ADAPTD, ROOT, cli, cli_json, missing, spec, toml, until
from tests.tuning.rollouts import GOAL

ROLLOUTS = Path(__file__).with_name("rollouts.py")
TABLE = spec(3, {"name": "adam", "lr": 0.04, "beta1": 0.6}, {"min": -5.0, "max": 5.0, "scale": 5.0})
PLAN = Plan(rollouts=160, seed=0, per_step=None, sigma=0.01, checks=1)
SAME = ("best", "checks", "rollouts", "steps", "failed")


@pytest.fixture
def faults(folder, monkeypatch):
    (folder / "faults").mkdir()
    monkeypatch.setenv("FAULTS", str(folder / "faults"))
    return folder / "faults"


def tune(out, function="bowl", client=None, table=TABLE, workers=1, file=ROLLOUTS, stop_at=None, **options):
    def progress(rollouts):
        if rollouts == stop_at:
            raise KeyboardInterrupt

    plan = PLAN._replace(**{key: options.pop(key) for key in Plan._fields if key in options})
    tuning = Tuning(
        "s", SetSpec.check(table), Target.parse(f"{file}:{function}"), plan, out, workers=workers, **options
    )
    tuning.run(client, progress)
    return {**tuning.summary(), "best": {"x": tuning.history.best.values.tolist()}}


def essence(summary):
    return {key: summary[key] for key in SAME}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return essence(tune(tmp_path_factory.mktemp("run")))


def command(folder, function, *options):
    (folder / "c.toml").write_text(toml({"s": TABLE}))
    target = f"{ROLLOUTS}:{function}"
    return ["tune", folder / "c.toml", "s", target, "-n", 160, "--sigma", 0.01, "--out", folder / "out", *options]


def hung_worker(faults):
    """Its pid and its parent's."""
    until(lambda: (faults / "pid").exists() and (faults / "pid").read_text().endswith("\n"), 120)
    return map(int, (faults / "pid").read_text().split())


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def test_the_command_tunes_a_running_daemon_and_keeps_the_best(folder, daemon, client):
    shutil.copy(ROLLOUTS, folder / "mine.py")
    (folder / "c.toml").write_text(toml({"s": TABLE}))
    arguments = ("tune", "c.toml", "s", "mine:unseeded", "-n", 160, "-j", 1)
    result = cli_json(*arguments, cwd=folder, env={**os.environ, "ADAPTD_ENDPOINT": daemon.endpoint})
    assert result["best"]["x"] == pytest.approx(GOAL, abs=0.1)
    assert result["best_cost"] == min(check["cost"] for check in result["checks"]) and 155 < result["rollouts"] <= 160
    opened = client.open("s")
    assert opened.status()["steps"] == result["steps"]
    opened.restore("best")
    assert opened.latest()["x"].tolist() == result["best"]["x"]
    assert (folder / "tune-s" / "cost.png").read_bytes().startswith(b"\x89PNG")


def test_the_seed_decides_the_result_and_the_workers_do_not(folder, client, undisturbed):
    assert essence(tune(folder / "a", workers=3, client=client)) == undisturbed
    assert tune(folder / "b", seed=1)["best"] != undisturbed["best"]


def test_global_generators_are_seeded(folder):
    runs = [essence(tune(folder / f"{n}", "unseeded", workers=n, rollouts=40)) for n in (1, 2)]
    assert runs[0] == runs[1]


def test_its_own_daemon_leaves_out_what_depends_on_the_wall_clock(folder, undisturbed):
    table = {**TABLE, "leak": 5.0, "params": {"x": {**TABLE["params"]["x"], "max_rate": 0.01}}}
    assert essence(tune(folder, table=table)) == undisturbed


def test_a_gradient_is_used_as_it_is(folder):
    result = tune(folder, "with_gradient", table=spec(3, {"name": "sgd", "lr": 0.25}), rollouts=7)
    assert result["steps"] == 5 and result["best"]["x"] == pytest.approx(GOAL * (1 - 0.5**5))


def test_failed_rollouts_are_counted_and_do_no_harm(folder, caplog):
    result = tune(folder, "unreliable")
    assert result["failed"] > 10 and result["best"]["x"] == pytest.approx(GOAL, abs=0.15)
    assert "a rollout failed" in caplog.text and "\x1b" not in caplog.text


def test_it_retreats_from_where_every_rollout_fails(folder):
    result = tune(folder, "cliff", rollouts=300)
    assert result["failed"] and result["best"]["x"][0] <= 0.9 and result["best_cost"] < result["first_cost"] / 2


def test_a_crashed_or_hung_worker_is_replaced_and_changes_nothing(folder, faults, undisturbed):
    (faults / "crash").touch()
    (faults / "hang").touch()
    result = tune(folder / "out", "faulty", timeout=1.5)
    assert essence(result) == undisturbed and result["workers_lost"] >= 2
    assert has_ended(next(hung_worker(faults)))


def test_a_rollout_that_always_kills_its_worker_fails(folder, caplog):
    result = tune(folder, "always_dies")
    assert result["workers_lost"] == 3 * result["failed"] > 0 and "its process died: Killed" in caplog.text
    assert result["best"]["x"] == pytest.approx(GOAL, abs=0.15)


@pytest.mark.parametrize(("number", "code"), [(signal.SIGINT, 130), (signal.SIGKILL, -9)])
def test_it_resumes_after_a_signal(folder, faults, undisturbed, number, code):
    (faults / "hang").touch()
    arguments = [*ADAPTD, *map(str, command(folder, "faulty", "--own", "-j", 2))]
    options = {"stderr": subprocess.PIPE, "text": True, "start_new_session": True}
    # A shell starts its background jobs, these tests perhaps, with SIGINT ignored.
    with subprocess.Popen(arguments, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **options) as run:
        try:
            worker, _ = hung_worker(faults)
        finally:
            os.killpg(run.pid, number)
        assert "Traceback" not in run.communicate(timeout=60)[1] and run.returncode == code
    until(lambda: has_ended(worker))
    assert json.loads((folder / "out" / "best.json").read_text())
    result = tune(folder / "out", "faulty")
    assert essence(result) == undisturbed and 0 < result["resumed"] < result["rollouts"]


def test_it_resumes_on_a_running_daemon_without_repeating_a_step(folder, client, undisturbed):
    for stop_at in (31, 70):
        with pytest.raises(KeyboardInterrupt):
            tune(folder, client=client, stop_at=stop_at)
    assert essence(tune(folder, client=client)) == undisturbed
    assert client.manage("s").status()["steps"] == undisturbed["steps"]


def test_a_longer_run_carries_on_from_a_shorter_one_with_a_torn_journal(folder, undisturbed):
    tune(folder, rollouts=50)
    os.truncate(folder / JOURNAL, (folder / JOURNAL).stat().st_size - 3)
    assert essence(tune(folder)) == undisturbed
    again = tune(folder, rollouts=20)
    assert essence(again) == undisturbed and again["resumed"] == again["rollouts"]


def test_an_outage_stops_the_run_and_is_forgotten(folder, faults):
    tune(folder / "out", "faulty", rollouts=50)
    (faults / "outage").touch()
    with pytest.raises(adaptd.AdaptdError, match="steps in a row .* ConnectionError: no licence .rollouts.py, line"):
        tune(folder / "out", "faulty")
    (faults / "outage").unlink()
    result = tune(folder / "out", "faulty")
    assert result["failed"] == 0 and result["resumed"] >= 45


def test_an_operators_assign_stands(folder, client, caplog):
    tune(folder, client=client, rollouts=20)
    client.manage("s").assign({"x": GOAL})
    assert tune(folder, client=client, rollouts=30)["best"]["x"] == pytest.approx(GOAL, abs=0.3)
    assert "the set has moved" in caplog.text


def test_it_leaves_a_frozen_set_or_one_that_a_robot_feeds_alone(folder, client):
    opened = client.create("s", TABLE)
    tuning = Tuning("s", SetSpec.check(TABLE), Target.parse(f"{ROLLOUTS}:bowl"), PLAN, folder, workers=1)
    with pytest.raises(adaptd.AdaptdError, match="another program, perhaps a robot's, is feeding"):
        tuning.run(client, lambda _: opened.step(np.zeros(3)))
    assert not opened.latest().values.any()
    opened.freeze()
    with pytest.raises(adaptd.AdaptdError, match='set "s" is frozen'):
        tuning.run(client)


def test_one_run_is_never_taken_for_another(folder):
    file = Path(shutil.copy(ROLLOUTS, folder / "mine.py"))
    options = {"out": folder / "out", "file": file, "rollouts": 10}
    tune(**options)
    with pytest.raises(adaptd.AdaptdError, match="holds a run with another --seed; give --restart"):
        tune(**options, seed=1)
    file.write_text(f"{file.read_text()}# edited\n")
    with pytest.raises(adaptd.AdaptdError, match="was edited since"):
        tune(**options)
    assert tune(**options, edited=True)["resumed"] == 10
    assert tune(**options, seed=1, restart=True)["resumed"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"function": "absent"}, "cannot load \"rollouts:absent\": AttributeError: module 'rollouts' has no"),
        ({"function": "short_gradient"}, "starting values: the gradient has 1 elements, but the set has 3"),
        ({"function": "no name"}, "must look like module:function"),
        ({"per_step": 3}, "--per-step cannot be 3"),
        ({"rollouts": 5}, "take 6 rollouts"),
        ({"timeout": 0.0}, "--timeout is in seconds"),
        ({"snapshot": ""}, "--snapshot"),
    ],
)
def test_mistakes_are_explained(folder, options, message):
    with pytest.raises(adaptd.AdaptdError, match=message):
        tune(folder, **options)


def test_a_named_daemon_must_answer(folder):
    done = cli(*command(folder, "bowl", "--endpoint", f"ipc://{folder}/nobody"), check=False)
    assert done.returncode == 1 and "no daemon answers" in done.stderr and not (folder / "out").exists()


@pytest.mark.timeout(400)
def test_a_ray_cluster_that_loses_a_node_gives_the_same_result(folder, undisturbed):
    # Ray reaches for the network as it starts, and its processes end with the namespace.
    apart = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    if not (find_spec("ray") and shutil.which("ip")) or subprocess.run([*apart, "true"]).returncode:
        missing("Ray, iproute2 and leave to make namespaces")
    arguments = [*ADAPTD, *command(folder, "on_two_nodes", "--own", "--json")]
    ray_settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_TMPDIR": str(folder)}
    done = subprocess.run(
        [*apart, sys.executable, "-m", "tests.tuning.ray_cluster", folder, *map(str, arguments)],
        cwd=ROOT,
        env={**os.environ, **ray_settings},
        capture_output=True,
        text=True,
        timeout=360,
    )
    assert done.returncode == 0, done.stderr
    result = json.loads((folder / "stdout").read_text())
    assert essence(result) == undisturbed and result["workers_lost"] == 1


def test_an_absent_ray_cluster_is_reported(folder):
    if not find_spec("ray"):
        missing("Ray")
    with socket.socket() as deaf, pytest.raises(adaptd.AdaptdError, match="cannot use the Ray cluster .* refused"):
        deaf.bind(("127.0.0.1", 0))
        tune(folder, ray=f"127.0.0.1:{deaf.getsockname()[1]}")
