"""Other nodes' detections, the rangefinder, the saved calibration, the truth and all tracks."""

import csv
import json
from dataclasses import replace

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ql_tracker.gaussian import Gaussian
from ql_tracker.geometry.geodesy import Datum
from ql_tracker.messages import detections
from ql_tracker.messages.definitions import create_message, get_typestore
from ql_tracker.messages.fields import write_vector
from ql_tracker.messages.tracks import write_detection_3d_array
from ql_tracker.types import Candidate, GroundFlow, MarkerAxes, Scan, TrackEstimate, TrackState

from .scripted_flight import (
    IMAGE,
    NADIR,
    ODOMETRY,
    START_TIME,
    TARGET,
    Event,
    Flight,
    build_transform,
    create_stamped,
    get_stamp,
    write_bag,
)

OBJECTS = {"car": TARGET, "=person": np.array([4.0, 5, 0]), "truck": np.array([12.0, 3, 0])}
TIMES = np.arange(0.05, 4, 0.1)


def build_scan(flight, time):
    candidates = [
        Candidate(
            flight.project_point(time, point),
            np.eye(2) * 0.01,
            0.95 - 0.1 * rank,
            box_size=np.full(2, 3.0),
            label=label,
        )
        for rank, (label, point) in enumerate(OBJECTS.items())
    ]
    return Scan(get_stamp(time), tuple(candidates))


def build_detection_events(flight, *topics):
    events = [event for event in flight.build_events() if event.topic != IMAGE]
    for time in TIMES:
        scan = build_scan(flight, time)
        for topic in topics:
            if topic == "/target/candidates":
                message = create_stamped(
                    "ql_tracker_msgs/msg/CandidateArray", time, flight.frame_id
                )
                detections.write_candidate_array(message, scan)
            elif topic == "/target/detection":
                message = create_stamped(
                    "ql_tracker_msgs/msg/PixelDetection", time, flight.frame_id
                )
                detections.write_pixel_detection(message, scan, create_message)
            else:
                message = create_stamped("vision_msgs/msg/Detection2DArray", time, flight.frame_id)
                detections.write_detection_2d_array(message, scan, create_message)
            events.append(Event(time + 0.03, topic, message))
    return events


