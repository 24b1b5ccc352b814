import json
import math
import os
import resource
import signal

import pytest
from mcap.exceptions import McapError
from mcap.reader import make_reader

from adaptd.client.telemetry import Telemetry
from adaptd.monitor.exporters.recording import Recording
from tests.daemon.telemetry.support import message_where
from tests.monitor.dashboard.helpers import running
from tests.support import cli, spec, until

TYPES = {"number": (int, float), "string": str, "boolean": bool, "array": list, "object": dict}


def check(value, schema):
    """Foxglove plots only what the schema names, and takes no list of types."""
    assert isinstance(value, TYPES[schema["type"]]), (value, schema)
    if isinstance(value, dict):
        for key, item in value.items():
            check(item, schema["properties"][key])
    elif isinstance(value, list):
        for item in (item for item in value if item is not None):
            check(item, schema["items"])


def read(path):
    """Messages by topic, through the format's own reader."""
    topics = {}
    with path.open("rb") as file:
        for schema, channel, message in make_reader(file, validate_crcs=True).iter_messages():
            assert (channel.message_encoding, schema.encoding) == ("json", "jsonschema")
            content = json.loads(message.data, parse_constant=pytest.fail)
            check(content, json.loads(schema.data))
            topics.setdefault(channel.topic, []).append(content)
    return topics


def so_far(path, topic):
    try:
        return read(path).get(topic, [])
    except (McapError, OSError):  # read in the middle of a write
        return []


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_the_file_is_whole_however_the_recorder_ends(client, folder, number):
    opened, path = client.create("arm", spec(2, param={"max": math.inf})), folder / "run.mcap"
    with running("record", path, "-e", client.endpoint) as process:
        assert "Recording" in process.stderr.readline()
        opened.step([2.0, -4.0], loss=3.0)
        opened.freeze()
        opened.push([1.0, 1.0])
        until(lambda: any(entry["refused"] for entry in so_far(path, "/sets/arm")))
        process.send_signal(number)
        assert process.wait(30) == (-number if number == signal.SIGKILL else 0)
    topics = read(path)
    last = topics["/sets/arm"][-1]
    assert (last["params"]["x"]["value"], last["refused"]) == ([-2, 4], {"frozen": 1})
    assert 3 in [entry.get("loss") for entry in topics["/sets/arm"]]
    actions = [line["message"].split()[0] for line in topics["/log"] if "(by " in line["message"]]
    assert actions == ["freeze"] and topics["/daemon"]
    with path.open("rb") as file:
        assert (make_reader(file).get_summary() is None) == (number == signal.SIGKILL)


def test_the_schema_has_room_for_what_appears_later(client, folder):
    opened, path = client.create("arm", spec(2, "rls")), folder / "run.mcap"
    with running("record", path, "-e", client.endpoint):
        until(lambda: so_far(path, "/sets/arm"))
        opened.fit([1.0, 0.0], 1.0, weights=0.0)
        opened.configure(shadow=True)
        with opened.trial([1.0, 1.0], for_s=600):
            last = until(lambda: "trial" in (entry := [{}, *so_far(path, "/sets/arm")][-1]) and entry)
    assert last["screened"] == {"empty": 1} and "candidate" in last["params"]["x"]


def test_a_file_is_replaced_only_when_asked_and_only_by_a_recording(daemon, folder):
    path = folder / "run.mcap"
    path.write_bytes(b"precious" * 10_000)
    refused = cli("record", path, "-e", daemon.endpoint, check=False)
    assert refused.returncode == 1 and "--force" in refused.stderr
    absent = cli("record", path, "--force", "-e", f"ipc://{folder}/none", check=False)
    assert absent.returncode == 1 and "no daemon answers" in absent.stderr
    assert path.read_bytes() == b"precious" * 10_000
    cli("record", path, "--force", "--seconds", 0.1, "-e", daemon.endpoint)
    assert read(path)["/daemon"]


def test_a_full_disk_leaves_a_whole_file(client, folder):
    client.create("arm", spec())
    path = folder / "run.mcap"

    def limit():
        resource.setrlimit(resource.RLIMIT_FSIZE, (6000, 6000))

    done = cli(
        "record",
        path,
        "-e",
        client.endpoint,
        check=False,
        preexec_fn=limit,
        env={**os.environ, "PYTHONDONTWRITEBYTECODE": "1"},
    )
    assert done.returncode == 1 and "until now is kept" in done.stderr
    assert read(path)["/sets/arm"]


def test_a_set_made_anew_with_another_layout_gets_its_own_topic(client, folder):
    with Recording(folder / "run.mcap") as recording:
        for size, optimizer in ((2, "sgd"), (100, "adam"), (2, "sgd"), (3, {"name": "rls", "forgetting": 0.99})):
            client.create("a", spec(size, optimizer))
            with Telemetry(client.endpoint) as telemetry:
                recording.write(message_where(telemetry, lambda m, n=size: m["sets"].get("a", {}).get("size") == n))
            client.delete("a")
    sizes = {topic: [e["size"] for e in found] for topic, found in read(folder / "run.mcap").items() if "sets" in topic}
    assert sizes == {"/sets/a": [2, 2], "/layout2/sets/a": [100], "/layout3/sets/a": [3]}
