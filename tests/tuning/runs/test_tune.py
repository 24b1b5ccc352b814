import json
import os
import shutil
import signal
import socket
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import pytest

import adaptd
from adaptd.schema.sets import SetSpec
from adaptd.tuning.options import Options
from adaptd.tuning.runs.report import summary
from adaptd.tuning.runs.session import JOURNAL, Tuning
from adaptd.tuning.workers.rollout import FunctionName
from tests.support import ADAPTD, ROOT, cli, cli_json, missing, spec, toml, until
from tests.tuning.runs.rollouts import GOAL

ROLLOUTS = Path(__file__).with_name("rollouts.py")
TABLE = spec(3, {"name": "adam", "lr": 0.04, "beta1": 0.6}, {"min": -5.0, "max": 5.0, "scale": 5.0})
BUDGET = 60
SAME = ("best", "best_cost", "trials", "rollouts", "steps", "failed")


@pytest.fixture
def faults(folder, monkeypatch):
    (folder / "faults").mkdir()
    monkeypatch.setenv("FAULTS", str(folder / "faults"))
    return folder / "faults"


def tune(out, function="bowl", client=None, table=TABLE, workers=1, file=ROLLOUTS, stop_at=None, **options):
    on_progress = options.pop("on_progress", lambda _: None)

    def progress(rollouts):
        on_progress(rollouts)
        if rollouts == stop_at:
            raise KeyboardInterrupt

    search = Options(**{key: options.pop(key) for key in ("seed", "method", "per_step") if key in options})
    target, rollouts = FunctionName.parse(f"{file}:{function}"), options.pop("rollouts", BUDGET)
    tuning = Tuning("s", SetSpec.check(table), target, search, rollouts, out, workers=workers, **options)
    result = summary(tuning.tune(client, progress))
    return {**result, "best": {"x": result["best"]["x"].tolist()}, "workers_lost": tuning.workers_lost}


def essence(summary):
    return {key: summary[key] for key in SAME}


@pytest.fixture(scope="module")
def undisturbed(tmp_path_factory):
    return essence(tune(tmp_path_factory.mktemp("run")))


def command(folder, function, *options):
    (folder / "c.toml").write_text(toml({"s": TABLE}))
    target = f"{ROLLOUTS}:{function}"
    return ["tune", folder / "c.toml", "s", target, "-n", BUDGET, "--out", folder / "out", *options]


def hung_worker(faults):
    """Its pid and its parent's."""
    until(lambda: (faults / "pid").exists() and (faults / "pid").read_text().endswith("\n"), 120)
    return map(int, (faults / "pid").read_text().split())


def has_ended(pid):
    try:
        return Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].startswith("Z")
    except OSError:
        return True


def test_the_command_leaves_a_running_set_alone_and_keeps_the_best(folder, daemon, client):
    shutil.copy(ROLLOUTS, folder / "mine.py")
    (folder / "c.toml").write_text(toml({"s": TABLE}))
    opened = client.create("s", TABLE)
    opened.assign([4.0, 4.0, 4.0])
    version = opened.status()["version"]
    arguments = ("tune", "c.toml", "s", "mine:unseeded", "-n", BUDGET, "-j", 1)
    result = cli_json(*arguments, cwd=folder, env={**os.environ, "ADAPTD_ENDPOINT": daemon.endpoint})
    assert result["best"]["x"] == pytest.approx(GOAL, abs=0.1) and result["found"]
    assert BUDGET - 10 < result["rollouts"] == len(result["trials"]) <= BUDGET
    assert result["trials"][0]["values"] == {"x": [4.0, 4.0, 4.0]}
    assert list(map(json.loads, (folder / "tune-s" / "trials.jsonl").read_text().splitlines())) == result["trials"]
    assert opened.status()["version"] == version and client.sets() == ["s"]
    opened.restore("best")
    assert opened.latest()["x"].tolist() == result["best"]["x"]
    assert (folder / "tune-s" / "cost.png").read_bytes().startswith(b"\x89PNG")