def read_rows(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_candidate_array_carries_every_field(tmp_path):
    plain = Candidate(np.array([1.0, 2]), np.array([[2, 0.5], [0.5, 1]]), 0.123456789)
    full = replace(
        plain,
        noise_covariance=np.eye(2),
        box_size=np.array([3.0, 4]),
        label="car",
        is_calibrated=False,
        appearance=np.array([0.1, 0.2, 0.3]),
        marker_axes=MarkerAxes(np.array([[1.0, 2], [3, 4]]), 0.5),
    )
    scan = Scan(get_stamp(0), (full, plain), 0.25, GroundFlow(5, np.array([6.0, 7])), "optical")
    message = create_stamped("ql_tracker_msgs/msg/CandidateArray", 0, "optical")
    detections.write_candidate_array(message, scan)
    write_bag(tmp_path / "bag", [Event(0, "/a", message)])  # Converts the fields for rosbags.
    data = get_typestore().serialize_cdr(message, message.__msgtype__)
    decoded = get_typestore().deserialize_cdr(data, message.__msgtype__)
    assert repr(detections.read_candidate_array(decoded)) == repr(scan)


def test_vision_msgs_boxes_are_measured_from_the_images_corner():
    message = create_stamped("vision_msgs/msg/Detection2DArray", 0, "optical")
    detections.write_detection_2d_array(message, build_scan(Flight(), 0), create_message)
    box = message.detections[1].bbox
    box.center.position.x, box.center.position.y, box.size_x, box.size_y = 10.0, 20.0, 4.0, 2.0
    (candidate,) = detections.read_detection_2d_array(message, (2, 3), ["=person"]).candidates
    assert [*candidate.pixel, *candidate.box_size] == [19.5, 59.5, 8, 6]
    assert not candidate.is_calibrated


@pytest.mark.parametrize("topic", ["/yolo/boxes", "/target/candidates"])
def test_detections_give_every_track_with_its_label(replay_events, topic):
    result = replay_events(build_detection_events(Flight(), topic), "--detections", topic)
    assert result.status == 0 and result.errors.max() < 0.3
    last_rows = {row["label"]: row for row in read_rows(result.directory / "tracks.csv")}
    assert set(last_rows) == {"car", "'=person", "truck"}
    for label, row in last_rows.items():
        assert [float(row["x"]), float(row["y"])] == pytest.approx(
            OBJECTS[label.lstrip("'")][:2], abs=0.2
        )
    features = json.loads((result.directory / "track.geojson").read_text())["features"]
    assert {feature["properties"]["label"] for feature in features} == set(OBJECTS)


def test_pixel_detections_alone_are_enough(replay_events):
    result = replay_events(build_detection_events(Flight(), "/target/detection"))
    assert len(result.errors) == len(TIMES) and result.errors.max() < 0.3


def test_normalized_boxes_are_rejected_until_they_are_scaled(replay_events):
    events = build_detection_events(Flight(), "/detections")
    for event in events:
        for box in (detection.bbox for detection in getattr(event.message, "detections", ())):
            box.center.position.x, box.size_x = box.center.position.x / 64, box.size_x / 64
            box.center.position.y, box.size_y = box.center.position.y / 48, box.size_y / 48
    assert "set detections_scale" in replay_events(events).stderr.splitlines()[-1]
    assert replay_events(events, detections_scale=[64, 48]).errors.max() < 0.3


def test_rangefinder_gives_the_grounds_height(replay_events):
    flight = Flight(duration=1.5, roll=0)
    events = flight.build_events()
    for event in events[:]:
        if event.topic == ODOMETRY:
            event.message.pose.pose.position.z += 6
            message = create_stamped("sensor_msgs/msg/Range", event.time, "sonar")
            message.range, message.max_range = 30.0, 50.0
            events.append(Event(event.time, "/drone/range", message))
    result = replay_events(events, ground__height_std=5)
    assert float(read_rows(result.directory / "track.csv")[-1]["z"]) == pytest.approx(6, abs=0.3)
    assert result.errors[-1] < 0.2


def test_saved_calibration_starts_the_next_flight(replay_events, tmp_path):
    events = Flight(duration=1).build_events()
    first = replay_events(events, is_exact=False, target__height=0.25)
    text = (first.directory / "calibration.yaml").read_text()
    assert "made_with.target.height: 0.25" in text and "time offset" in text
    (tmp_path / "next.yaml").write_text(text)
    second = replay_events(events, "--config", tmp_path / "next.yaml", is_exact=False)
    assert second.stderr == "" and second.errors == pytest.approx(first.errors, abs=0.05)
    (tmp_path / "next.yaml").write_text(text.replace("version: 1", "version: 2"))
    assert (
        "version 2"
        in replay_events(events, "--config", tmp_path / "next.yaml", is_exact=False).stderr
    )


@pytest.mark.parametrize("source", ["topic", "file"])
def test_truth_is_interpolated_and_scored(replay_events, tmp_path, source):
    """The truth leaves the parked target at 1 m/s, so the error at time t is t."""
    datum, times, events = Datum(47, 8, 400), np.arange(0, 4.1, 0.5), Flight().build_events()
    points = TARGET + np.outer(times, [1, 0, 0])
    lines = ["RTK log", "", "Time;Lat;LON"]
    for time, point in zip(times, points, strict=True):
        message = create_stamped("geometry_msgs/msg/PoseStamped", time, "map")
        write_vector(message.pose.position, point)
        events.append(Event(time, "/rover", message))
        cells = START_TIME + time, *datum.to_geodetic(point)[:2]
        lines.append(";".join(f"{cell:.9f}".replace(".", ",") for cell in cells))
    (tmp_path / "truth.csv").write_text("\r\n".join(lines))
    truth = "/rover" if source == "topic" else tmp_path / "truth.csv"
    output = replay_events(events, "--truth", truth, "--datum", *datum).stdout
    rmse = float(output.split("RMSE, filtered (m): ")[1].split()[0])
    assert rmse == pytest.approx(np.sqrt(np.mean(TIMES**2)), abs=0.03)
    assert 1 <= int(output.split("ellipse, filtered: ")[1].split("(")[1].split()[0]) <= 6


@pytest.mark.parametrize("tie", ["fix", "TF", "nothing"])
def test_target_passes_between_two_drones_with_its_id(replay_events, tmp_path, tie):
    """The second has its own origin and a tilted camera, and outlives the first."""
    datum, origin = Datum(47, 8, 400), np.array([20.0, -10, 0])
    tilted = Rotation.from_euler("y", -15, degrees=True) * NADIR
    flights = {
        "uav1": Flight(duration=2),
        "uav2": Flight(offset=(2, -6, 0), get_mount=lambda _: tilted),
    }
    events = []
    for name, flight in flights.items():
        own_events = flight.build_odometry() + flight.build_camera(
            phase=0.05 if name == "uav1" else 0.08
        )
        for event in own_events[:]:
            if event.topic == ODOMETRY:
                position = flight.get_pose(event.time)[0]
                event.message.header.frame_id = f"{name}/odom"
                write_vector(event.message.pose.pose.position, position - origin * (name == "uav2"))
                fix = create_stamped("sensor_msgs/msg/NavSatFix", event.time, "gps")
                fix.latitude, fix.longitude, fix.altitude = datum.to_geodetic(position)
                own_events += [Event(event.time, "/drone/fix", fix)] * (tie == "fix")
        events += [
            Event(event.time, f"/{name}{event.topic}", event.message) for event in own_events
        ]
    if tie == "TF":
        events.append(
            build_transform(0, "uav1/odom", "uav2/odom", Rotation.identity(), origin, "/tf_static")
        )
    (tmp_path / "team.yaml").write_text(
        "/uav2/fusion:\n  ros__parameters:\n    mount.angles: [0, 75, 0]"
    )
    options = "--drone", "uav1", "--drone", "uav2", "--config", tmp_path / "team.yaml"
    result = replay_events(events, *options, is_exact=False)
    assert result.errors.max() < 0.5
    assert len({row["track"] for row in read_rows(result.directory / "tracks.csv")}) == 1
    assert (result.times.max() > 3.5) == (tie != "nothing") == ("not fused" not in result.stderr)


def test_tracks_serialize_as_detection_3d_array():
    position = Gaussian(TARGET, np.diag([1.0, 2, 3]))
    track = TrackEstimate(0, TrackState.TRACKING, 7, position, position, None, None, "car")
    message = create_stamped("vision_msgs/msg/Detection3DArray", 0, "map")
    write_detection_3d_array(message, [track], create_message)
    data = get_typestore().serialize_cdr(message, message.__msgtype__)
    (detection,) = get_typestore().deserialize_cdr(data, message.__msgtype__).detections
    assert (detection.id, detection.results[0].hypothesis.class_id) == ("7", "car")
    assert detection.bbox.center.position.y == TARGET[1]
    assert detection.results[0].pose.covariance[[0, 7, 14]].tolist() == [1, 2, 3]
