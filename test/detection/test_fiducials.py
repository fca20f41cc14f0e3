import csv

import cv2
import numpy as np
import pytest
from scipy.spatial.transform import Rotation

from ql_tracker.detection.fiducials import create_dictionary
from ql_tracker.errors import InputError
from ql_tracker.geometry.camera import Camera
from ql_tracker.geometry.marker import measure_marker
from ql_tracker.geometry.pose import NADIR, Pose

pytestmark = pytest.mark.skipif(not hasattr(cv2, "aruco"), reason="this OpenCV has no aruco")
CAMERA = Camera.from_focal_length(640, 480, 500)
BOARD = [(3, 0.6, 0.0, 0.45), (7, 0.08, 0.0, 0.0)]
BOARD_SETTINGS = {"fiducial.board": "3 0.6 0 0.45; 7 0.08 0 0"}


def render_markers(dictionary_name, markers, pose, yaw=0.0):
    """Render (ID, size, x, y) markers on white ground, rotated by `yaw` about the origin."""
    dictionary, image = create_dictionary(dictionary_name), np.full((1440, 1920), 220, np.uint8)
    generate = getattr(cv2.aruco, "generateImageMarker", None) or cv2.aruco.drawMarker
    unit = np.array([[-1, 1, 0], [1, 1, 0], [1, -1, 0], [-1, -1, 0]]) / 2
    for marker_id, size, x, y in markers:
        corners = Rotation.from_euler("z", yaw).apply(unit * size + np.array([x, y, 0]))
        pixels = CAMERA.project(pose.to_local(corners)) * 3 + 1
        source = np.float32([[0, 0], [240, 0], [240, 240], [0, 240]]) - 0.5
        warp = cv2.getPerspectiveTransform(source, np.float32(pixels))
        pattern = generate(dictionary, marker_id, 240) // 255 * 190 + 30
        image = np.minimum(image, cv2.warpPerspective(pattern, warp, (1920, 1440), borderValue=220))
    return cv2.GaussianBlur(
        cv2.resize(image, (640, 480), interpolation=cv2.INTER_AREA), (0, 0), 0.7
    )


def build_pose(distance, tilt=0.0):
    rotation = Rotation.from_euler("y", tilt).as_matrix() @ NADIR
    return Pose(-distance * rotation @ [0.15, -0.1, 1], rotation)


def assert_pose_is_measured(candidate, pose, yaw):
    error = candidate.pixel - CAMERA.project(pose.to_local(np.zeros(3)))
    assert error @ np.linalg.solve(candidate.covariance, error) < 9
    measured = measure_marker(CAMERA, pose.rotation, candidate.pixel, *candidate.marker_axes)
    distance = np.linalg.norm(pose.position)
    assert abs(measured.range - distance) < 3 * measured.range_std < 0.1 * distance
    assert abs(measured.yaw - yaw) < 3 * measured.yaw_std < 0.12


@pytest.mark.parametrize(("tilt", "yaw"), [(0, 0.3), (0.7, -2.5), (-0.5, 1.7)])
@pytest.mark.parametrize(
    ("model", "dictionary"), [("aruco", "4x4_50"), ("apriltag", "apriltag_36h11")]
)
def test_marker_gives_pixel_range_and_yaw(create_detector, model, dictionary, tilt, yaw):
    pose = build_pose(4, tilt)
    image = render_markers(dictionary, [(5, 0.5, 0, 0), (9, 0.5, -0.9, 0)], pose, yaw)
    assert {c.label for c in create_detector(model).detect(image, 0).candidates} == {"5", "9"}
    detector = create_detector(model, {"fiducial.id": 5, "fiducial.size": 0.5})
    (candidate,) = detector.detect(image, 0).candidates
    assert (candidate.label, candidate.is_calibrated) == ("5", True)
    assert_pose_is_measured(candidate, pose, yaw)


@pytest.mark.parametrize("distance", [8, 1.6, 0.3])
def test_board_origin_is_found_at_all_heights(create_detector, distance):
    pose = build_pose(distance)
    image = render_markers("4x4_50", BOARD, pose, 0.4)
    (candidate,) = create_detector("aruco", BOARD_SETTINGS).detect(image, 0).candidates
    assert_pose_is_measured(candidate, pose, 0.4)


def test_propagated_covariance_matches_sampling(create_detector, rng):
    clean = render_markers("4x4_50", [(5, 0.5, 0, 0)], build_pose(4), 0.3)
    detector = create_detector("aruco")
    images = (clean[110:270, 315:475] + rng.normal(0, 5, (160, 160)) for _ in range(150))
    found = [detector.detect(image.round().astype(np.uint8), 0).candidates[0] for image in images]
    sampled = np.var([candidate.pixel for candidate in found], axis=0).sum()
    ratio = np.mean([candidate.noise_covariance.trace() for candidate in found]) / sampled
    assert 0.7 < ratio < 1.4


def test_survey_marks_are_found(data, create_detector):
    with (data / "survey/marks.csv").open() as file:
        marks = list(csv.DictReader(file))
    detector = create_detector("aruco", {"fiducial.dictionary": "3x3_32"})
    pixels = {
        (name, candidate.label): candidate.pixel
        for name in {mark["image"] for mark in marks}
        for candidate in detector.detect(cv2.imread(str(data / "survey" / name)), 0).candidates
    }
    errors = [pixels[m["image"], m["label"]] - (float(m["u"]), float(m["v"])) for m in marks]
    assert len(errors) == 17
    assert np.linalg.norm(errors, axis=1).max() < 2


@pytest.mark.parametrize(
    ("values", "expected_message"),
    [
        ({"fiducial.dictionary": "4x5"}, "must be NxN_COUNT or one of .*apriltag_36h11"),
        ({"fiducial.id": 50}, r"not in the dictionary: 0\.\.49"),
        ({"fiducial.board": "1 0.5 0"}, "takes `ID SIZE X Y`"),
        ({"fiducial.board": "1 0.5 0 0; 1 0.1 0 1"}, "unique ID"),
    ],
)
def test_invalid_setting_is_rejected(create_detector, values, expected_message):
    with pytest.raises(InputError, match=expected_message):
        create_detector("aruco", values)
