"""Inputs that do not belong together, or to another time, give the right position or none."""

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ql_tracker.gaussian import CHI2_95
from ql_tracker.messages.fields import write_quaternion

from .scripted_flight import (
    IMAGE,
    INFO,
    NADIR,
    ODOMETRY,
    Event,
    Flight,
    K,
    build_transform,
    create_stamped,
    select_messages,
)

TILTED = Rotation.from_euler("y", -15, degrees=True) * NADIR
ZOOMED = K * [1.6, 1.6, 1]


def assert_correct(result):
    assert result.status == 0 and len(result.errors) > 30, result.stderr
    assert result.errors.max() < 0.4


def assert_correct_or_absent(result, expected_message):
    assert expected_message in result.stderr
    assert (result.errors < 0.4).all()


def rename_topics(events, old, new):
    return [Event(e.time, e.topic.replace(old, new), e.message) for e in events]


def test_clean_flight_has_no_warning(replay_events):
    assert_correct(result := replay_events(Flight().build_events()))
    assert result.stderr == ""


@pytest.mark.parametrize("frame_id", ["down_optical", "camera_optical"])
def test_image_option_selects_its_own_calibration(replay_events, frame_id):
    down = Flight(frame_id=frame_id, get_k=lambda time: ZOOMED).build_camera()
    events = Flight().build_events() + rename_topics(down, "/camera/", "/down/")
    assert_correct(replay_events(events, "--image", "/down/image_raw"))
    events = [event for event in events if event.topic != "/down/camera_info"]
    result = replay_events(events, "--image", "/down/image_raw")
    assert result.status == 1 and "only for other cameras" in result.stderr


def test_calibration_of_another_frame_is_rejected_until_it_is_named(replay_events):
    events = Flight().build_events()
    for message in select_messages(events, INFO):
        message.header.frame_id = "camera"
    result = replay_events(events)
    assert result.status == 1 and "set camera_info_frame" in result.stderr
    assert_correct(replay_events(events, camera_info_frame="camera"))


@pytest.mark.parametrize("frame_id", ["map", "odom"])
@pytest.mark.parametrize("rate", [5, 50, 80])
def test_second_odometry_publisher_is_never_mixed_in(replay_events, frame_id, rate):
    second = Flight(offset=(6, 0, 0)).build_odometry(rate)
    for event in second:
        event.message.header.frame_id = frame_id
        event.message.header.stamp.nanosec += 1000
    events = Flight().build_events() + [event for event in second if event.time > 1]
    assert_correct_or_absent(replay_events(events), "multiple sources")


@pytest.mark.parametrize("frame_id", ["camera_optical", "second_optical"])
def test_second_camera_on_the_same_topics_is_never_mixed_in(replay_events, frame_id):
    second = Flight(frame_id=frame_id, get_k=lambda time: ZOOMED, get_mount=lambda time: TILTED)
    events = [event for event in second.build_camera(phase=0.1) if event.time > 1]
    assert_correct_or_absent(replay_events(Flight().build_events() + events), "multiple sources")


def test_changed_camera_frame_does_not_inherit_the_mount(replay_events):
    second = Flight(duration=6, frame_id="second_optical", get_mount=lambda time: TILTED)
    events = second.build_odometry() + Flight(duration=1).build_camera()
    events += [event for event in second.build_camera() if event.time > 1]
    result = replay_events(events)
    assert_correct_or_absent(result, "the frame ID changed")
    assert result.times.max() < 1


@pytest.mark.parametrize("latency", [0.4, -0.001])
def test_zoom_uses_the_intrinsics_of_each_images_stamp(replay_events, latency):
    def get_k(time):
        return K * [*[np.interp(time, [1, 3], [1, 2])] * 2, 1]

    result = replay_events(Flight(latency=latency, get_k=get_k).build_events())
    assert_correct(result)
    assert result.errors.max() < 0.2


