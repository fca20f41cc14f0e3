"""The fusion node's handling of realistic inputs."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

pytest.importorskip("rclpy")

from geometry_msgs.msg import QuaternionStamped, TransformStamped
from nav_msgs.msg import Odometry
from rclpy.qos import DurabilityPolicy, QoSProfile, ReliabilityPolicy
from std_srvs.srv import Trigger

from ql_tracker.messages.fields import (
    read_stamp,
    read_vector,
    set_header,
    write_quaternion,
    write_vector,
)

FORWARD = Rotation.from_matrix([[0, 0, 1], [-1, 0, 0], [0, -1, 0]])
"""The optical axes of a camera that looks along x."""


def start_calibrated(drone, **parameters):
    drone = drone(**parameters)
    drone.publish_calibration()
    return drone


def test_best_effort_odometry_is_received(drone):
    qos = QoSProfile(depth=200, reliability=ReliabilityPolicy.BEST_EFFORT)
    drone = start_calibrated(drone, odometry_qos=qos)
    poses = drone.fly(0, 2)
    assert drone.compute_error(poses[-1]) < 0.05
    assert poses[-1].header.frame_id == "map"


def test_invalid_covariance_falls_back_to_settings(drone):
    drone = start_calibrated(
        drone,
        is_exact=True,
        odometry__position_std=[2, 2, 1],
        odometry__attitude_std=[0.1, 0.1, 0.1],
    )
    for start, value in enumerate([0.0, np.nan, -1.0, 99999.0]):

        def corrupt(message, value=value):
            message.pose.covariance[:] = message.twist.covariance[:] = value

        last = drone.fly(start, start + 1, odometry=corrupt)[-1]
        assert drone.compute_error(last) < 0.05
        assert np.sqrt(last.pose.covariance[[0, 7]]) == pytest.approx(2, rel=0.1)


@pytest.mark.parametrize(
    ("sent", "read"), [("body", "body"), ("world", "world"), ("world", "body")]
)
def test_twist_is_read_in_the_frame_that_is_set(drone, sent, read):
    # This model of the drone relies on the twist, so a wrong frame biases the track.
    model = {"drone__transition": [1.0, 0.1, 0.0, 1.0], "drone__noise": [1e-6, 1e-6], "step": 0.1}
    drone = start_calibrated(drone, odometry__twist_frame=read, drone__motion="linear", **model)

    def twist(message):
        message.pose.covariance[[0, 7]] = 4.0
        message.twist.covariance[[0, 7, 14]] = 1e-4
        if sent == "world":
            write_vector(message.twist.twist.linear, [3, 0, 0])

    error = drone.compute_error(drone.fly(0, 2, odometry=twist)[-1])
    assert error < 0.05 if sent == read else error > 0.5


def test_late_images_take_the_pose_at_their_stamp(drone):
    drone = start_calibrated(drone)
    for tick in range(100):
        drone.odometries.publish(drone.build_odometry(tick / 50))
    drone.wait_for_values(odometry=100)
    times = [1.98 - delay for delay in (0.25, 0.19, 0.11, 0.07, 0.03)]
    for t in times:
        drone.detections.publish(drone.build_detection(t))
    drone.harness.wait_until(lambda: len(drone.poses) == len(times))
    assert list(map(read_stamp, drone.poses)) == list(map(drone.get_stamp, times))
    assert max(map(drone.compute_error, drone.poses)) < 0.05


def test_shuffled_delivery_equals_ordered_delivery(drone, rng):
    drone = start_calibrated(drone)
    noise, ends = rng.normal(size=(20, 2)), []
    for epoch, max_delay in ((1000, 0.0), (2000, 0.4)):
        drone.epoch = epoch
        drone.harness.call_service(Trigger, "target/reset", Trigger.Request())
        sends = [
            (tick / 50, drone.odometries, drone.build_odometry(tick / 50)) for tick in range(100)
        ]
        for tick in range(20):
            message = drone.build_detection(tick / 10 + 0.05)
            message.pixel += noise[tick]
            sends.append((tick / 10 + 0.05, drone.detections, message))
        for _, publisher, message in sorted(sends, key=lambda s: s[0] + rng.uniform(0, max_delay)):
            publisher.publish(message)
        drone.wait_for_values(odometry=100 + 105 * len(ends), detections=20 + 21 * len(ends))
        ends.append(read_vector(drone.fly(2, 2.1)[-1].pose.pose.position))
    assert ends[1] == pytest.approx(ends[0], abs=1e-3)


@pytest.mark.parametrize("ahead", [3.0, -900.0])
def test_clock_offset_is_diagnosed_and_the_advice_corrects_it(drone, ahead):
    def shift(message):
        message.header.stamp.sec += int(ahead)

    wrong = start_calibrated(drone)
    diagnostic = wrong.harness.wait_for_diagnostic(
        "fusion", "stamp_offset", lambda: wrong.advance_flight(detection=shift)
    )
    assert float(diagnostic.message.split()[-1]) == pytest.approx(-ahead, abs=0.3)
    wrong.harness.stop_process("fusion")

    wrong.harness.probe.destroy_publisher(wrong.detections)
    wrong.statuses.clear()
    right = start_calibrated(drone, detection__stamp_offset=-ahead)
    right.epoch = 5000
    assert right.compute_error(right.fly(0, 1, detection=shift)[-1]) < 0.05


def test_looping_bag_restarts_the_track_and_one_late_message_does_not(drone):
    drone = start_calibrated(drone)
    drone.fly(0, 2)
    drone.odometries.publish(drone.build_odometry(0.5))
    assert len(drone.fly(2, 3)) == 10
    assert drone.wait_for_values(odometry=151)["dropped: odometry outlier"] == "1"

    drone.target = np.array([-5.0, 5.0, 0.0])
    for tick in range(5):
        drone.odometries.publish(drone.build_odometry(tick / 50))
    drone.wait_for_values(odometry=156)
    assert max(map(drone.compute_error, drone.fly(0.1, 1))) < 0.05


@pytest.mark.parametrize("zero", ["k", "p"])
def test_either_matrix_calibrates_and_neither_is_an_error(drone, zero):
    drone = drone()
    drone.publish_calibration(k=np.zeros((3, 3)), p=np.zeros((3, 3)))
    drone.harness.wait_for_diagnostic("fusion", "neither K nor P")
    drone.publish_calibration(**{zero: np.zeros((3, 3))})
    assert drone.compute_error(drone.fly(0, 1)[-1]) < 0.05


def test_gimbal_with_yaw_from_north(drone):
    drone = start_calibrated(drone, gimbal__frame="world", gimbal__ned=True)
    attitudes = drone.connect_publisher(QuaternionStamped, "gimbal/attitude")
    # 120° clockwise from north is 30° clockwise from east; the camera dips by 70°.
    axes = Rotation.from_euler("ZY", [-30, 70], degrees=True) * FORWARD
    drone.get_camera_pose = lambda t: (drone.get_pose(t)[0], axes)

    def gimbal(odometry):
        message = QuaternionStamped(header=odometry.header)
        ned = Rotation.from_euler("ZY", [120, -70], degrees=True)
        write_quaternion(message.quaternion, ned.as_quat())
        attitudes.publish(message)

    assert drone.compute_error(drone.fly(0, 1, odometry=gimbal)[-1]) < 0.05


@pytest.mark.parametrize("source", ["settings", "TF"])
def test_tilted_and_offset_mount(drone, source):
    offset, axes = np.array([0.4, -0.3, -0.2]), Rotation.from_euler("y", 75, degrees=True) * FORWARD
    if source == "settings":
        drone = start_calibrated(drone, mount__position=offset.tolist(), mount__angles=[0, 75, 0])
    else:
        message = pytest.importorskip("tf2_msgs.msg").TFMessage
        drone = start_calibrated(drone)
        link = set_header(TransformStamped(child_frame_id="camera"), 0, "base_link")
        write_vector(link.transform.translation, offset)
        write_quaternion(link.transform.rotation, axes.as_quat())
        latched = QoSProfile(depth=1, durability=DurabilityPolicy.TRANSIENT_LOCAL)
        drone.connect_publisher(message, "/tf_static", latched).publish(message(transforms=[link]))
        drone.wait_for_values()

    def camera(t):
        position, attitude = drone.get_pose(t)
        return position + attitude.apply(offset), attitude * axes

    drone.get_camera_pose = camera
    assert drone.compute_error(drone.fly(0, 1)[-1]) < 0.05
    drone.wait_for_values(**{"mount from": source})


def test_estimator_reset_moves_the_track_and_adds_no_velocity(drone):
    drone = start_calibrated(drone)
    predictions = drone.harness.record_topic(Odometry, "target/odom")
    drone.fly(0, 2)

    def jump(message):
        message.pose.pose.position.x += 25.0

    poses = drone.fly(2, 4, odometry=jump)
    drone.target[0] += 25.0
    assert len(poses) == 20 and max(map(drone.compute_error, poses)) < 0.1
    drone.harness.wait_until(
        lambda: predictions and read_stamp(predictions[-1]) == drone.get_stamp(3.98)
    )
    later = [message for message in predictions if read_stamp(message) >= drone.get_stamp(2)]
    assert max(np.linalg.norm(read_vector(m.twist.twist.linear)) for m in later) < 0.3


def test_long_absence_ends_in_a_lost_status_and_a_bounded_covariance(drone):
    drone = start_calibrated(drone, track__timeout=2)
    drone.fly(0, 1)

    def hide(message):
        message.confidence = 0.0

    coasting = drone.fly(1, 2.5, detection=hide)
    assert len(coasting) == 15 and coasting[-1].pose.covariance[0] > coasting[0].pose.covariance[0]
    drone.fly(2.5, 5, detection=hide, wait_for_pose=False)
    drone.wait_for_values(odometry=250, detections=50, state="lost")
    assert read_stamp(drone.poses[-1]) <= drone.get_stamp(3)
    assert max(pose.pose.covariance[0] for pose in drone.poses) < 100
    assert {"searching", "tracking", "coasting", "lost"} == {s.state for s in drone.statuses}


def test_nan_measurements_are_dropped_and_counted(drone):
    drone = start_calibrated(drone)
    drone.fly(0, 1)

    def corrupt_pixel(message):
        message.pixel[0] = np.nan

    def corrupt_pose(message):
        if read_stamp(message) == drone.get_stamp(1.0):
            message.pose.pose.position.x = np.nan

    drone.fly(1, 1.1, odometry=corrupt_pose, detection=corrupt_pixel)
    drone.fly(1.1, 2)
    assert all(drone.compute_error(pose) < 0.05 for pose in drone.poses)
    values = drone.wait_for_values(odometry=100, detections=20)
    assert values["dropped: invalid detection"] == values["dropped: invalid odometry"] == "1"
