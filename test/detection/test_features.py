import itertools
from functools import cache

import cv2
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from ql_tracker.detection.detector import Detector, DetectorSettings
from ql_tracker.detection.features import FeatureTracker
from ql_tracker.sim.sensor import ColorSensor
from ql_tracker.sim.simulation import Simulation, SimulatorSettings
from ql_tracker.types import Candidate

SECOND = 10**9


@cache
def get_texture():
    return Simulation(SimulatorSettings(seed=3)).ground.image


def render_view(angle=0.0, scale=1.0, shift=(0, 0)):
    """Return a 640×480 image of the texture, and the affine map (2, 3) from texture to image."""
    affine = cv2.getRotationMatrix2D((760, 760), angle, scale)
    affine[:, 2] += np.subtract(shift, (440, 520))
    return cv2.warpAffine(get_texture(), affine, (640, 480)), affine


def compute_match_errors(convert=lambda image: image, factor=1, **motion):
    (first, first_map), (second, second_map) = render_view(), render_view(**motion)
    tracker = FeatureTracker()
    assert tracker.track_features(convert(first), 0) is None
    features = tracker.track_features(convert(second), SECOND)
    previous, pixels = (np.array([features.previous_pixels, features.pixels]) + 0.5) / factor - 0.5
    points = cv2.transform(previous[None], cv2.invertAffineTransform(first_map))
    return pixels - cv2.transform(points, second_map)[0]


@pytest.mark.parametrize(
    "motion",
    [
        {"shift": (90.3, -40.6)},
        {"angle": 8, "scale": 1.1},
        {"angle": 170, "scale": 1.2, "shift": (100, 60)},  # Needs descriptor matching.
    ],
)
def test_matches_are_subpixel_and_unbiased(motion):
    errors = compute_match_errors(**motion)
    assert len(errors) >= 20
    assert np.sqrt(np.mean(errors**2)) < 0.2
    assert (np.abs(errors.mean(0)) < 0.02 + 3 * errors.std(0) / len(errors) ** 0.5).all()


@pytest.mark.parametrize(
    ("convert", "factor"),
    [
        (lambda image: image[..., 1].astype(np.uint16) * 4 + 8000, 1),
        (lambda image: image.astype(np.float32) / 1e4 - 3, 1),
        (lambda image: cv2.resize(image, None, fx=3, fy=3), 3),
        (lambda image: cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA), 0.5),
    ],
)
def test_dtype_and_size_do_not_matter(convert, factor):
    errors = compute_match_errors(convert, factor, angle=3, shift=(20.5, 9.2))
    assert len(errors) >= 30
    assert np.sqrt(np.mean(errors**2)) < 0.15


def test_dusk_gives_fewer_and_noisier_matches(rng):
    sensor = ColorSensor(480, 640, rng)
    errors = compute_match_errors(lambda i: sensor.capture_image(i, 0.1).image, shift=(30, 10))
    assert len(errors) >= 8
    assert np.median(np.abs(errors)) < 0.7


def test_featureless_images_give_no_matches(rng):
    sensor, tracker = ColorSensor(480, 640, rng), FeatureTracker()
    water = np.full((480, 640, 3), (50, 80, 100), np.uint8)
    images = [sensor.capture_image(water, 1).image for _ in range(20)] + [water, water, 0 * water]
    assert not any(tracker.track_features(image, i * SECOND) for i, image in enumerate(images))


def test_keyframes_chain_and_avoid_objects():
    simulation = Simulation(SimulatorSettings(conditions="field", seed=2))
    tracker, keyframes = FeatureTracker(), []
    for frame in itertools.islice(simulation.iter_frames(stride=2), 31):
        target = Candidate(frame.pixel, np.eye(2), 0.9, box_size=np.array([100, 100]))
        if features := tracker.track_features(frame.image, frame.stamp, [target]):
            assert np.abs(features.pixels - frame.pixel).max(axis=1).min() > 60
            keyframes.append(features)
    assert len(keyframes) == 6
    for previous, current in itertools.pairwise(keyframes):
        assert current.previous_stamp == previous.stamp
        _, rows, previous_rows = np.intersect1d(current.ids, previous.ids, return_indices=True)
        assert len(rows) >= 30
        assert_array_equal(current.previous_pixels[rows], previous.pixels[previous_rows])


def test_earlier_stamp_or_new_size_restarts_with_new_ids():
    tracker, (image, _) = FeatureTracker(), render_view()
    tracker.track_features(image, 5 * SECOND)
    before = tracker.track_features(image, 6 * SECOND)
    assert tracker.track_features(image, 0) is None
    assert tracker.track_features(image[:400], SECOND) is None
    assert tracker.track_features(image[:400], 2 * SECOND).ids.min() > before.ids.max()


def test_detector_adds_features_by_default_and_flow_for_small_images():
    image, _ = render_view()
    for settings, is_enabled in (
        (DetectorSettings(), True),
        (DetectorSettings(ground_flow=False), False),
    ):
        detector = Detector(settings)
        for side, has_features in ((480, True), (100, False)):
            _, scan = (detector.detect(image[:side], i * SECOND) for i in range(2))
            assert bool(scan.features) == (is_enabled and has_features)
            assert bool(scan.flow) == (is_enabled and not has_features)
