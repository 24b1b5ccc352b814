import os
import select
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest

import adaptd
from adaptd.doctor.advice import advice, verdict
from adaptd.doctor.machine import Machine, inspect_machine
from adaptd.doctor.measure import lateness_of, measure, summarised
from tests.support import ADAPTD, cli, cli_json, spec, until

TUNED = Machine("6.12", True, 8, 0.1, ["performance"], "6-7", 2, None, False, False)
GRANTED = {what: {"granted": True, "detail": ""} for what in ("cpu", "priority", "lock_memory")}


def result(values=(50_000,), sleep=(50_000,), no_shared_memory=None, realtime=GRANTED):
    timings = {"values_lateness": summarised(values), "sleep_lateness": summarised(sleep)}
    return {"rate_hz": 1000.0, "timings": timings, "no_shared_memory": no_shared_memory, "realtime": realtime}


def test_lateness_counts_a_skipped_publication_in_full():
    arrivals = [(1010, 1030), (2005, 2015), (5200, 5250), (6001, 6021)]
    assert lateness_of(arrivals, 1000, same_host=True) == [15, 2250, 21]
    elsewhere = [(stamp, arrived + 777_777) for stamp, arrived in arrivals]
    assert lateness_of(elsewhere, 1000, same_host=False) == [5, 2240, 11]


def test_the_verdict_follows_the_lateness():
    assert "all values arrived within" in verdict(result())
    assert "the worst was 7.0 ms late" in verdict(result([1000] * 999 + [7_000_000]))
    assert "more than 1%" in verdict(result([1000] * 90 + [7_000_000] * 10))


@pytest.mark.parametrize(
    ("measured", "machine", "text"),
    [
        ({}, {"cpu_quota": 1.5}, "quota of 1.5 CPUs"),
        ({}, {"load": 9.0}, "load is 9.0 on 8 CPUs"),
        ({}, {"governors": ["performance", "powersave"]}, "governor is powersave"),
        ({}, {"idle_exit_us": 890}, "890 µs to wake"),
        ({"realtime": {"cpu": GRANTED["cpu"]}}, {}, "--priority 40"),
        ({"realtime": {"priority": GRANTED["cpu"]}}, {}, "isolated CPUs (6-7)"),
        ({"realtime": {"priority": GRANTED["cpu"]}}, {"isolated_cpus": "", "swap": True}, "--lock-memory"),
        ({"realtime": GRANTED | {"lock_memory": {"granted": False, "detail": "why"}}}, {}, "not granted: why"),
        ({"sleep": [3_000_000]}, {}, "only sleeps"),
        ({"values": [3_000_000]}, {"preempt_rt": False}, "PREEMPT_RT"),
        ({"values": [3_000_000]}, {"virtual": True}, "virtual machine"),
        ({"values": [3_000_000]}, {"isolated_cpus": ""}, "isolcpus"),
        ({"no_shared_memory": "why"}, {}, "slower than shared memory: why"),
    ],
)
def test_each_cause_brings_its_own_advice_and_no_other(measured, machine, text):
    (line,) = advice(result(**measured), replace(TUNED, **machine))
    assert text in line


def test_the_machine_is_read_from_the_kernels_files(folder):
    bare = inspect_machine(folder)
    assert (bare.governors, bare.cpu_quota, bare.swap, bare.idle_exit_us) == ([], None, False, 0)
    cpu = "sys/devices/system/cpu"
    files = {
        "proc/version": "Linux version 6.1.0-rt #1 SMP PREEMPT_RT",
        "proc/loadavg": "1.50 0.2 0.1 1/100 42",
        "proc/cpuinfo": "flags : fpu hypervisor",
        "proc/swaps": "Filename Type\n/swapfile file",
        "proc/self/cgroup": "0::/robot.slice/arm.service",
        "sys/fs/cgroup/robot.slice/cpu.max": "50000 100000",
        "sys/fs/cgroup/robot.slice/arm.service/cpu.max": "max 100000",
        f"{cpu}/isolated": "3",
        f"{cpu}/cpufreq/policy0/scaling_governor": "schedutil",
        f"{cpu}/cpu0/cpuidle/state1/latency": "85",
        f"{cpu}/cpu0/cpuidle/state1/disable": "0",
        f"{cpu}/cpu0/cpuidle/state2/latency": "890",
        f"{cpu}/cpu0/cpuidle/state2/disable": "1",
    }
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text + "\n")
    assert inspect_machine(folder) == Machine(
        bare.kernel, True, bare.cpus, 1.5, ["schedutil"], "3", 85, 0.5, True, True
    )


def test_it_measures_a_daemon_of_its_own(daemon, client, folder, monkeypatch):
    monkeypatch.setenv("ADAPTD_ENDPOINT", daemon.endpoint)
    monkeypatch.setenv("ADAPTD_STATE", str(folder / "state"))
    cpu = min(os.sched_getaffinity(0))
    found = cli_json("doctor", "--seconds", 0.1, "--cpu", cpu)
    assert len(found["timings"]) == 4
    for timing in found["timings"].values():
        assert 0 < timing["median_us"] <= timing["p99_us"] <= timing["max_us"]
    assert found["realtime"]["cpu"]["detail"] == f"pinned to CPU {cpu}"
    assert client.request("history")["history"] == [] and not list(folder.iterdir())


def test_it_leaves_a_given_daemon_as_it_was():
    with adaptd.Daemon({"sets": {"arm": spec()}}, "tcp://127.0.0.1:0") as daemon, adaptd.connect(daemon.endpoint) as c:
        done = cli("doctor", "--seconds", 0.25, "--endpoint", daemon.endpoint)
        assert done.stderr == ""
        for words in ("step, ZeroMQ", "step, shared memory", "a client here uses shared memory", "At 1000 Hz"):
            assert words in done.stdout
        assert c.sets() == ["arm"]
        assert (c.manage("arm").status()["version"], c.manage("arm").status()["refused"]) == (0, {})
        assert "leave out --endpoint" in cli("doctor", "-e", daemon.endpoint, "--cpu", 0, check=False).stderr


def test_without_shared_memory_it_measures_zeromq_and_says_so(client, monkeypatch):
    monkeypatch.setattr("adaptd.client.ordering.IS_SUPPORTED", False)
    found = measure(client, None, 1000.0, 0.05)
    assert set(found["timings"]) == {"round_trip_zeromq", "values_lateness", "sleep_lateness"}
    assert "would use ZeroMQ" in advice(found, TUNED)[-1]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_an_interruption_leaves_no_set_behind(daemon, client, number):
    command = [*ADAPTD, "doctor", "--seconds", "600", "--endpoint", daemon.endpoint]
    # These tests may be running under nohup.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGHUP, signal.SIG_DFL)) as process:
        until(client.sets, 120)
        process.send_signal(number)
        assert process.wait(60) != 0
    assert client.sets() == []


def test_its_daemon_ends_even_if_it_is_killed():
    with subprocess.Popen([*ADAPTD, "doctor", "--seconds", "600"]) as process:
        child = until(Path(f"/proc/{process.pid}/task/{process.pid}/children").read_text, 120).split()[0]
        ended = os.pidfd_open(int(child))
        process.kill()
    assert select.select([ended], [], [], 120)[0]
    os.close(ended)