def test_moving_transform_is_not_used_after_it_stops(replay_events):
    def get_mount(time):
        return Rotation.from_euler("x", 5 * time, degrees=True) * NADIR

    events = Flight(get_mount=get_mount).build_events()
    times = np.arange(0, 4.2, 0.04)
    transforms = [build_transform(t, "base_link", "camera_optical", get_mount(t)) for t in times]
    assert_correct(replay_events(events + transforms))
    result = replay_events(events + transforms[:30])
    assert_correct_or_absent(result, "stale transform")
    assert len(result.errors) >= 10
    assert_correct_or_absent(replay_events(events + transforms[40:]), "stale transform")


def test_calibration_made_on_binned_images_is_recognized(replay_events):
    events = Flight().build_events()
    for message in select_messages(events, INFO):
        message.width, message.height, message.binning_x, message.binning_y = 256, 192, 4, 4
    assert_correct(replay_events(events))


@pytest.mark.parametrize(
    ("scale", "expected_message"),
    [
        ([0.5, 0.5, 0.5], "principal point"),
        ([2, 2, 2], "principal point"),
        ([0.08, 0.08, 1], "pixels"),
    ],
)
def test_impossible_calibration_is_rejected(replay_events, scale, expected_message):
    events = Flight().build_events()
    for message in select_messages(events, INFO):
        message.k = (K * scale).ravel()
    result = replay_events(events)
    assert result.status == 1 and expected_message in result.stderr.splitlines()[-1]


def test_rectifying_rotation_is_undone(replay_events):
    rectification = Rotation.from_euler("xy", [1.5, -2], degrees=True)
    events = Flight(get_mount=lambda time: NADIR * rectification.inv()).build_events()
    for message in select_messages(events, INFO):
        message.p, message.r = np.c_[K, np.zeros(3)].ravel(), rectification.as_matrix().ravel()
    assert_correct(replay_events(events, rectified=True))


def test_given_mount_overrides_tf_even_at_its_default(replay_events):
    transform = build_transform(0, "base_link", "camera_optical", TILTED, topic="/tf_static")
    result = replay_events([transform, *Flight().build_events()], mount__angles=[0, 90, 0])
    assert_correct(result)
    assert "differs from it by 15°" in result.stderr


def test_frame_with_body_axes_is_recognized(replay_events):
    pitch = Rotation.from_euler("y", 75, degrees=True)
    events = Flight(frame_id="camera_link", get_mount=lambda time: TILTED).build_events()
    events.append(build_transform(0, "base_link", "camera_link", pitch, topic="/tf_static"))
    assert_correct(replay_events(events))


def test_camera_frame_may_be_a_sibling_of_the_body_frame(replay_events):
    yaw = Rotation.from_euler("z", 90, degrees=True)
    events = Flight(get_mount=lambda time: TILTED).build_events()
    events += [
        build_transform(0, "hull", "base_link", yaw, (1, 0, 0), "/tf_static"),
        build_transform(0.5, "hull", "camera_optical", yaw * TILTED, (1, 0, 0), "/tf_static"),
    ]
    assert_correct(replay_events(events))


def test_unconnected_camera_frame_is_rejected_until_a_mount_is_given(replay_events):
    events = Flight(get_mount=lambda time: TILTED).build_events()
    events.append(build_transform(0, "uav/base_link", "camera_optical", TILTED, topic="/tf_static"))
    result = replay_events(events)
    assert result.status == 1 and "give mount.angles" in result.stderr
    assert_correct(replay_events(events, mount__angles=[0, 75, 0]))