def test_monitors_see_the_progress_and_a_robot_does_not(folder, client):
    robots, shown = client.create("s", TABLE), []

    def on_progress(_):
        assert robots.status()["version"] == 0
        shown.append(client.manage("s.tuning").status())

    result = tune(folder, "exact", client, on_progress=on_progress, rollouts=40)
    assert shown[-1]["params"]["x"]["value"] == pytest.approx(result["best"]["x"])
    assert shown[-1]["loss"] == result["best_cost"]


def test_a_run_that_finds_nothing_says_why(folder, daemon):
    done = cli(*command(folder, "flat", "-e", daemon.endpoint, "-j", 1, "-n", 20), check=False)
    assert done.returncode == 1 and "found nothing better than the start: every rollout cost 7" in done.stderr


def test_residuals_are_fitted_and_printed_with_their_uncertainty(folder, daemon):
    lines = cli(*command(folder, "line", "-e", daemon.endpoint, "-j", 1)).stdout.splitlines()
    assert (
        lines[0].split() == ["parameter", "best", "std"] and lines[2] == 'the data cannot tell "x[1]" and "x[2]" apart'
    )
    assert "by gauss-newton" in lines[3]


def test_a_step_keeps_as_many_workers_busy_as_it_has_rollouts(folder, faults):
    assert tune(folder / "out", "in_company", workers=4, rollouts=15, timeout=60.0)["failed"] == 0


def test_the_seed_decides_the_result_and_the_workers_do_not(folder, client, undisturbed):
    assert essence(tune(folder / "a", workers=3, client=client)) == undisturbed
    assert tune(folder / "b", seed=1, rollouts=12)["trials"][:6] != undisturbed["trials"][:6]


def test_global_generators_are_seeded(folder):
    runs = [essence(tune(folder / f"{n}", "unseeded", workers=n, rollouts=30)) for n in (1, 2)]
    assert runs[0] == runs[1]


def test_what_depends_on_the_wall_clock_does_not_show(folder, client, undisturbed):
    table = {**TABLE, "leak": 5.0, "params": {"x": {**TABLE["params"]["x"], "max_rate": 0.01}}}
    assert essence(tune(folder, table=table, client=client)) == undisturbed


def test_a_gradient_is_used_as_it_is(folder):
    result = tune(folder, "with_gradient", table=spec(3, {"name": "sgd", "lr": 0.25}), rollouts=9)
    assert result["best"]["x"] == pytest.approx(GOAL * (1 - 0.5**5))


def test_failed_rollouts_are_counted_and_do_no_harm(folder, caplog):
    result = tune(folder, "unreliable", rollouts=100)
    assert result["failed"] > 10 and result["best"]["x"] == pytest.approx(GOAL, abs=0.15)
    assert "a rollout failed" in caplog.text and "\x1b" not in caplog.text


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


@pytest.mark.parametrize(
    ("number", "code"), [(signal.SIGINT, 130), pytest.param(signal.SIGKILL, -9, marks=pytest.mark.slow)]
)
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


def test_it_resumes_on_a_running_daemon(folder, client, undisturbed):
    for stop_at in (19, 42):
        with pytest.raises(KeyboardInterrupt):
            tune(folder, client=client, stop_at=stop_at)
    assert essence(tune(folder, client=client)) == undisturbed
    assert client.manage("s").status()["version"] == 0


def test_a_longer_run_carries_on_from_a_shorter_one_with_a_torn_journal(folder, undisturbed):
    tune(folder, rollouts=30)
    os.truncate(folder / JOURNAL, (folder / JOURNAL).stat().st_size - 3)
    assert essence(tune(folder)) == undisturbed
    again = tune(folder, rollouts=20)
    assert essence(again) == undisturbed and again["resumed"] == again["rollouts"]


