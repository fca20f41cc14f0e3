"""Mounts, gimbals, heights, and a real flight's frames and signs."""

import csv
import math
from dataclasses import replace
from datetime import datetime

import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ql_tracker.filtering.linearization import LINEARIZERS
from ql_tracker.gaussian import CHI2_95
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.geodesy import Datum
from ql_tracker.geometry.pose import NADIR, Pose, quaternion_from_angles
from ql_tracker.settings import CONFIG_DIRECTORY, read_parameters
from ql_tracker.tracking.measurement_model import CameraProjection
from ql_tracker.types import Candidate, Odometry, Scan


def build_camera_rotation(azimuth, depression):
    """Return optical axes without roll; `azimuth` is counterclockwise from x, in degrees."""
    a, d = np.radians([azimuth, depression])
    forward = np.array([np.cos(a) * np.cos(d), np.sin(a) * np.cos(d), -np.sin(d)])
    right = np.array([np.sin(a), -np.cos(a), 0])
    return np.column_stack([right, np.cross(forward, right), forward])


def test_projection_jacobian_matches_finite_differences(rng):
    projection = CameraProjection(build_camera_rotation(20, 60), np.array([0.2, 0, -0.1]))
    point = np.array([12, 3, -30, 0.02, -0.01, 0.05])
    numeric = [(projection(point + d) - projection(point - d)) / 2e-6 for d in 1e-6 * np.eye(6)]
    np.testing.assert_allclose(projection.differentiate(point)[1], np.transpose(numeric), atol=1e-8)


@pytest.mark.parametrize("name", LINEARIZERS)
def test_a_tilted_offset_mount_over_raised_ground(scenario, name):
    scenario.mount, scenario.height = (
        Pose(np.array([0.5, 0.2, -0.3]), build_camera_rotation(-50, 70)),
        6.5,
    )
    values = {"mount.position": [0.5, 0.2, -0.3], "mount.angles": [0, 70, -50], "filter": name}
    tracker = scenario.create_tracker(values | {"ground.height": 5, "target.height": 1.5})
    last = scenario.process_messages(tracker, scenario.generate_messages(0, 1))[-1]
    assert scenario.compute_error(last) < 0.02
    assert last.position.mean[2] == 6.5


@pytest.mark.parametrize(
    ("frame", "ned", "angles"),
    [
        ("world", False, (0, 80, -30)),
        ("world", True, (0, -80, 120)),
        ("heading", False, (0, 80, -30)),
        ("heading", True, (0, -80, 30)),
        ("body", False, (0, 80, -30)),
    ],
)
def test_a_gimbal_in_each_frame(scenario, frame, ned, angles):
    def get_camera_pose(t):
        odometry = scenario.create_odometry(t)
        body = Rotation.from_quat(odometry.orientation)
        base = {
            "world": Rotation.identity(),
            "heading": Rotation.from_euler("z", body.as_euler("xyz")[2]),
            "body": body,
        }
        return Pose(odometry.position, base[frame].as_matrix() @ build_camera_rotation(-30, 80))

    scenario.get_camera_pose = get_camera_pose
    tracker = scenario.create_tracker({"gimbal.frame": frame, "gimbal.ned": ned})
    assert not scenario.process_messages(tracker, scenario.generate_messages(0, 1))
    assert "gimbal" in tracker.get_diagnostic_message()
    attitude = quaternion_from_angles(*np.radians(angles))
    estimates = [
        e for k in range(11) for e in tracker.add_gimbal(scenario.get_stamp(k / 10), attitude)
    ]
    assert len(estimates) == 30
    assert max(map(scenario.compute_error, estimates)) < 0.02


def test_uncertain_ground_stretches_the_ellipse_along_the_ray(exact_scenario):
    scenario = exact_scenario
    exact, uncertain = (
        scenario.process_messages(
            scenario.create_tracker({"ground.height_std": std}), scenario.generate_messages(0, 2)
        )[-1]
        for std in (0, 2)
    )
    slope = np.array([3, -2, -30]) / 30
    extra = uncertain.position.covariance - exact.position.covariance
    np.testing.assert_allclose(extra, 4 * np.outer(slope, slope), atol=0.003)


