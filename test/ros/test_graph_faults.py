"""Faults that only a live graph has, and the outputs for all tracks."""

from pathlib import Path
from types import SimpleNamespace

import numpy as np
import psutil
import pytest

pytest.importorskip("rclpy")

from geometry_msgs.msg import PoseStamped
from nav_msgs.msg import Odometry
from sensor_msgs.msg import NavSatFix
from std_msgs.msg import UInt32
from std_srvs.srv import Trigger
from visualization_msgs.msg import MarkerArray

from ql_tracker.geometry.geodesy import Datum
from ql_tracker.messages.detections import write_candidate_array, write_detection_2d_array
from ql_tracker.messages.fields import read_stamp, read_vector, set_header
from ql_tracker.ros.frame_rate import get_transport_hint
from ql_tracker.ros.node import create_ros_message
from ql_tracker.types import Candidate, Scan
from ql_tracker_msgs.msg import CandidateArray, PixelDetection, TrackArray

from .scripted_drone import ScriptedDrone

OTHER_POINT = np.array([0.0, 6.0, 0.0])


def test_publisher_of_another_type_is_named(harness):
    harness.probe.create_publisher(PoseStamped, "drone/odom", 10)
    harness.start_node("fusion")
    harness.wait_for_diagnostic("fusion", "has the type geometry_msgs/msg/PoseStamped")


def test_transport_advice_suits_the_middleware():
    assert "PROFILES_FILE" in get_transport_hint("rmw_fastrtps_cpp", True)
    for name in ("rmw_cyclonedds_cpp", "rmw_zenoh_cpp"):
        assert "PROFILES_FILE" not in get_transport_hint(name, False)
    assert "reliable" not in get_transport_hint("rmw_zenoh_cpp", True)


def test_second_publisher_with_the_same_frame_withholds_poses_until_it_stops(drone, harness):
    drone = drone()
    drone.publish_calibration()
    drone.fly(0, 1)
    second, drone.time = drone.connect_publisher(PixelDetection, "target/detection"), 1.0

    def send_both():
        message = drone.build_detection(drone.time + 0.01)
        message.pixel += 80
        second.publish(message)
        drone.advance_flight()

    harness.wait_for_diagnostic("fusion", "two publishers", send_both)
    pose_count = len(drone.poses)
    harness.wait_for_diagnostic("fusion", "two publishers", send_both)
    assert len(drone.poses) == pose_count
    harness.wait_for_diagnostic("fusion", "ok", drone.advance_flight)


def test_node_recovers_from_a_lost_shared_memory_port(drone, harness, ros):
    """A new publisher then opens another port of the same name, which the node never reads."""
    drone = drone()
    drone.publish_calibration()
    drone.fly(0, 1)
    process = psutil.Process(harness.processes["fusion"].pid)
    locks = [Path(file.path) for file in process.open_files()]
    ports = [path for path in locks if path.match("/dev/shm/*port*_el")]
    if not ports:
        pytest.skip("the middleware has no shared-memory port")
    for lock in ports:
        lock.with_name(lock.name.removesuffix("_el")).unlink()
    harness.probe.destroy_publisher(drone.odometries)
    context = ros.Context()
    ros.init(args=[], context=context)
    try:
        node = ros.create_node("restarted", namespace=harness.namespace, context=context)
        drone.odometries, drone.time = node.create_publisher(Odometry, "drone/odom", 100), 1.0
        harness.wait_until(
            lambda: read_stamp(drone.poses[-1]) > drone.get_stamp(2), drone.advance_flight
        )
    finally:
        context.shutdown()
    assert "reconnecting" in harness.read_log("fusion")