@pytest.mark.parametrize("rollouts_before", [0, 30])
def test_an_outage_stops_the_run_and_is_forgotten(folder, faults, undisturbed, rollouts_before):
    if rollouts_before:
        tune(folder / "out", "faulty", rollouts=rollouts_before)
    (faults / "outage").touch()
    with pytest.raises(adaptd.AdaptdError, match="fails .* ConnectionError: no licence .rollouts.py, line"):
        tune(folder / "out", "faulty", rollouts=100)
    (faults / "outage").unlink()
    result = tune(folder / "out", "faulty")
    assert essence(result) == undisturbed and result["resumed"] >= rollouts_before / 2


def test_a_run_keeps_its_start_when_the_set_moves(folder, client, caplog, undisturbed):
    tune(folder, client=client, rollouts=20)
    client.manage("s").assign({"x": GOAL})
    assert essence(tune(folder, client=client)) == undisturbed and "the set has moved" in caplog.text
    client.manage("s").configure(params={"x": {"max": 2.0}})
    with pytest.raises(adaptd.AdaptdError, match="another choice of bounds"):
        tune(folder, client=client)
    client.manage("s").freeze()
    with pytest.raises(adaptd.AdaptdError, match='set "s" is frozen'):
        tune(folder, client=client)


def test_one_run_is_never_taken_for_another(folder):
    file = Path(shutil.copy(ROLLOUTS, folder / "mine.py"))
    options = {"out": folder / "out", "file": file, "rollouts": 12}
    first = tune(**options)
    with pytest.raises(adaptd.AdaptdError, match="holds a run with another --seed; give --restart"):
        tune(**options, seed=1)
    file.write_text(f"{file.read_text()}# edited\n")
    with pytest.raises(adaptd.AdaptdError, match="was edited since"):
        tune(**options)
    assert tune(**options, edited=True)["resumed"] == first["rollouts"]
    assert tune(**options, seed=1, restart=True)["resumed"] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"function": "absent"}, "cannot load \"rollouts:absent\": AttributeError: module 'rollouts' has no"),
        (
            {"function": "short_gradient", "rollouts": 100},
            "everywhere else: the gradient has 1 elements, but the set has 3",
        ),
        ({"function": "no name"}, "must look like module:function"),
        ({"method": "newton"}, 'no method "newton"; there are "auto"'),
        ({"method": "gauss-newton"}, "needs a rollout that returns residuals"),
        ({"rollouts": 5}, "take 6 rollouts"),
        ({"timeout": 0.0}, "--timeout is in seconds"),
        ({"snapshot": ""}, "--snapshot"),
    ],
)
def test_mistakes_are_explained(folder, options, message):
    with pytest.raises(adaptd.AdaptdError, match=message):
        tune(folder, **options)


def test_a_method_that_cannot_start_gets_one_line_and_replaces_no_snapshot(folder, daemon, client):
    opened = client.create("s", TABLE)
    opened.snapshot("best", {"x": GOAL})
    done = cli(*command(folder, "bowl", "--method", "gauss-newton", "-e", daemon.endpoint), check=False)
    assert "Traceback" not in done.stderr and "needs a rollout that returns residuals" in done.stderr
    assert opened.diff("best")["x"]["before"] == pytest.approx(GOAL)


def test_a_named_daemon_must_answer(folder):
    done = cli(*command(folder, "bowl", "--endpoint", f"ipc://{folder}/nobody"), check=False)
    assert done.returncode == 1 and "no daemon answers" in done.stderr and not (folder / "out").exists()


@pytest.mark.timeout(400)
@pytest.mark.slow
def test_a_ray_cluster_that_loses_a_node_gives_the_same_result(folder, undisturbed):
    # Ray reaches for the network as it starts, and its processes end with the namespace.
    apart = ["unshare", "--map-root-user", "--net", "--pid", "--mount-proc", "--kill-child"]
    if not (find_spec("ray") and shutil.which("ip")) or subprocess.run([*apart, "true"]).returncode:
        missing("Ray, iproute2 and leave to make namespaces")
    arguments = [*ADAPTD, *command(folder, "on_two_nodes", "--own", "--json")]
    ray_settings = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0", "RAY_TMPDIR": str(folder)}
    done = subprocess.run(
        [*apart, sys.executable, "-m", "tests.tuning.runs.ray_cluster", folder, *map(str, arguments)],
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
