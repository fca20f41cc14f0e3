"""Operating the fusion node: its outputs, services, parameters and diagnostics."""

import signal

import numpy as np
import pytest

pytest.importorskip("rclpy")

from geometry_msgs.msg import PointStamped, PoseWithCovarianceStamped
from nav_msgs.msg import Path
from rcl_interfaces.srv import DescribeParameters, SetParameters
from rclpy.parameter import Parameter
from rclpy.qos import DurabilityPolicy, QoSProfile
from sensor_msgs.msg import CameraInfo, NavSatFix
from std_srvs.srv import Trigger
from visualization_msgs.msg import MarkerArray

from ql_tracker.messages.fields import read_stamp, read_vector, write_vector
from ql_tracker_msgs.msg import PixelCandidate


def test_every_output_agrees_with_the_truth(drone, harness):
    relative = harness.record_topic(PoseWithCovarianceStamped, "target/relative")
    fixes, paths = (
        harness.record_topic(NavSatFix, "target/fix"),
        harness.record_topic(Path, "target/path"),
    )
    markers = harness.record_topic(MarkerArray, "target/markers")
    drone = drone(datum=[60, 10, 100], target__height=1.5, use_sim_time=True)
    drone.target[2] = 1.5
    drone.publish_calibration()
    poses = drone.fly(0, 2)
    harness.wait_until(lambda: len(relative) == len(fixes) == len(poses) == 20 and len(paths) == 20)
    assert drone.compute_error(poses[-1]) < 0.05
    expected = drone.target - drone.get_pose(1.95)[0]
    assert read_vector(relative[-1].pose.pose.position) == pytest.approx(expected, abs=0.05)
    # At 60° north a degree is 111,412 m of latitude and 55,800 m of longitude.
    fix = fixes[-1]
    meters = (fix.longitude - 10) * 55_800, (fix.latitude - 60) * 111_412, fix.altitude - 100
    assert meters == pytest.approx(drone.target, abs=0.05)
    assert paths[-1].poses[-1].pose == poses[-1].pose.pose

    drone.wait_for_values()
    drone.fly(2, 2.1)
    shapes = harness.wait_until(
        lambda: markers and len(markers[-1].markers) == 4 and markers[-1].markers
    )
    ellipse = next(shape for shape in shapes if shape.ns == "ellipse")
    center = np.mean([read_vector(point) for point in ellipse.points[:-1]], axis=0)
    assert center == pytest.approx(drone.target, abs=0.1)


def test_point_selects_a_secondary_candidate_until_reset(drone, harness):
    drone = drone()
    drone.publish_calibration()
    secondary = np.array([0.0, 6.0, 0.0])

    def add_secondary(message):
        pixel = drone.project_point(read_stamp(message) / 1e9 - drone.epoch, secondary)
        message.rivals = [
            PixelCandidate(pixel=pixel, covariance=message.covariance, confidence=0.6)
        ]

    assert drone.compute_error(drone.fly(0, 1, detection=add_secondary)[-1]) < 0.05
    click = PointStamped()
    write_vector(click.point, secondary + 1)
    drone.connect_publisher(PointStamped, "target/select").publish(click)
    drone.wait_for_values()
    last = drone.fly(1, 2, detection=add_secondary)[-1]
    assert read_vector(last.pose.pose.position) == pytest.approx(secondary, abs=0.05)

    assert harness.call_service(Trigger, "target/reset", Trigger.Request()).success
    assert drone.compute_error(drone.fly(2, 3, detection=add_secondary)[-1]) < 0.05