def test_all_tracks_are_published_once_and_selected_by_id(drone, harness, tmp_path):
    arrays = harness.record_topic(TrackArray, "tracks")
    markers = harness.record_topic(MarkerArray, "target/markers")
    drone = drone(calibration_output=tmp_path / "saved.yaml")
    drone.publish_calibration()
    publisher = drone.connect_publisher(CandidateArray, "target/candidates")
    drone.wait_for_values()

    def send_candidates(detection):
        time = read_stamp(detection) / 1e9 - drone.epoch
        points = {"car": (drone.target, 0.99), "person": (OTHER_POINT, 0.9)}
        candidates = tuple(
            Candidate(drone.project_point(time, point), np.eye(2), confidence, label=label)
            for label, (point, confidence) in points.items()
        )
        write_candidate_array(
            message := CandidateArray(header=detection.header), Scan(0, candidates)
        )
        publisher.publish(message)

    drone.fly(0, 2, detection=send_candidates)
    harness.wait_until(lambda: len(arrays) == 20)
    assert len(drone.poses) == 20 and not any("dropped" in key for key in drone.wait_for_values())
    tracks = {track.label: track for track in arrays[-1].tracks}
    assert read_vector(tracks["person"].pose.pose.position) == pytest.approx(OTHER_POINT, abs=0.1)
    assert arrays[-1].selected_id == tracks["car"].id and arrays[-1].identity_probability > 0.9

    drone.connect_publisher(UInt32, "target/select_id").publish(UInt32(data=tracks["person"].id))
    drone.wait_for_values()
    last_pose = drone.fly(2, 3, detection=send_candidates)[-1]
    assert read_vector(last_pose.pose.pose.position) == pytest.approx(OTHER_POINT, abs=0.1)
    text = f"{tracks['person'].id}:person"
    harness.wait_until(lambda: any(m.text == text for array in markers for m in array.markers))

    assert "±" in drone.wait_for_values()["calibration: time offset"]
    assert harness.call_service(Trigger, "calibration/save", Trigger.Request()).success
    assert "detection.stamp_offset" in (tmp_path / "saved.yaml").read_text()


def test_two_drones_give_one_track(harness):
    """The second drone's frame is 20 m east. It joins late."""
    datum, arrays = Datum(47, 8, 400), harness.record_topic(TrackArray, "tracks")
    harness.start_node("fusion", drones="[uav1, uav2]")
    drones = [ScriptedDrone(harness, 1000, f"{name}/") for name in ("uav1", "uav2")]
    fixes = [drones[0].connect_publisher(NavSatFix, f"uav{n}/drone/fix") for n in (1, 2)]

    def fly_drone(index, start_time, end_time):
        def send_fix(odometry):
            fix = NavSatFix(header=odometry.header)
            position = read_vector(odometry.pose.pose.position)
            fix.latitude, fix.longitude, fix.altitude = datum.to_geodetic(position).tolist()
            fix.status.status = fix.status.STATUS_FIX
            fixes[index].publish(fix)
            odometry.pose.pose.position.x -= 20.0 * index

        drones[index].publish_calibration()
        return drones[index].fly(start_time, end_time, odometry=send_fix)[-1]

    assert drones[0].compute_error(fly_drone(0, 0, 1)) < 0.1
    assert drones[0].compute_error(fly_drone(1, 1, 3)) < 0.1
    harness.wait_until(lambda: read_stamp(arrays[-1]) > drones[0].get_stamp(2.9))
    assert [track.id for track in arrays[-1].tracks] == [arrays[-1].selected_id] == [1]


def test_vision_msgs_input_and_a_new_frame_after_reset(drone, harness):
    vision = pytest.importorskip("vision_msgs.msg")
    outputs = harness.record_topic(TrackArray, "tracks")
    drone = drone()
    drone.publish_calibration()
    harness.probe.destroy_publisher(drone.detections)
    publisher, frame_id = drone.connect_publisher(vision.Detection2DArray, "detections"), "camera"

    def publish_boxes(detection):
        candidate = Candidate(detection.pixel, np.eye(2), 0.9, box_size=np.full(2, 20.0), label="x")
        message = set_header(vision.Detection2DArray(), read_stamp(detection), frame_id)
        write_detection_2d_array(message, Scan(0, (candidate,)), create_ros_message)
        publisher.publish(message)

    drone.detections = SimpleNamespace(publish=publish_boxes)
    harness.wait_until(lambda: outputs and outputs[-1].tracks, drone.advance_flight)
    (result,) = outputs[-1].tracks
    assert result.label == "x"
    assert read_vector(result.pose.pose.position)[:2] == pytest.approx(drone.target[:2], abs=0.5)
    frame_id = "other"
    harness.wait_for_diagnostic("fusion", "call target/reset", drone.advance_flight)
    harness.call_service(Trigger, "target/reset", Trigger.Request())
    drone.poses.clear()
    harness.wait_until(lambda: drone.poses, drone.advance_flight)
