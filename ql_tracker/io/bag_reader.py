"""Reading ROS 2 and ROS 1 bags, complete or truncated."""

import contextlib
import re
import sqlite3
import sys
import tempfile
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from mcap import records
from mcap.stream_reader import StreamReader
from rosbags import rosbag1, rosbag2, typesys
from rosbags.interfaces import MessageDefinitionFormat
from rosbags.typesys.store import Typestore

from ql_tracker.errors import InputError
from ql_tracker.messages.autopilot_definitions import AUTOPILOT_DEFINITIONS
from ql_tracker.messages.definitions import get_autopilot_typestore, get_typestore

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd

BAG_SUFFIXES = (".mcap", ".db3", ".bag", ".zstd")
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


class Record(NamedTuple):
    """One serialized message."""

    topic: str
    type_name: str
    log_time: int
    data: bytes


class TopicInfo(NamedTuple):
    """A topic that has messages."""

    type_name: str
    message_count: int


def is_bag(path: Path) -> bool:
    """Return whether `path` is named like a bag, or is a directory that holds one."""
    paths = path.iterdir() if path.is_dir() else [path]
    return any(each.suffix in BAG_SUFFIXES or each.name == "metadata.yaml" for each in paths)


class BagReader:
    """A ROS 2 bag's directory, one `.mcap` or `.db3` file, or a ROS 1 `.bag`.

    `rosbags` needs the index that a recorder writes last. Where that is missing, as after a power
    loss, a ROS 2 bag's files are read sequentially up to the first error.
    """

    def __init__(self, path: Path) -> None:
        self.path = path.parent if path.name == "metadata.yaml" else path
        if not path.exists():
            raise InputError(f"the bag {path} does not exist")
        self.read_error = ""
        """Why the bag could not be read to its end; empty if it could."""
        self.topics: dict[str, TopicInfo] = {}
        self._duration = 0.0
        self._is_ros1 = path.suffix == ".bag" and path.is_file()
        self._definitions: dict[str, str] = {}
        self._typestores: dict[str, Typestore] = {}
        try:
            with self._open_reader() as reader:
                self._duration = reader.duration / 1e9
                for connection in reader.connections:
                    self._count_messages(connection.topic, connection.msgtype, connection.msgcount)
                    if connection.msgdef.format == MessageDefinitionFormat.MSG:
                        self._definitions[connection.msgtype] = connection.msgdef.data
        except Exception as error:  # A damaged file can make its parser raise anything.
            self.read_error = str(error) or type(error).__name__
            for record in self._recover_records():
                self._count_messages(record.topic, record.type_name, 1)
        if not self.topics:
            cause = f": {self.read_error}" if self.read_error else ""
            raise InputError(f"no messages can be read from the bag {path}{cause}")

    def get_rate(self, topic: str) -> float:
        """Return a topic's mean rate, limited to 2 to 120 Hz; 30 Hz if it is unknown."""
        rate = self.topics[topic].message_count / self._duration if self._duration > 0 else 30.0
        return min(max(round(rate), 2.0), 120.0)

    def iter_records(self, topics: Collection[str]) -> Iterator[Record]:
        """Yield the messages on `topics`, in the order of recording."""
        last_time = -1
        if not self.read_error:
            try:
                with self._open_reader() as reader:
                    connections = [c for c in reader.connections if c.topic in topics]
                    for connection, last_time, data in (
                        reader.messages(connections) if connections else ()
                    ):
                        yield Record(connection.topic, connection.msgtype, last_time, data)
                return
            except Exception as error:
                self.read_error = str(error) or type(error).__name__
        for record in self._recover_records():
            if record.topic in topics and record.log_time > last_time:
                yield record

    def deserialize_record(self, record: Record) -> Any:
        """Return the message, decoded by the bag's own definition where it stores one."""
        type_name, data = record.type_name, record.data
        try:
            if type_name not in self._typestores:
                self._typestores[type_name] = self._build_typestore(type_name)
            typestore = self._typestores[type_name]
            if self._is_ros1:
                message = typestore.deserialize_ros1(data, type_name)
                for name in "DKRP" if type_name.endswith("/CameraInfo") else "":
                    setattr(message, name.lower(), getattr(message, name))
                return message
            # Without metadata.yaml, only this shows that each message was compressed.
            is_compressed = data[:4] == _ZSTD_MAGIC
            return typestore.deserialize_cdr(
                zstd.decompress(data) if is_compressed else data, type_name
            )
        except Exception as error:
            raise InputError(f"a {type_name} message cannot be decoded: {error}") from error

    def _open_reader(self) -> Any:
        return (rosbag1 if self._is_ros1 else rosbag2).Reader(self.path)

    def _build_typestore(self, type_name: str) -> Typestore:
        is_standard = type_name in get_typestore().types and not self._is_ros1
        if is_standard and not type_name.endswith("/Range"):  # Humble's has no variance.
            return get_typestore()
        if definition := self._definitions.get(type_name):
            typestore = typesys.get_typestore(typesys.Stores.EMPTY)
            typestore.register(typesys.get_types_from_msg(definition, type_name))
            return typestore
        if type_name in AUTOPILOT_DEFINITIONS:
            return get_autopilot_typestore()
        if not is_standard:
            raise LookupError("the bag does not store its definition")
        return typesys.get_typestore(typesys.Stores.ROS2_HUMBLE)

    def _count_messages(self, topic: str, type_name: str, count: int) -> None:
        if count:
            earlier_count = self.topics[topic].message_count if topic in self.topics else 0
            self.topics[topic] = TopicInfo(type_name, earlier_count + count)

    def _recover_records(self) -> Iterator[Record]:
        paths = list(self.path.iterdir()) if self.path.is_dir() else [self.path]
        # A recorder that was compressing a file leaves the whole original beside a partial copy.
        paths = [p for p in paths if not (p.suffix == ".zstd" and p.with_suffix("") in paths)]
        # A long recording is split into NAME_0, NAME_1, ... NAME_10.
        for path in sorted(paths, key=lambda p: [int(n) for n in re.findall(r"\d+", p.name)]):
            with contextlib.suppress(Exception), _decompress_file(path) as plain_path:
                if plain_path.suffix == ".mcap":
                    yield from self._scan_mcap(plain_path)
                elif plain_path.suffix == ".db3":
                    yield from self._scan_sqlite(plain_path)

    def _scan_mcap(self, path: Path) -> Iterator[Record]:
        type_names, channels = {}, {}
        with path.open("rb") as stream:
            for record in StreamReader(stream, validate_crcs=True).records:
                if isinstance(record, records.Schema):
                    type_names[record.id] = record.name
                    if record.encoding == "ros2msg":
                        self._definitions[record.name] = record.data.decode()
                elif isinstance(record, records.Channel):
                    channels[record.id] = record.topic, type_names.get(record.schema_id, "")
                elif isinstance(record, records.Message):
                    yield Record(*channels[record.channel_id], record.log_time, record.data)

    def _scan_sqlite(self, path: Path) -> Iterator[Record]:
        uri = f"{path.resolve().as_uri()}?mode=ro"
        with contextlib.closing(sqlite3.connect(uri, uri=True)) as database:
            database.execute("PRAGMA writable_schema = ON")  # Opens a truncated file.
            rows = database.execute("SELECT id, name, type FROM topics")
            topics = {topic_id: (name, type_name) for topic_id, name, type_name in rows}
            with contextlib.suppress(sqlite3.Error):
                query = "SELECT topic_type, encoded_message_definition FROM message_definitions"
                self._definitions.update(database.execute(f"{query} WHERE encoding = 'ros2msg'"))
            # Row by row, since a table scan would fail on the missing last page.
            query = "SELECT topic_id, timestamp, data FROM messages WHERE id = ?"
            for row_id in range(1, 2**63):
                if not (row := database.execute(query, (row_id,)).fetchone()):
                    return
                yield Record(*topics[row[0]], row[1], row[2])


@contextlib.contextmanager
def _decompress_file(path: Path) -> Iterator[Path]:
    """Yield `path`, or a temporary copy of as much of a `.zstd` file as can be decompressed."""
    if path.suffix != ".zstd":
        yield path
        return
    with tempfile.TemporaryDirectory() as directory:
        plain_path = Path(directory, path.stem)
        with plain_path.open("wb") as output, zstd.open(path) as stream:  # noqa: SIM117
            with contextlib.suppress(EOFError, zstd.ZstdError):
                while block := stream.read1(1 << 20):
                    output.write(block)
        yield plain_path