def test_dynamic_parameters_change_and_invalid_ones_are_rejected(drone, harness):
    def set_parameter(name, value):
        request = SetParameters.Request(
            parameters=[Parameter(name, value=value).to_parameter_msg()]
        )
        return harness.call_service(SetParameters, "fusion/set_parameters", request).results[0]

    drone = drone(is_exact=True)
    drone.publish_calibration()
    assert drone.fly(0, 1)[-1].pose.covariance[0] < 0.1
    assert set_parameter("odometry.use_covariance", False).successful
    assert set_parameter("odometry.drift_time", 1).successful
    assert drone.fly(1, 3)[-1].pose.covariance[0] > 0.1

    assert (
        set_parameter("track.timeout", -1.0).reason
        == "track.timeout must be at least 0.01, not -1.0"
    )
    assert not set_parameter("track.timeout", "long").successful
    assert not set_parameter("mount.angles", [0.0, 45.0, 0.0]).successful
    request = DescribeParameters.Request(names=["track.timeout"])
    (described,) = harness.call_service(
        DescribeParameters, "fusion/describe_parameters", request
    ).descriptors
    assert (
        "deleted" in described.description and "at least 0.01" in described.additional_constraints
    )


def test_diagnostics_name_each_missing_input(drone, harness):
    drone = drone()

    def resize(message):
        message.image_width, message.image_height = 1280, 720

    harness.wait_for_diagnostic("fusion", "no odometry")
    harness.wait_for_diagnostic("fusion", "no calibration", drone.advance_flight)
    drone.publish_calibration()
    harness.wait_for_diagnostic("fusion", "ok", drone.advance_flight)
    harness.wait_for_diagnostic(
        "fusion",
        "1280x720, but the calibration is for 640x480",
        lambda: drone.advance_flight(detection=resize),
    )
    harness.probe.destroy_publisher(drone.odometries)
    harness.wait_for_diagnostic("fusion", f"nobody publishes {harness.namespace}/drone/odom")
    harness.wait_until(lambda: drone.statuses[-1].state == "lost")


def test_restarted_node_receives_a_latched_calibration(drone, harness):
    drone = drone()
    harness.probe.destroy_publisher(drone.infos)
    harness.stop_process("fusion", signal.SIGKILL)
    latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
    drone.infos = harness.probe.create_publisher(CameraInfo, "camera/camera_info", latched)
    drone.publish_calibration()
    harness.start_node("fusion")
    harness.wait_until(lambda: drone.poses, drone.advance_flight)
    assert drone.compute_error(drone.poses[0]) < 0.1


def test_extreme_values_cause_no_crash_and_no_nan_output(drone, rng):
    drone = drone(datum=[60, 10, 100])
    drone.publish_calibration()
    extremes = [np.nan, np.inf, -np.inf, 0.0, -1.0, 1e-300, 1e7, 1e30, -1e300]

    def draw_extreme():
        return float(rng.choice(extremes))

    def corrupt_odometry(message):
        if rng.random() < 0.2:
            pose = message.pose.pose
            field = rng.choice([pose.position, pose.orientation, message.twist.twist.linear])
            setattr(field, rng.choice(list("xyz")), draw_extreme())
            message.pose.covariance[rng.integers(6) * 7] = draw_extreme()

    def corrupt_detection(message):
        field = [message.pixel, message.covariance, message.noise_covariance][rng.integers(3)]
        field[rng.integers(len(field))] = draw_extreme()
        message.confidence = float(rng.choice([0.99, 0.99, np.nan, -1, 7]))
        if rng.random() < 0.2:
            drone.detections.publish(message)

    for second in range(0, 12, 3):
        drone.fly(second, second + 3, corrupt_odometry, corrupt_detection, wait_for_pose=False)
        drone.wait_for_values(odometry=50 * (second + 3))
    assert drone.poses
    for pose in drone.poses:
        assert np.isfinite([*read_vector(pose.pose.pose.position), *pose.pose.covariance]).all()
    # So many outliers pass for a second publisher, which withholds the output for 2 s more.
    drone.fly(12, 15, wait_for_pose=False)
    drone.wait_for_values(odometry=50 * 15)
    drone.harness.call_service(Trigger, "target/reset", Trigger.Request())
    assert drone.compute_error(drone.fly(15, 17)[-1]) < 0.05
