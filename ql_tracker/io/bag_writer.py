"""Writing ROS 2 bags."""

import array
import contextlib
import shutil
import sqlite3
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import apsw
import numpy as np
from rosbags.rosbag2 import StoragePlugin, Writer

from ql_tracker.errors import InputError
from ql_tracker.messages.definitions import get_typestore


@contextlib.contextmanager
def open_bag(path: Path, sqlite: bool = False) -> Iterator[Callable[[str, int, Any], None]]:
    """Create a bag, and yield a function of a topic, a time in nanoseconds and a message.

    If the block fails or is interrupted, the partial bag is deleted.
    """
    if path.exists():
        raise InputError(f"{path} exists already, and a bag is never overwritten")
    storage = StoragePlugin.SQLITE3 if sqlite else StoragePlugin.MCAP
    writer = Writer(path, version=8, storage_plugin=storage)
    typestore, connections = get_typestore(), {}

    def write_message(topic: str, time: int, message: Any) -> None:
        type_name = message.__msgtype__
        if topic not in connections:
            connections[topic] = writer.add_connection(topic, type_name, typestore=typestore)
        for name, (_, detail) in typestore.fielddefs[type_name][1]:
            value = getattr(message, name)
            if isinstance(value, array.array | list) and detail[0][1][0] == "bool":  # type: ignore[index]
                setattr(message, name, np.array(value, bool))
            elif isinstance(value, array.array):
                setattr(message, name, np.asarray(value))
        writer.write(connections[topic], time, typestore.serialize_cdr(message, type_name))

    try:
        writer.open()
        with contextlib.closing(writer):
            yield write_message
    except BaseException as error:
        shutil.rmtree(path, ignore_errors=True)
        if isinstance(error, sqlite3.Error | apsw.Error):
            raise OSError(f"cannot write the bag {path}: {error}") from error
        raise
