import copy

import cv2
import numpy as np
import pytest

from ql_tracker.errors import InputError
from ql_tracker.gaussian import CHI2_95

FRAME_PERIOD_NS = 100_000_000
FIRST_BOX = (80, 105, 40, 30)


@pytest.fixture(scope="module")
def render_frame():
    rng = np.random.default_rng(3)
    texture = cv2.resize(rng.normal(0, 18, (50, 70)), (700, 500), interpolation=cv2.INTER_CUBIC)
    ground = (texture + rng.normal(0, 4, texture.shape))[..., None] + np.array([105, 120, 95])
    sprite = np.full((30, 40, 4), (40, 70, 170, 255), np.uint8)
    sprite[5:25, 24:32, :3], sprite[10:20, 4:16, :3] = 25, 215

    def render(center, scale=1.0, pan=0):
        """Return the ground, panned by `pan` px, with the object at `center` unless it is None."""
        image = ground[:300, pan : pan + 400]
        if center is not None:
            offset = np.array(center) - scale * np.array([19.5, 14.5])
            warped = cv2.warpAffine(
                sprite, np.column_stack([scale * np.eye(2), offset]), (400, 300)
            )
            image = image * (1 - warped[..., 3:] / 255) + warped[..., :3]
        return image.clip(0, 255).astype(np.uint8)

    return render


@pytest.fixture(params=["box", "nanotrack_v2", "nanotrack_v3", "vittrack"])
def model(request):
    if request.param == "box":
        return request.param
    return str(request.getfixturevalue("data") / "trackers" / request.param)


def test_object_is_followed_through_a_change_of_scale(create_detector, render_frame, model):
    detector = create_detector(model, {"box": FIRST_BOX})
    for index in range(30):
        center, scale = (99.5 + 6 * index, 119.5 + 40 * np.sin(index / 5)), 1.02**index
        image = render_frame(center, scale, pan=7 * index)
        (candidate,) = detector.detect(image, index * FRAME_PERIOD_NS).candidates
        error = candidate.pixel - center
        assert candidate.confidence > 0.5
        assert np.hypot(*error) < 3 * scale
        assert error @ np.linalg.solve(candidate.covariance, error) < CHI2_95
    np.testing.assert_allclose(candidate.box_size, (40 * scale, 30 * scale), rtol=0.2)
    assert candidate.is_calibrated


def test_object_is_reported_lost_and_found_elsewhere(create_detector, render_frame, model):
    detector = create_detector(model, {"box": FIRST_BOX})
    for index, center in enumerate([(99.5, 119.5)] * 5 + [None] * 12 + [(330, 240)] * 4):
        candidates = detector.detect(render_frame(center), index * FRAME_PERIOD_NS).candidates
        if center is None:
            assert all(candidate.confidence < 0.3 for candidate in candidates)
    assert candidates[0].confidence > 0.5
    assert np.hypot(*(candidates[0].pixel - center)) < 3


def test_propagated_covariance_matches_sampling(create_detector, render_frame, rng):
    clean = render_frame((99.5, 119.5))[:240, :240]
    images = (
        (clean + rng.normal(0, 8, clean.shape)).clip(0, 255).astype(np.uint8) for _ in range(64)
    )
    detector = create_detector("box", {"box": FIRST_BOX})
    for index in range(20):
        detector.detect_objects(next(images), index)
    found = [copy.deepcopy(detector).detect_objects(image, 20).candidates[0] for image in images]
    ratio = found[0].noise_covariance.trace() / np.var([c.pixel for c in found], axis=0).sum()
    assert 0.75 < np.sqrt(ratio) < 1.25


@pytest.mark.parametrize(
    "convert",
    [
        lambda image: image // 8,
        lambda image: image / 255,
        lambda image: cv2.cvtColor(image, cv2.COLOR_RGB2GRAY).astype(np.uint16) * 2 + 7800,
    ],
)
def test_all_image_formats_are_supported(create_detector, render_frame, convert):
    detector = create_detector("box", {"box": FIRST_BOX})
    for index in range(6):
        center = (99.5 + 9 * index, 119.5)
        (candidate,) = detector.detect(convert(render_frame(center)), index).candidates
    assert candidate.confidence > 0.5
    assert np.hypot(*(candidate.pixel - center)) < 2


def test_box_is_segmented_around_a_pixel(create_detector, render_frame):
    detector, image = create_detector("box"), render_frame((200, 150))
    assert detector.is_waiting_for_box
    assert not detector.detect(image, 0).candidates
    detector.follow_pixel((192, 158))
    (candidate,) = detector.detect(image, 1).candidates
    np.testing.assert_allclose([*candidate.pixel, *candidate.box_size], [200, 150, 40, 30], atol=4)


def test_box_replaces_the_model_until_it_is_cleared(create_detector, render_frame):
    detector, image = create_detector("aerial"), render_frame((99.5, 119.5))
    detector.follow_pixel((100, 120))
    assert all(candidate.confidence < 0.5 for candidate in detector.detect(image, 0).candidates)
    detector.follow_box(FIRST_BOX)
    np.testing.assert_allclose(detector.detect(image, 1).candidates[0].pixel, (99.5, 119.5))
    detector.follow_box(None)
    assert all(candidate.confidence < 0.5 for candidate in detector.detect(image, 2).candidates)


@pytest.mark.parametrize("box", [(-20, -20, 24, 24), (0, 0, 400, 300), (10, 10, 380, 3)])
def test_extreme_boxes_give_finite_outputs(create_detector, render_frame, box):
    detector = create_detector("box", {"box": box, "min_confidence": 0})
    black = np.zeros((300, 400, 3), np.uint8)
    for index, image in enumerate([render_frame(None)] * 2 + [black] * 5):
        (candidate,) = detector.detect(image, index * FRAME_PERIOD_NS).candidates
        assert np.linalg.eigvalsh(candidate.covariance).min() > 0
    assert candidate.confidence < 0.5


def test_invalid_request_is_rejected(create_detector, render_frame, tmp_path):
    image = render_frame(None)
    with pytest.raises(InputError, match="positive size"):
        create_detector("box", {"box": (10, 10, -5, 20)})
    with pytest.raises(InputError, match="of the 400x300 image; got 500, 10, 20, 20"):
        create_detector("box", {"box": (500, 10, 20, 20)}).detect(image, 0)
    with pytest.raises(InputError, match="must hold NanoTrack's backbone and head, or VitTrack"):
        create_detector(str(tmp_path))
    detector = create_detector("box", {"box": FIRST_BOX})
    detector.detect(image, 0)
    with pytest.raises(InputError, match="drawn in a 400x300 image, but this one is 200x150"):
        detector.detect(image[::2, ::2], 1)


def test_red_car_is_followed_across_photos(create_detector, data, model):
    detector = create_detector(model, {"box": (1198, 84, 113, 62)})
    for index, expected in enumerate([(1253, 115), (1232, 413), (1222, 734)]):
        image = cv2.imread(str(data / f"flight/DJI_00{33 + index}.JPG"))[..., ::-1]
        (candidate,) = detector.detect_objects(image, 7 * 10**9 * index).candidates
        assert candidate.confidence > 0.5
        assert np.hypot(*(candidate.pixel - expected)) < 12
