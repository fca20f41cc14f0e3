"""The whole path: three processes, the launch files, and a replay of the same flight."""

import csv
import importlib.util
import os
import shutil
import signal
import sys
from pathlib import Path

import numpy as np
import psutil
import pytest

pytest.importorskip("rclpy")

from geometry_msgs.msg import PoseStamped, PoseWithCovarianceStamped
from nav_msgs.msg import Odometry
from rclpy.serialization import deserialize_message
from rosgraph_msgs.msg import Clock
from sensor_msgs.msg import CameraInfo, Image

from ql_tracker.cli.main import main
from ql_tracker.io.bag_reader import BagReader
from ql_tracker.io.simulated_bag import record_simulation
from ql_tracker.messages.fields import read_stamp, read_vector
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker_msgs.msg import PixelDetection

from .conftest import INSTALLATION_STDS

ROOT = Path(__file__).parents[2]
NODES = ("fusion", "detector", "simulator")


def create_scorer(harness, prefix=""):
    """Return a function that waits for `count` more poses, and returns their RMSE."""
    truths = harness.record_topic(PoseStamped, f"{prefix}sim/target")
    poses = harness.record_topic(PoseWithCovarianceStamped, f"{prefix}target/pose_cov")

    def compute_errors():
        truth = {read_stamp(each): read_vector(each.pose.position) for each in truths}
        scored = [pose for pose in poses if read_stamp(pose) in truth]
        return [read_vector(p.pose.pose.position) - truth[read_stamp(p)] for p in scored]

    def measure_rmse(count):
        truths.clear()
        harness.wait_until(lambda: len(truths) >= count and len(compute_errors()) >= count)
        return np.sqrt(np.square(compute_errors()).sum(axis=1).mean())

    return measure_rmse


def test_aerial_flight_survives_each_nodes_restart(harness):
    measure_rmse = create_scorer(harness)
    parameters = {"fusion": dict.fromkeys(INSTALLATION_STDS, 0)}
    for name in NODES:
        harness.start_node(name, **parameters.get(name, {}))
    assert measure_rmse(45) < 0.3
    for name in NODES[:2]:
        harness.stop_process(name, signal.SIGKILL)
        harness.start_node(name, **parameters.get(name, {}))
        assert measure_rmse(15) < 0.4
    harness.stop_process("simulator", signal.SIGKILL)
    harness.start_node("simulator", seed=5)
    measure_rmse(200)  # The old target's track has to time out.
    assert measure_rmse(15) < 0.4


@pytest.mark.parametrize(("config", "max_rmse"), [("paper", 2.5), ("paper_pipeline", 6)])
def test_paper_flight_on_simulated_time(harness, config, max_rmse):
    measure_rmse, clocks = create_scorer(harness), harness.record_topic(Clock, "/clock")
    for name in NODES:
        harness.start_node(name, "--params-file", ROOT / f"config/{config}.yaml", use_sim_time=True)
    assert measure_rmse(16) < max_rmse
    assert clocks[-1].clock.sec < 600 and harness.wait_for_diagnostic("fusion", "ok")


def test_live_and_replayed_tracks_agree_to_a_millimeter(harness, tmp_path):
    record_simulation(
        Simulation(SimulatorSettings(conditions="hard", seed=4)), 45, tmp_path / "bag"
    )
    harness.start_node("detector")
    harness.start_node("fusion")
    assert main(["replay", str(tmp_path / "bag"), "--out", str(tmp_path)]) == 0
    with (tmp_path / "track.csv").open() as file:
        rows = list(csv.DictReader(file))

    kinds = {"/drone/odom": Odometry, "/camera/camera_info": CameraInfo, "/camera/image_raw": Image}
    publishers = {
        t: harness.probe.create_publisher(message_type, t[1:], 100)
        for t, message_type in kinds.items()
    }
    detections = harness.record_topic(PixelDetection, "target/detection")
    poses = harness.record_topic(PoseWithCovarianceStamped, "target/pose_cov")
    harness.wait_for_diagnostic("detector", "no images on")
    harness.wait_for_diagnostic("fusion", "no odometry on")
    for topic, _, _, data in BagReader(tmp_path / "bag").iter_records(kinds):
        done = len(detections) + (kinds[topic] is Image)
        publishers[topic].publish(deserialize_message(bytes(data), kinds[topic]))
        harness.wait_until(lambda done=done: len(detections) >= done)
    harness.wait_until(lambda: len(poses) == len(rows))

    assert len(rows) > 30
    assert [read_stamp(pose) for pose in poses] == [int(row["t"].replace(".", "")) for row in rows]
    live = [read_vector(pose.pose.pose.position) for pose in poses]
    np.testing.assert_allclose(live, [[float(row[k]) for k in "xyz"] for row in rows], atol=1e-3)


