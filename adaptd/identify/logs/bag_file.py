"""Reads the messages of a ROS 1 or ROS 2 bag, without ROS.

rosbags decodes the messages. Its reader of ROS 2 bags is not used, because it fails on a whole bag in which any topic
has no definition, as action feedback and service events have.
"""

import re
import sqlite3
import tempfile
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import yaml
import zstandard
from mcap.reader import make_reader
from rosbags import rosbag1
from rosbags.typesys import Stores, get_types_from_msg, get_typestore

from adaptd.identify.logs.bag_paths import MENDERS, METADATA, bag_format
from adaptd.protocol.errors import Invalid, quoted

# A message's topic, the nanosecond at which it was recorded, and its bytes.
Record = tuple[str, int, bytes]


class _File(NamedTuple):
    """One of the files that a bag is split into."""

    types: dict[str, str]  # by topic
    definitions: dict[str, str]  # by type, where the file has one in the format of a .msg file
    records: Callable[[Collection[str]], Iterator[Record]]


class Bag:
    """`types` has each topic's type of message. Its errors do not name the bag."""

    def __init__(self, path: Path, stack: ExitStack) -> None:
        """The bag's files stay open until `stack` closes."""
        path.stat()  # raises for a missing file, which SQLite would report as damaged
        path = path.parent if path.name == METADATA else path
        paths = (
            sorted((each for each in path.iterdir() if bag_format(each) in MENDERS), key=_order)
            if path.is_dir()
            else [path]
        )
        if not paths:
            raise Invalid("the folder has no .mcap, .db3 or .bag file, so it is not a ROS bag")
        self._format, self._files = bag_format(paths[0]), []
        with self._reading():
            metadata = paths[0].with_name(METADATA)
            about = yaml.safe_load(metadata.read_bytes())["rosbag2_bagfile_information"] if metadata.exists() else {}
            self._compresses_messages = str(about.get("compression_mode")).lower() == "message"
            if path.is_dir() and (listed := about.get("relative_file_paths")):
                paths = [path / Path(name).name for name in listed]
            for each in paths:
                self._files.append(_OPENERS[bag_format(each)](_unpacked(each, stack), stack))
        self.types = {topic: kind for file in self._files for topic, kind in file.types.items()}

    def messages(self, topics: Collection[str]) -> Iterator[tuple[str, float, Any]]:
        """Each with its topic and its time in seconds: its stamp, or else when it was recorded."""
        is_ros1 = self._format == ".bag"
        store = get_typestore(Stores.ROS1_NOETIC if is_ros1 else Stores.ROS2_HUMBLE)
        definitions = {kind: text for file in self._files for kind, text in file.definitions.items()}
        for kind in {self.types[topic] for topic in topics} - store.types.keys():
            if kind not in definitions:
                raise Invalid(f"it has no definition of {quoted(kind)}; export that topic as CSV")
            with self._reading():
                found = get_types_from_msg(definitions[kind], kind)
                store.register({name: fields for name, fields in found.items() if name not in store.types})
        decode = store.deserialize_ros1 if is_ros1 else store.deserialize_cdr
        with self._reading():
            for topic, recorded_ns, content in (each for file in self._files for each in file.records(topics)):
                content = zstandard.decompress(content) if self._compresses_messages else content
                message = decode(content, self.types[topic])
                stamp = getattr(getattr(message, "header", None), "stamp", None)
                yield topic, (stamp and stamp.sec + stamp.nanosec * 1e-9) or recorded_ns * 1e-9, message

    @contextmanager
    def _reading(self) -> Iterator[None]:
        try:
            yield
        except (PermissionError, FileNotFoundError):
            raise
        except Exception as error:  # a damaged file raises whatever its format's library does
            cause = quoted(str(error) or type(error).__name__)
            raise Invalid(
                f'not a whole ROS bag ({cause}); "{MENDERS[self._format]}" mends one that was cut off'
            ) from None


def _order(path: Path) -> list[str]:
    """Puts "bag_10" after "bag_9"."""
    return [part.zfill(20) for part in re.split(r"(\d+)", path.name)]


def _unpacked(path: Path, stack: ExitStack) -> Path:
    if path.suffix.lower() != ".zstd":
        return path
    unpacked = Path(stack.enter_context(tempfile.TemporaryDirectory()), path.stem)
    with path.open("rb") as source, unpacked.open("wb") as target:
        zstandard.ZstdDecompressor().copy_stream(source, target)
    return unpacked


def _open_mcap(path: Path, stack: ExitStack) -> _File:
    reader = make_reader(stack.enter_context(path.open("rb")))
    if (summary := reader.get_summary()) is None:
        raise ValueError("it has no index")
    schemas, channels = summary.schemas, summary.channels.values()
    return _File(
        {channel.topic: schemas[channel.schema_id].name for channel in channels if channel.schema_id},
        {schema.name: schema.data.decode() for schema in schemas.values() if schema.encoding == "ros2msg"},
        lambda topics: ((channel.topic, each.log_time, each.data) for _, channel, each in reader.iter_messages(topics)),
    )


def _open_sqlite(path: Path, stack: ExitStack) -> _File:
    database = stack.enter_context(closing(sqlite3.connect(f"{path.resolve().as_uri()}?immutable=1", uri=True)))
    definitions = {}
    if database.execute("SELECT 1 FROM sqlite_master WHERE name = 'message_definitions'").fetchone():  # from Iron on
        query = "SELECT topic_type, encoded_message_definition FROM message_definitions WHERE encoding = 'ros2msg'"
        definitions = dict(database.execute(query))

    def records(topics: Collection[str]) -> Iterator[Record]:
        source = "SELECT name, timestamp, data FROM messages JOIN topics ON topic_id = topics.id"
        return database.execute(f"{source} WHERE name IN ({','.join('?' * len(topics))}) ORDER BY timestamp", [*topics])

    return _File(dict(database.execute("SELECT name, type FROM topics")), definitions, records)


def _open_ros1(path: Path, stack: ExitStack) -> _File:
    reader = stack.enter_context(rosbag1.Reader(path))

    def records(topics: Collection[str]) -> Iterator[Record]:
        if connections := [each for each in reader.connections if each.topic in topics]:  # none would mean all
            yield from ((each.topic, ns, content) for each, ns, content in reader.messages(connections))

    types = {each.topic: each.msgtype for each in reader.connections}
    return _File(types, {each.msgtype: each.msgdef.data for each in reader.connections}, records)


_OPENERS = {".mcap": _open_mcap, ".db3": _open_sqlite, ".bag": _open_ros1}
