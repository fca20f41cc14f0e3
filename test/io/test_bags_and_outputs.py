"""Bags of every kind are read, and results are written whole or not at all."""

import csv
import resource
import signal
import subprocess
import sys
from dataclasses import fields, is_dataclass

import numpy as np
import pytest
from rosbags import rosbag1, rosbag2
from rosbags.typesys import Stores, get_typestore

from ql_tracker.cli import main
from ql_tracker.io.bag_reader import zstd
from ql_tracker.messages import definitions

from .scripted_flight import IMAGE, Flight, PixelReader, get_stamp, score_track, write_bag

pytestmark = pytest.mark.usefixtures("replay_events")
EVENTS = sorted(Flight(duration=2).build_events(), key=lambda event: event.time)


def run_replay(*arguments):
    return main.main(["replay", *map(str, arguments)])


def read_directory(directory):
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("mode", ["FILE", "MESSAGE"])
def test_zstd_bag_without_metadata_is_read(tmp_path, mode):
    writer, typestore = rosbag2.Writer(tmp_path / "bag", version=8), definitions.get_typestore()
    connections = {}
    with writer:
        for event in EVENTS:
            type_name = event.message.__msgtype__
            if event.topic not in connections:
                connections[event.topic] = writer.add_connection(
                    event.topic, type_name, typestore=typestore
                )
            if event.topic == IMAGE:
                event.message.data = np.asarray(event.message.data)
            data = bytes(typestore.serialize_cdr(event.message, type_name))
            writer.write(
                connections[event.topic],
                get_stamp(event.time),
                zstd.compress(data) if mode == "MESSAGE" else data,
            )
    (tmp_path / "bag/metadata.yaml").unlink()
    if mode == "FILE":
        (path,) = (tmp_path / "bag").iterdir()
        path.with_suffix(".db3.zstd").write_bytes(zstd.compress(path.read_bytes()))
        path.unlink()
    assert run_replay(tmp_path / "bag", "--out", tmp_path / "out") == 0
    errors = score_track(tmp_path / "out/track.csv").errors
    assert len(errors) == 20 and errors.max() < 0.5


def test_ros1_bag_is_read(tmp_path):
    typestore, connections = get_typestore(Stores.ROS1_NOETIC), {}

    def convert_message(value):
        if not is_dataclass(value):
            return value if np.isscalar(value) else np.asarray(value)
        cls = typestore.types[value.__msgtype__]
        names = [field.name for field in fields(cls) if not field.name.startswith("__")]
        return cls(**{name: convert_message(getattr(value, name.lower(), 0)) for name in names})

    with rosbag1.Writer(tmp_path / "flight.bag") as writer:
        for event in EVENTS:
            type_name = event.message.__msgtype__
            if event.topic not in connections:
                connections[event.topic] = writer.add_connection(
                    event.topic, type_name, typestore=typestore
                )
            data = typestore.serialize_ros1(convert_message(event.message), type_name)
            writer.write(connections[event.topic], get_stamp(event.time), data)
    assert run_replay(tmp_path / "flight.bag", "--out", tmp_path / "out") == 0
    errors = score_track(tmp_path / "out/track.csv").errors
    assert len(errors) == 20 and errors.max() < 0.5


def test_each_bag_gets_its_own_default_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "other").mkdir()
    for name in ("flight_2027.01.09", "flight_2027.01.10", "other/flight_2027.01.10"):
        assert run_replay(write_bag(tmp_path / name, EVENTS)) == 0
    assert run_replay("flight_2027.01.10") == 0
    assert sorted(path.name for path in tmp_path.glob("*_track*")) == [
        *("flight_2027.01.09_track", "flight_2027.01.10_track", "flight_2027.01.10_track_2")
    ]


@pytest.fixture
def earlier_results(tmp_path):
    assert run_replay(write_bag(tmp_path / "bag", EVENTS), "--out", tmp_path / "out") == 0
    return read_directory(tmp_path / "out")


def test_run_without_a_track_keeps_the_earlier_results(tmp_path, earlier_results):
    bag = write_bag(tmp_path / "empty", Flight(duration=1, offset=(500, 0, 0)).build_events())
    assert run_replay(bag, "--out", tmp_path / "out") == 1
    assert read_directory(tmp_path / "out") == earlier_results
    assert len((tmp_path / "out_incomplete/detections.csv").read_text().splitlines()) == 11


def test_interrupt_exits_with_130_and_keeps_both_runs(tmp_path, earlier_results, monkeypatch):
    def detect(self, image, stamp, detect=PixelReader.detect):
        if stamp > get_stamp(1):
            raise KeyboardInterrupt
        return detect(self, image, stamp)

    monkeypatch.setattr(PixelReader, "detect", detect)
    assert run_replay(tmp_path / "bag", "--out", tmp_path / "out") == 130
    assert read_directory(tmp_path / "out") == earlier_results
    rows = list(csv.DictReader((tmp_path / "out_incomplete/track.csv").read_text().splitlines()))
    assert len(rows) == 10


@pytest.fixture
def limit_file_size():
    """Return a function after which writes beyond a size fail, as on a full disk."""
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    handler = signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
    yield lambda size: resource.setrlimit(resource.RLIMIT_FSIZE, (size or limits[0], limits[1]))
    resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    signal.signal(signal.SIGXFSZ, handler)


def test_full_disk_keeps_the_earlier_results(tmp_path, earlier_results, limit_file_size):
    limit_file_size(1500)
    status = run_replay(tmp_path / "bag", "--out", tmp_path / "out")
    limit_file_size(None)
    assert status == 1 and read_directory(tmp_path / "out") == earlier_results


def test_full_disk_under_sqlite_gives_one_line_and_no_bag(tmp_path):
    command = [sys.executable, "-m", "ql_tracker.cli.main", "simulate", "--scenario", "paper"]
    result = subprocess.run(
        [*command, "--bag", tmp_path / "bag", "--storage", "sqlite3", "--out", tmp_path / "out"],
        capture_output=True,
        text=True,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000,) * 2),
    )
    assert result.returncode == 1 and len(result.stderr.splitlines()) == 1, result.stderr
    assert not (tmp_path / "bag").exists()


def test_input_is_never_overwritten(tmp_path, earlier_results, capsys):
    assert (
        run_replay(
            tmp_path / "bag",
            "--out",
            tmp_path / "out",
            "--config",
            tmp_path / "out/calibration.yaml",
        )
        == 1
    )
    assert "is an input" in capsys.readouterr().err
    assert read_directory(tmp_path / "out") == earlier_results