@pytest.mark.parametrize(
    ("name", "parameters", "expected_message"),
    [
        ("detector", {"model": "missing.onnx"}, "missing.onnx"),
        ("simulator", {"ground": "missing.jpg"}, "missing.jpg"),
        ("fusion", {"track__timout": 3}, "did you mean 'track.timeout'"),
        ("fusion", {"ground__height_std": -1}, "must be at least 0"),
    ],
)
def test_invalid_setting_exits_with_one_line(harness, name, parameters, expected_message):
    harness.start_node(name, **parameters)
    assert harness.wait_for_exit(name) == 1
    (line,) = harness.read_log(name).splitlines()
    assert expected_message in line


def test_parameter_file_as_people_save_it(drone, harness, tmp_path):
    lines = ["\ufeff/**:", "", "  ros__parameters:", "    ground:", "      height: 2"]
    lines += ["      height_std: 1e-3", "    mount:", "      position: [0, 0.0, 0]", ""]
    lines += ["    gimbal:", "      # ned: true", "detector:", "  ros__parameters:"]
    (tmp_path / "own.yaml").write_bytes("\r\n".join(lines).encode())
    drone = drone("--params-file", tmp_path / "own.yaml")
    drone.target[2] = 2
    drone.publish_calibration()
    assert drone.compute_error(drone.fly(0, 1)[-1]) < 0.05


def test_demo_scores_draws_and_leaves_nothing_running(harness, tmp_path):
    command = [sys.executable, "-m", "ql_tracker.ros.demo", "--seconds", "8", "--out", tmp_path]
    demo = psutil.Process(harness.start_process("demo", command).pid)
    children = harness.wait_until(lambda: len(demo.children()) == 3 and demo.children())
    assert harness.wait_for_exit("demo") == 0
    assert float(harness.read_log("demo").split("RMSE ")[1].split()[0]) < 0.3
    assert (tmp_path / "track.png").exists() and not any(c.is_running() for c in children)


needs_launch = pytest.mark.skipif(
    not (importlib.util.find_spec("launch_ros") and shutil.which("ros2")),
    reason="launch_ros is not installed",
)


def stop_launch(harness):
    """Stop `ros2 launch` as a supervisor does; every node must then finish cleanly."""
    os.kill(harness.processes["launch"].pid, signal.SIGINT)
    assert harness.wait_for_exit("launch") == 0
    assert "finished cleanly" in harness.read_log("launch") and "has died" not in harness.read_log(
        "launch"
    )


@needs_launch
@pytest.mark.parametrize(("package", "directory"), [(["ql_tracker"], "."), ([], "launch")])
def test_simulation_launches(harness, package, directory):
    measure_rmse = create_scorer(harness, "/")
    command = ["ros2", "launch", *package, "tracking_sim.launch.py", "rviz:=false", "seed:=3"]
    harness.start_process("launch", command, cwd=ROOT / directory)
    assert measure_rmse(30) < 0.3
    stop_launch(harness)


@needs_launch
def test_tracking_launch_file_remaps_topics(harness):
    measure_rmse, here = create_scorer(harness), harness.namespace
    names = {"camera/image_raw": "down/image", "camera/camera_info": "down/camera_info"}
    names["drone/odom"] = "mavros/local_position/odom"
    harness.start_node(
        "simulator", *(part for k, v in names.items() for part in ("-r", f"{k}:={v}"))
    )
    arguments = [f"namespace:={here}", "image:=down/image", f"odom:={here}/{names['drone/odom']}"]
    harness.start_process(
        "launch", ["ros2", "launch", "ql_tracker", "tracking.launch.py", *arguments]
    )
    assert measure_rmse(30) < 0.3
    stop_launch(harness)
