import csv
import json
import shutil

import numpy as np
import pytest

from ql_tracker.cli.main import main
from ql_tracker.geometry.geodesy import Datum
from ql_tracker.io.bag_reader import BagReader
from ql_tracker.io.bag_writer import open_bag
from ql_tracker.io.simulated_bag import record_simulation
from ql_tracker.messages.definitions import create_message, get_typestore
from ql_tracker.messages.fields import read_stamp, read_vector, set_header
from ql_tracker.sim.simulation import Simulation, SimulatorSettings

from .conftest import EXACT_INSTALLATION

FRAME_COUNT = 30


@pytest.fixture(scope="module")
def bags(tmp_path_factory):
    directory = tmp_path_factory.mktemp("bags")
    simulation = Simulation(SimulatorSettings(seed=3))
    for storage in ("mcap", "db3"):
        record_simulation(simulation, FRAME_COUNT, directory / storage, sqlite=storage == "db3")
    return directory


def run_replay(bag, output_directory, *options):
    return main(["replay", str(bag), "--out", str(output_directory), *options])


def read_columns(path, *columns):
    with path.open() as file:
        return np.array([[float(row[name]) for name in columns] for row in csv.DictReader(file)])


def iter_messages(path):
    bag = BagReader(path)
    for topic, type_name, time, data in bag.iter_records(bag.topics):
        yield topic, time, get_typestore().deserialize_cdr(data, type_name)


def test_both_storages_give_the_same_correct_track(bags, tmp_path):
    lines = "".join(f"    {name}: 0\n" for name in EXACT_INSTALLATION)
    (tmp_path / "exact.yaml").write_text(f"fusion:\n  ros__parameters:\n{lines}")
    options = "--datum", "-33.9", "18.4", "20", "--config", str(tmp_path / "exact.yaml")
    for storage in ("mcap", "db3"):
        assert run_replay(bags / storage, tmp_path / storage, *options) == 0
    output_directory = tmp_path / "mcap"
    assert (output_directory / "track.csv").read_text() == (tmp_path / "db3/track.csv").read_text()
    truth = [
        read_vector(m.pose.position)[:2] for t, _, m in iter_messages(bags / "mcap") if "sim" in t
    ]
    filtered, smoothed = (
        read_columns(output_directory / name, "x", "y") for name in ("track.csv", "smoothed.csv")
    )
    assert len(filtered) > FRAME_COUNT - 5
    for track in (filtered, smoothed):
        assert np.abs(track - truth[-len(track) :]).max() < 0.6
    variances = [
        read_columns(output_directory / name, "var_xx") for name in ("smoothed.csv", "track.csv")
    ]
    assert (variances[0][:-1] < variances[1][:-1]).all()

    features = json.loads((output_directory / "track.geojson").read_text())["features"]
    longitude, latitude = features[0]["geometry"]["coordinates"][-1]
    position = Datum(-33.9, 18.4, 20).to_world(np.array([latitude, longitude, 20]))
    assert position[:2] == pytest.approx(filtered[-1], abs=1e-3)
    assert [f["properties"]["name"] for f in features[:4:2]] == ["filtered", "smoothed"]
    assert "track.png" in (output_directory / "report.html").read_text()


@pytest.mark.parametrize("storage", ["mcap", "db3"])
@pytest.mark.parametrize("metadata", [True, False])
@pytest.mark.usefixtures("without_figures")
def test_truncated_bag_gives_what_is_readable(bags, tmp_path, capsys, storage, metadata):
    bag = shutil.copytree(bags / storage, tmp_path / "cut")
    (file,) = bag.glob(f"*.{storage}")
    file.write_bytes(file.read_bytes()[: file.stat().st_size * 2 // 3])
    if not metadata:
        (bag / "metadata.yaml").unlink()
    assert run_replay(bag, tmp_path / "out", "--no-video") == 0
    assert "cut short" in capsys.readouterr().err
    assert (
        FRAME_COUNT * 2 // 3 - 3
        <= len(read_columns(tmp_path / "out/detections.csv", "t"))
        < FRAME_COUNT
    )


@pytest.mark.usefixtures("without_figures")
def test_other_names_are_found_and_gps_gives_the_datum(bags, tmp_path):
    datum = Datum(47.4, 8.5, 450)
    with open_bag(tmp_path / "bag") as write:
        for topic, time, message in iter_messages(bags / "mcap"):
            write(f"/uav7{topic}_x", time, message)
            if topic == "/drone/odom":
                fix = set_header(
                    create_message("sensor_msgs/msg/NavSatFix"), read_stamp(message), "gps"
                )
                position = datum.to_geodetic(read_vector(message.pose.pose.position))
                fix.latitude, fix.longitude, fix.altitude = position
                write("/mavros/global_position/global", time + 1, fix)
    assert run_replay(tmp_path / "bag/bag.mcap", tmp_path / "out") == 0
    x, y, *position = read_columns(tmp_path / "out/track.csv", "x", "y", "latitude", "longitude")[
        -1
    ]
    assert datum.to_world(np.array([*position, 450]))[:2] == pytest.approx([x, y], abs=0.01)


def test_invalid_input_exits_with_one_line(bags, tmp_path, capsys):
    (tmp_path / "junk.mcap").write_text("junk")
    (tmp_path / "typo.yaml").write_text("fusion:\n  ros__parameters:\n    datun: [1, 2, 3]\n")
    for bag, options, expected_message in [
        (bags / "mcap", ["--odom", "/odometry"], "/drone/odom (Odometry)"),
        (bags / "mcap", ["--image", "/drone/odom"], "no topic /drone/odom of type Image"),
        (bags / "mcap", ["--datum", "100", "0", "0"], "latitude"),
        (bags / "mcap", ["--config", str(tmp_path / "typo.yaml")], "did you mean 'datum'"),
        (tmp_path / "nothing", [], "does not exist"),
        (tmp_path / "junk.mcap", [], "no messages can be read"),
    ]:
        assert run_replay(bag, tmp_path / "out", *options) == 1
        (line,) = capsys.readouterr().err.splitlines()
        assert expected_message in line