def test_gimbal_topic_needs_its_frame_to_be_given(replay_events):
    events = Flight(get_mount=lambda time: TILTED).build_events()
    for time in np.arange(0, 4.2, 0.05):
        message = create_stamped("geometry_msgs/msg/QuaternionStamped", time, "")
        write_quaternion(message.quaternion, Rotation.from_euler("y", 75, degrees=True).as_quat())
        events.append(Event(time, "/gimbal/attitude", message))
    result = replay_events(events)
    assert result.status == 1 and "gimbal.frame is not set" in result.stderr
    assert_correct(replay_events(events, gimbal__frame="body"))
    assert_correct(replay_events(events, gimbal__frame="none", mount__angles=[0, 75, 0]))


@pytest.mark.parametrize("frame_id", ["odom_ned", "odom"])
def test_ned_odometry_is_named(replay_events, frame_id):
    events = Flight().build_events()
    swap, flip = Rotation.from_quat([1, 1, 0, 0]), Rotation.from_quat([1, 0, 0, 0])
    for message in select_messages(events, ODOMETRY):
        message.header.frame_id, p, q = (
            frame_id,
            message.pose.pose.position,
            message.pose.pose.orientation,
        )
        p.x, p.y, p.z = p.y, p.x, -p.z
        write_quaternion(q, (swap * Rotation.from_quat([q.x, q.y, q.z, q.w]) * flip).as_quat())
    result = replay_events(events)
    assert result.status == 1 and "east-north-up" in result.stderr.splitlines()[-1]


def test_problem_that_leaves_a_track_is_reported(replay_events):
    events = Flight().build_events()
    for message in select_messages(events, IMAGE, 2):
        message.data = np.zeros(len(message.data), np.uint8)
    result = replay_events(events)
    assert result.status == 0 and "the detector sees no target" in result.stderr
    assert "the detector sees no target" in (result.directory / "report.html").read_text()


@pytest.mark.parametrize("topic", [ODOMETRY, IMAGE])
@pytest.mark.parametrize("is_zero", [True, False])
def test_stamps_that_stand_still_are_named(replay_events, topic, is_zero):
    events = Flight().build_events()
    messages = select_messages(events, topic, 0 if is_zero else 1)
    for message in messages:
        message.header.stamp = (
            type(message.header.stamp)(0, 0) if is_zero else messages[0].header.stamp
        )
    result = replay_events(events)
    assert "stamp" in result.stderr and (result.nees < CHI2_95).all()


@pytest.mark.parametrize("rate", [1, 2])
def test_slow_odometry_widens_the_ellipse(replay_events, rate):
    flight = Flight(duration=6, roll=15)
    result = replay_events(flight.build_odometry(rate) + flight.build_camera())
    assert len(result.nees) > 20 and (result.nees < CHI2_95).mean() > 0.9


def test_large_variance_is_not_a_sentinel(replay_events):
    events = Flight().build_events()
    for message in select_messages(events, ODOMETRY):
        message.pose.covariance[[0, 7]] = 9100.0
    last_row = (replay_events(events).directory / "track.csv").read_text().splitlines()[-1]
    assert float(last_row.split(",")[6]) ** 0.5 == pytest.approx(95, abs=5)


def test_namespace_of_the_topics_selects_the_parameter_block(replay_events, tmp_path):
    blocks = {"/uav1/fusion": [0, 75, 0], "/uav2/fusion": [0, 90, 0]}
    text = "".join(f"{k}:\n  ros__parameters:\n    mount.angles: {v}\n" for k, v in blocks.items())
    (tmp_path / "team.yaml").write_text(text)
    events = Flight(get_mount=lambda time: TILTED).build_events()
    events = [Event(e.time, f"/uav1{e.topic}", e.message) for e in events]
    assert_correct(replay_events(events, "--config", tmp_path / "team.yaml"))


def test_cropped_image_is_accepted_with_a_larger_principal_offset(replay_events):
    cropped = K - [[0, 0, 11], [0, 0, -9], [0, 0, 0]]
    events = Flight(get_k=lambda time: cropped).build_events()
    assert "raise max_principal_offset" in replay_events(events).stderr
    assert_correct(replay_events(events, max_principal_offset=0.3))