@pytest.mark.parametrize(
    ("row", "has_intersection"), [(100, False), (239.5, False), (260, False), (330, True)]
)
def test_rays_near_or_above_the_horizon_are_rejected(scenario, row, has_intersection):
    tracker = scenario.create_tracker({"mount.angles": [0, 0, 0]})
    tracker.add_odometry(Odometry(5, np.array([0, 0, 30.0]), np.array([0, 0, 0, 1.0])))
    estimates = tracker.add_detection(Scan(5, (Candidate(np.array([320, row]), np.eye(2), 1),)))
    assert bool(estimates) == has_intersection
    assert ("horizon" in tracker.get_diagnostic_message()) != has_intersection


def test_the_default_mount_has_the_images_top_towards_the_nose(scenario):
    tracker = scenario.create_tracker()
    np.testing.assert_allclose(NADIR, build_camera_rotation(0, 90), atol=1e-12)
    tracker.add_odometry(
        Odometry(5, np.array([0, 0, 45.0]), quaternion_from_angles(0, 0, math.pi / 2))
    )
    up_right = Candidate(np.array([329.5, 219.5]), np.eye(2), 1)
    (estimate,) = tracker.add_detection(Scan(5, (up_right,)))
    np.testing.assert_allclose(estimate.position.mean, [1, 2, 0], atol=0.01)


def test_a_parked_car_in_three_real_stills(exact_scenario, data):
    scenario = exact_scenario
    pixels = {"DJI_0033.JPG": (1253, 115), "DJI_0034.JPG": (1232, 413), "DJI_0035.JPG": (1222, 734)}
    with (data / "flight" / "poses.csv").open() as file:
        rows = [row for row in csv.DictReader(file) if row["file"] in pixels]
    datum = Datum(float(rows[0]["lat"]), float(rows[0]["lon"]))
    tracker = scenario.create_tracker(read_parameters(CONFIG_DIRECTORY / "stills.yaml", "fusion"))
    tracker.set_camera(Camera.from_focal_length(1600, 900, 932))
    estimates = []
    for row in rows:
        stamp = int(datetime.strptime(row["exif_time"], "%Y:%m:%d %H:%M:%S").timestamp()) * 10**9
        position = datum.to_world(
            np.array([row["lat"], row["lon"], row["RelativeAltitude"]], float)
        )
        yaw = math.radians(90 - float(row["GimbalYawDegree"]))
        tracker.add_odometry(Odometry(stamp, position, quaternion_from_angles(0, 0, yaw)))
        car = Candidate(np.array(pixels[row["file"]], float), 9 * np.eye(2), 0.9)
        estimates += tracker.add_detection(Scan(stamp, (car,)))
    assert [estimate.track_id for estimate in estimates] == [estimates[0].track_id] * 3
    end, expected = estimates[-1].position.get_marginal(slice(2)), np.array([23.6, -2.4])
    assert np.linalg.norm(end.mean - expected) < 1.5
    assert end.compute_squared_mahalanobis(expected) < CHI2_95
    assert CHI2_95 * np.linalg.eigvalsh(end.covariance).max() < 3**2


def test_depth_uncertainty_near_zero_does_not_bias_the_estimate(scenario):
    scenario.covariance = np.diag([0.5**2] * 3 + [0.01**2] * 3)
    scenario.get_target = lambda t: np.array([0.3 + 2 * t, 0.2 + t])
    high = scenario.create_odometry
    scenario.create_odometry = lambda t: replace(high(t), position=np.array([2 * t, t, 1.25]))
    for estimate in scenario.process_messages(
        scenario.create_tracker(), scenario.generate_messages(0, 2)
    ):
        assert np.linalg.norm(estimate.relative.mean[:2] - (0.3, 0.2)) < 0.02
